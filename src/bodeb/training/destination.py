"""What may happen to the output folder: start, resume, go on from a finished model, or leave it alone."""

import math
from pathlib import Path
from typing import Any

from bodeb.corpus import Corpus
from bodeb.models.folder import ModelCard, is_finished, read_card
from bodeb.models.migrations import comparable
from bodeb.models.saving import check_destination
from bodeb.support.errors import BodebError
from bodeb.training.checkpoint import Checkpoint
from bodeb.training.progress import Progress, Validation, read_log
from bodeb.training.run_settings import RunSettings
from bodeb.training.settings import ADJUSTABLE

_BUDGETS = ("max_steps", "minutes", "epochs", "patience")


def _changes(
    before: dict[str, Any], now: dict[str, Any], reading: str, ignored: frozenset[str] = frozenset()
) -> str:
    return ", ".join(
        "the corpus differs: its files or flags changed, or an earlier bodeb misread it. "
        f"It now reads as {reading}"
        if key == "corpus"
        else "its base was another model"
        if key == "base_identity"
        else f"--{key.replace('_', '-')} was {value}, not {now.get(key)}"
        for key, value in before.items()
        if key not in ignored and key in now and now[key] != value
    )


def starting_point(
    out: Path, checkpoint: Checkpoint, run: RunSettings, corpus: Corpus, overwrite: bool
) -> tuple[RunSettings, Progress | ModelCard]:
    """The run, with the progress to go on from or the card of a model that this very run has already finished."""

    if saved := checkpoint.progress():
        begun = run.as_begun(saved.run)
        changes = _changes(saved.run, _begun(begun, corpus).run, corpus.reading, ADJUSTABLE)
        if not changes:
            return begun, saved.model_copy(update={"run": _begun(begun, corpus).run})
        if not overwrite:
            raise BodebError(
                f"{out}: holds an unfinished run with other settings ({changes}). Repeat its command to resume, "
                "choose another --out, or pass --overwrite to discard it."
            )
    elif not overwrite and is_finished(out) and (card := read_card(out)):
        run = run.as_begun(card.settings)
        return run, _after(card, out, run, corpus)
    check_destination(out, [corpus.name, run.training.base], overwrite, writes="log")
    return run, _begun(run, corpus)


def _begun(run: RunSettings, corpus: Corpus) -> Progress:
    return Progress(
        run={**run.stored(), "corpus": corpus.fingerprint}, phases=run.phases(), validates_on_leaks=False
    )


def _after(card: ModelCard, out: Path, run: RunSettings, corpus: Corpus) -> Progress | ModelCard:
    """A larger budget goes on from the model that was kept."""
    now = {**run.published(), "corpus": corpus.fingerprint}
    before = {**comparable(card.settings, now), "corpus": card.corpus_fingerprint}
    changes = _changes(before, now, corpus.reading) if card.training else "it was converted, not trained"
    if not changes:
        return card
    if card.training and not _changes(before, now, corpus.reading, ADJUSTABLE) and (log := read_log(out)):
        progress = _begun(run, corpus)
        is_larger = any(before.get(key) and (now[key] or math.inf) > before[key] for key in _BUDGETS)
        if is_larger and progress.at(log[-1], log).share_spent(run.training) < 1:
            return progress.at(Validation(**card.training["best"]), log)
    raise BodebError(
        f"{out}: holds a finished model ({changes}). Choose another --out (with --base {out} to train it further), "
        "or pass --overwrite to replace it."
    )
