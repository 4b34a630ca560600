"""What may happen to the output folder: start, resume, or leave a finished model alone."""

from pathlib import Path
from typing import Any

from bodeb.models.folder import CHECKPOINT, ModelCard, read_card
from bodeb.support.errors import BodebError
from bodeb.training.checkpoint import Checkpoint
from bodeb.training.progress import Progress
from bodeb.training.settings import ADJUSTABLE

LOG = "log.jsonl"


def _changes(before: dict[str, Any], now: dict[str, Any], ignored: frozenset[str] = frozenset()) -> str:
    return ", ".join(
        "the corpus differs"
        if key == "corpus"
        else f"--{key.replace('_', '-')} was {value}, not {now.get(key)}"
        for key, value in before.items()
        if key not in ignored and key in now and now[key] != value
    )


def starting_point(
    out: Path, checkpoint: Checkpoint, run: dict[str, Any], overwrite: bool
) -> Progress | ModelCard:
    """The progress to go on from, or the card of a model that this very run has already finished."""
    if out.exists() and not out.is_dir():
        raise BodebError(f"{out}: this is a file, and a model is a folder. Choose another --out.")
    if saved := checkpoint.progress():
        changes = _changes(saved.run, run, ADJUSTABLE)
        if not changes:
            return saved.model_copy(update={"run": run})
        if not overwrite:
            raise BodebError(
                f"{out}: holds an unfinished run with other settings ({changes}). Repeat its command to resume, "
                "choose another --out, or pass --overwrite to discard it."
            )
    elif out.exists() and not overwrite:
        if card := read_card(out):
            if changes := _changes({**card.settings, "corpus": card.corpus_fingerprint}, run):
                raise BodebError(
                    f"{out}: holds a finished model ({changes}). Choose another --out (with --base {out} to train "
                    "it further), or pass --overwrite to replace it."
                )
            return card
        others = [path.name for path in out.iterdir() if path.name != LOG and not path.name.startswith(".")]
        # A run that died while moving its model into place has left both its files and its checkpoint folder.
        if others and CHECKPOINT not in others:
            raise BodebError(
                f"{out}: already holds other files, such as {others[0]}. Choose another --out, or pass --overwrite "
                "to write the model among them."
            )
    return Progress(run=run)
