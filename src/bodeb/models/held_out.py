"""Which of a corpus's replies a model has not been trained on, so that they may count in a figure."""

from pathlib import Path

import numpy as np

from bodeb.corpus import Corpus
from bodeb.corpus.corpus import EVERYTHING
from bodeb.corpus.splits import UNDECLARED
from bodeb.models.folder import read_card
from bodeb.models.seen import Seen, seen_by
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

# A model that has seen this share of a file's training part was trained on that file, or on a version of it.
_NEARLY_ALL = 0.9


def held_out(
    corpus: Corpus, folder: Path | None, split: str | None, *, usual: str = "test"
) -> tuple[Corpus, str]:
    """The corpus less what the model in `folder` was trained on, and the split to answer.

    With no `split` that is `usual`, or the whole of a new file of questions. The corpus's `leaks` says what was done.
    """
    card = read_card(folder) if folder else None
    seen = seen_by(folder, card, corpus) if folder and card else Seen()
    if not corpus.members("train").any() and _was_trained_on(corpus.divided(), seen):
        corpus = corpus.divided()
    if split is None:
        is_undivided = (corpus.declared == UNDECLARED).all() and not corpus.options.resplit
        is_whole = corpus.store.report["questions"] and is_undivided and not _was_trained_on(corpus, seen)
        split = EVERYTHING if is_whole else usual
    elif corpus.split_to_answer(split) in ("train", EVERYTHING):
        log.info(f"--split {split} includes training data, so its scores are not held-out figures.")
        return corpus, split

    answered = corpus.split_to_answer(split)
    unseen = without_seen(corpus, answered, seen)
    total, left = corpus.replies_in(answered), int(unseen.reply_counts(answered).sum())
    if not left:
        raise BodebError(
            f"{corpus.name}: every reply of `{answered}` is also in training data, so none is held out. Give new "
            "conversations, or pass --split all to answer these all the same."
        )
    if left < total:
        log.info(
            f"{corpus.name}: {total - left:,} of {total:,} replies ({1 - left / total:.0%}) are left out, as they "
            "are also in training data, after the same turn."
        )
    if not card:
        log.info("bodeb did not train this model, so it is unknown whether it has seen these conversations.")
    elif not seen.is_whole:
        unseen.leaks = "unknown"
        log.warning(
            f"{folder}: there is no record of all that it was trained on, so it is unknown what was held out. "
            "Score it on new conversations, or bring the folder of its account along."
        )
    return unseen, split


def without_seen(corpus: Corpus, split: str, seen: Seen) -> Corpus:
    """What a corpus's own train split leaks is left out for every model alike, so that all answer the same."""
    if split == EVERYTHING:
        return corpus.without(split, seen.pairs, "left-out")
    if corpus.options.exclude_leaks is False:  # the split as it was published
        return corpus.without(split, np.setdiff1d(seen.pairs, corpus.training_pairs), "kept")
    return corpus.without(split, np.union1d(seen.pairs, corpus.training_pairs), "left-out")


def _was_trained_on(corpus: Corpus, seen: Seen) -> bool:
    if not len(seen.pairs) or not len(corpus.training_pairs):
        return False
    return bool(np.isin(corpus.training_pairs, seen.pairs, assume_unique=True).mean() >= _NEARLY_ALL)
