"""What may happen to the output folder: start, resume, or leave a finished model alone."""

from pathlib import Path
from typing import Any

from bodeb.corpus import Corpus
from bodeb.models.folder import CARD, CHECKPOINT, LOG, ModelCard, read_card
from bodeb.models.saving import visible_files
from bodeb.support.errors import BodebError
from bodeb.training.checkpoint import Checkpoint
from bodeb.training.progress import Progress
from bodeb.training.run_settings import RunSettings
from bodeb.training.settings import ADJUSTABLE


def _changes(
    before: dict[str, Any], now: dict[str, Any], reading: str, ignored: frozenset[str] = frozenset()
) -> str:
    return ", ".join(
        "the corpus differs: its files or flags changed, or an earlier bodeb misread it. "
        f"It now reads as {reading}"
        if key == "corpus"
        else f"--{key.replace('_', '-')} was {value}, not {now.get(key)}"
        for key, value in before.items()
        if key not in ignored and key in now and now[key] != value
    )


def starting_point(
    out: Path, checkpoint: Checkpoint, run: RunSettings, corpus: Corpus, overwrite: bool
) -> tuple[RunSettings, Progress | ModelCard]:
    """The run, with the progress to go on from or the card of a model that this very run has already finished."""

    def stored(settings: RunSettings) -> dict[str, Any]:
        return {**settings.stored(), "corpus": corpus.fingerprint}

    if saved := checkpoint.progress():
        begun = run.as_begun(saved.run)
        changes = _changes(saved.run, stored(begun), corpus.reading, ADJUSTABLE)
        if not changes:
            return begun, saved.model_copy(update={"run": stored(begun)})
        if not overwrite:
            raise BodebError(
                f"{out}: holds an unfinished run with other settings ({changes}). Repeat its command to resume, "
                "choose another --out, or pass --overwrite to discard it."
            )
    elif not overwrite:
        if (out / CARD).exists() and (card := read_card(out)):
            before = {**card.settings, "corpus": card.corpus_fingerprint}
            changes = (
                _changes(before, stored(run.as_begun(before)), corpus.reading)
                if card.training
                else "it was converted, not trained"
            )
            if changes:
                raise BodebError(
                    f"{out}: holds a finished model ({changes}). Choose another --out (with --base {out} to train "
                    "it further), or pass --overwrite to replace it."
                )
            return run, card
        others = [name for name in visible_files(out) if name != LOG]
        # A run that died while moving its model into place has left both its files and its checkpoint folder.
        if others and CHECKPOINT not in others:
            raise BodebError(
                f"{out}: already holds other files, such as {others[0]}. Choose another --out, or pass --overwrite "
                "to write the model among them."
            )
    return run, Progress(run=stored(run), phases=run.phases())
