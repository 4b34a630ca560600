"""A split as token ids in a memory-mapped cache, keyed by the corpus's content and the tokenizer."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from bodeb.corpus import Corpus, Dialogue
from bodeb.models.rendering import Conversation, Renderer
from bodeb.models.windows import windows, without_unfit_replies
from bodeb.support.errors import BodebError
from bodeb.support.files import atomic_path, cache_dir
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log, progress_bar

# Raise it when the same dialogues would render to other ids.
_CACHE_VERSION = 2
_SCORED_BIT = 31
_DIALOGUES_AT_ONCE = 512
_TOKENS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Sequence:
    ids: NDArray[np.int64]
    scored: NDArray[np.bool_]
    """Whether each token is predicted from those before it. Never the first."""


class TokenStore:
    """Sequences end to end, each id with its scored flag in the top bit, and an index of them.

    The index ends with the number of replies that were skipped.
    """

    def __init__(self, tokens: Path, index: Path) -> None:
        self._tokens, entries = np.memmap(tokens, np.uint32, "r"), np.fromfile(index, np.uint32)
        self.lengths, self.replies, scored = entries[:-1].reshape(-1, 3).T
        self.skipped = int(entries[-1])
        self._ends = np.cumsum(self.lengths, dtype=np.int64)
        self.total_tokens = len(self._tokens)
        self.scored_tokens = int(scored.sum(dtype=np.int64))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Sequence:
        end = int(self._ends[index])
        return self.span(end - int(self.lengths[index]), end)

    def span(self, start: int, end: int) -> Sequence:
        stored = np.asarray(self._tokens[start:end], np.int64)
        return Sequence(stored & ((1 << _SCORED_BIT) - 1), (stored >> _SCORED_BIT).astype(np.bool_))

    def counts(self, vocabulary: int) -> NDArray[np.int64]:
        """How often each id is scored."""
        counts = np.zeros(vocabulary, np.int64)
        for start in range(0, self.total_tokens, _TOKENS_AT_ONCE):
            part = self.span(start, start + _TOKENS_AT_ONCE)
            counts += np.bincount(part.ids[part.scored], minlength=vocabulary)
        return counts

    def wrapped(self, start: int, end: int) -> NDArray[np.int64]:
        """The ids of a span, where the text's end is joined to its beginning."""
        stored = self._tokens[np.arange(start, end) % self.total_tokens]
        return np.asarray(stored, np.int64) & ((1 << _SCORED_BIT) - 1)


def reply_starts(
    scored: NDArray[np.bool_], ids: NDArray[np.int64], separators: set[int]
) -> NDArray[np.int64]:
    """Where each scored reply begins: after an unscored token, or after the end of another reply."""
    ends = np.zeros(len(ids), np.bool_)
    for separator in separators:
        ends |= ids == separator
    return np.flatnonzero(scored[1:] & (ends[:-1] | ~scored[:-1])) + 1


def conversations_of(dialogue: Dialogue, renderer: Renderer, system: str | None) -> list[Conversation]:
    """One pass scores every reply. A chat template scores only the assistant, so there each side that has
    replies to learn takes that role in a pass of its own, unless the corpus says who the assistant is."""
    replies = dialogue.replies
    sides = [replies]
    if renderer.style == "chat":
        if dialogue.speakers and "assistant" in dialogue.speakers:
            assistants = tuple(i for i in replies if dialogue.speakers[i] == "assistant")
            replies = assistants if assistants or dialogue.chosen is None else replies
        sides = [tuple(i for i in replies if i % 2 == parity) for parity in (1, 0)]
    whole = [Conversation(dialogue.turns, dialogue.system or system, side) for side in sides if side]
    return [part for conversation in whole for part in renderer.for_training(conversation)]


def _sequences(
    dialogues: Iterator[Dialogue], renderer: Renderer, limit: int | None, system: str | None
) -> Iterator[tuple[list[Sequence], int]]:
    """Each conversation's, and how many of its replies do not fit."""
    with progress_bar() as bar:
        task = bar.add_task("Tokenising", total=None)
        while batch := list(islice(dialogues, _DIALOGUES_AT_ONCE)):
            for rendered in renderer.render(
                [c for d in batch for c in conversations_of(d, renderer, system)]
            ):
                if limit is None:
                    # In one long text, the newline that ends a conversation also opens the next.
                    shared = int(renderer.style == "tabs" and not renderer.bos)
                    yield [Sequence(rendered.ids[shared:], rendered.scored[shared:])], 0
                else:
                    fitting, skipped = without_unfit_replies(rendered, limit)
                    yield [Sequence(*window) for window in windows(fitting, limit)], skipped
            bar.advance(task, len(batch))


def tokenise(
    corpus: Corpus, split: str, renderer: Renderer, limit: int | None, system: str | None
) -> TokenStore:
    """Windows of at most `limit` tokens, or with None whole conversations, to be read as one text."""
    key = derive_seed(_CACHE_VERSION, corpus.fingerprint, split, renderer.fingerprint, limit, system)
    tokens, index = (cache_dir("tokens") / f"{key:016x}.{part}" for part in ("ids", "index"))
    unfit = (
        f"the system prompt and the last message do not fit the window of {limit} tokens. Shorten them, or raise "
        "--context-limit."
    )
    with FileLock(index.with_suffix(".lock")):
        if not (tokens.exists() and index.exists()):
            with atomic_path(index) as index_scratch, atomic_path(tokens) as tokens_scratch:
                each = _sequences(iter(corpus.dialogues(split)), renderer, limit, system)
                skipped = _write(each, renderer.separators, tokens_scratch, index_scratch)
                if not tokens_scratch.stat().st_size:
                    cause = f": {unfit}" if skipped else ". Add dialogues."
                    raise BodebError(f"{corpus.name}: the {split} split has no reply to predict{cause}")
    if (store := TokenStore(tokens, index)).skipped:
        log.warning(
            f"{corpus.name}: {store.skipped:,} of the {split} split's replies are skipped, as {unfit}"
        )
    return store


def _write(
    each: Iterator[tuple[list[Sequence], int]], separators: set[int], tokens: Path, index: Path
) -> int:
    """A `TokenStore`'s files. Returns the number of skipped replies."""
    skipped = 0
    with tokens.open("wb") as tokens_file, index.open("wb") as index_file:
        for sequences, unfit in each:
            skipped += unfit
            for one in sequences:
                replies = len(reply_starts(one.scored, one.ids, separators))
                flagged = one.ids | one.scored.astype(np.int64) << _SCORED_BIT
                tokens_file.write(flagged.astype(np.uint32).tobytes())
                index_file.write(np.array([len(one.ids), replies, one.scored.sum()], np.uint32).tobytes())
        index_file.write(np.uint32(skipped).tobytes())
    return skipped
