"""The account of a finished run: the same few questions, put to the model and to its base."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bodeb.corpus import Context, Corpus
from bodeb.engines.settings import LoadingSettings
from bodeb.jobs.account.facts import facts_to_ask
from bodeb.jobs.account.looks import COPIED_WORDS, Look, Questions, look_at
from bodeb.jobs.account.next_step import next_step
from bodeb.jobs.account.verdicts import RunVerdict, answers, checks
from bodeb.models.folder import ModelCard
from bodeb.models.held_out import without_seen
from bodeb.models.methods import METHODS
from bodeb.models.seen import seen_by
from bodeb.replying.replier import load_replier
from bodeb.scoring.words import words
from bodeb.support.errors import BodebError
from bodeb.training.progress import Validation, read_log

TOKENS = 16_000
"""An account takes about as long as validating on this many tokens."""
_HELD_OUT, _FACTS, _TRAINED_ON, _SEARCHED = 12, 12, 8, 2000
_LONGEST_CONTEXT = 600
"""In characters. Reading the contexts is most of the cost."""


@dataclass(frozen=True)
class Account:
    card: ModelCard
    log: list[Validation]
    questions: Questions
    before: Look
    after: Look
    answers: list[RunVerdict]
    """To whether it worked."""
    next_step: tuple[str, str]
    checks: list[RunVerdict]


def _is_short(context: Context) -> bool:
    return sum(map(len, context.turns)) <= _LONGEST_CONTEXT


def _few(contexts: list[Context], count: int) -> list[Context]:
    """Short ones, from as many dialogues as there are."""
    firsts = set({each.dialogue_id: each for each in reversed(contexts)}.values())
    return sorted(contexts, key=lambda each: (not _is_short(each), each not in firsts))[:count]


def _questions(folder: Path, card: ModelCard, corpus: Corpus) -> Questions:
    unseen = without_seen(corpus, "validation", seen_by(folder, card, corpus))
    held_out = unseen.contexts("validation", _SEARCHED) if unseen.reply_counts("validation").any() else []
    trained_on = corpus.contexts("train", _SEARCHED)
    long_lines = [each for each in trained_on if len(words(each.reference)) >= COPIED_WORDS]
    facts = facts_to_ask(list(filter(_is_short, trained_on)), list(filter(_is_short, held_out)), _FACTS)
    return Questions(_few(held_out, _HELD_OUT), facts, _few(long_lines, _TRAINED_ON))


def account_of(folder: Path, card: ModelCard, base: str, corpus: Corpus, flags: dict[str, Any]) -> Account:
    """The two models are loaded in turn."""
    loading = LoadingSettings(device=card.settings.get("device", "auto"))
    log, questions = read_log(folder), _questions(folder, card, corpus.for_training())
    before, after = Look(), look_at(load_replier(folder, loading), questions)
    if not (METHODS[card.method].baseline or card.settings.get("scratch")):
        plain = card.model_copy(update={"method": "finetune", "decoding": {}, "calibration": {}})
        with suppress(BodebError):  # the base has since been moved
            before = look_at(load_replier(base, loading, card=plain), questions._replace(trained_on=[]))
    kept = Validation(**card.training["best"])
    said, checked = answers(log[0], kept, questions, before, after), checks(log, kept.step, before, after)
    then = next_step(said + checked, card, corpus, flags)
    return Account(card, log, questions, before, after, said, then, checked)
