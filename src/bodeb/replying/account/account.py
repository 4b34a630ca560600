"""The account of a finished run, within the time that it is given."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bodeb.corpus import Context, Corpus
from bodeb.engine.settings import LoadingSettings
from bodeb.models.folder import LOG, ModelCard
from bodeb.models.methods import METHODS
from bodeb.replying.account.looks import COPIED_WORDS, Look, look_at
from bodeb.replying.account.verdicts import RunVerdict, verdicts
from bodeb.replying.loading import load_replier
from bodeb.scoring.words import words
from bodeb.support.errors import BodebError
from bodeb.training.progress import Validation

_SHOWN, _TRAINED_ON = 5, 12
_LONGEST_CONTEXT = 600
"""In characters. Reading the contexts is most of the cost."""


@dataclass(frozen=True)
class Account:
    card: ModelCard
    log: list[Validation]
    shown: list[Context]
    before: Look
    after: Look
    verdicts: list[RunVerdict]

    @property
    def is_whole(self) -> bool:
        return not (self.before.ran_out_of_time or self.after.ran_out_of_time)


def _few(contexts: list[Context], count: int) -> list[Context]:
    """The first that are short enough, each from another dialogue."""
    one_each = {each.dialogue_id: each for each in contexts}.values()
    return sorted(one_each, key=lambda each: max(sum(map(len, each.turns)), _LONGEST_CONTEXT))[:count]


def account_of(
    folder: Path, card: ModelCard, corpus: Corpus, seconds: float, loading_seconds: float
) -> Account:
    """The models are loaded in turn. One that would take most of its share of `seconds` to load is not."""
    began, loading = time.monotonic(), LoadingSettings(device=card.settings.get("device", "auto"))
    log = [Validation.model_validate_json(line) for line in (folder / LOG).read_text("utf-8").splitlines()]
    shown = _few(corpus.contexts("validation", 10 * _SHOWN), _SHOWN)
    long_lines = [
        each for each in corpus.contexts("train", 200) if len(words(each.reference)) >= COPIED_WORDS
    ]

    def look(source: str | Path, plain: ModelCard | None, trained_on: list[Context], deadline: float) -> Look:
        if time.monotonic() + 2 * loading_seconds > deadline:
            return Look(ran_out_of_time=True)
        return look_at(load_replier(source, loading, card=plain), shown, trained_on, deadline)

    is_tuned = not (METHODS[card.method].baseline or card.settings.get("scratch"))
    has_base = is_tuned and Path(card.base).resolve() != folder.resolve()
    after = look(folder, None, _few(long_lines, _TRAINED_ON), began + seconds * (0.6 if has_base else 1))
    before = Look()
    if has_base:
        with suppress(BodebError):  # the base has since been moved
            before = look(card.base, card.model_copy(update={"method": "finetune"}), [], began + seconds)
    found = verdicts(log, card.training.get("halfway_nll"), card.training["best"]["step"], before, after)
    return Account(card, log, shown, before, after, found)
