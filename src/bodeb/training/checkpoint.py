"""What a run keeps so that it can resume: one file for its state, and one for the best weights so far.

Each is replaced atomically. The best is named by its step and written first, so whenever the process dies, the
state on disk refers to a file that exists.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from bodeb.models.folder import CHECKPOINT, FORMAT_VERSION, LOG
from bodeb.support.errors import BodebError
from bodeb.support.files import atomic_path
from bodeb.training.progress import Progress
from bodeb.training.trainer import Trainer


class Checkpoint:
    def __init__(self, model_folder: Path, writes: bool) -> None:
        self.folder = model_folder / CHECKPOINT
        self._state = self.folder / "state.safetensors"
        self._writes = writes

    def _best(self, step: int) -> Path:
        return self.folder / f"best-{step}.safetensors"

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise BodebError(
                f"{self.folder}: the checkpoint is damaged, or its base model has changed ({error!s:.200}). "
                "Put it back from a copy, or delete that folder to start again."
            ) from None

    def progress(self) -> Progress | None:
        if not self._state.exists():
            return None
        with self._reading(), safe_open(self._state, framework="pt") as file:
            stored = file.metadata()
            if int(stored["format_version"]) > FORMAT_VERSION:
                raise BodebError(f"{self._state}: this checkpoint comes from a newer bodeb. Upgrade bodeb.")
            return Progress.model_validate_json(stored["progress"])

    def save(self, trainer: Trainer, progress: Progress) -> None:
        """Every process must call this, since the tensors may be sharded."""
        self.save_if_best(trainer, progress)
        tensors, best = trainer.weights() | trainer.moments(), progress.best
        if not self._writes:
            return
        self._write(self._state, tensors, {"progress": progress.model_dump_json()})
        # Earlier bests, and whatever a killed process left half written.
        kept = {self._state, self._best(best.step if best else 0), self.folder / LOG}
        for path in set(self.folder.iterdir()) - kept:
            if path.is_file():
                path.unlink()

    def save_if_best(self, trainer: Trainer, progress: Progress) -> None:
        """The weights alone, which are a third of a checkpoint. The state on disk keeps its own best."""
        if (best := progress.best) and best.step == progress.step:
            weights = trainer.weights()
            if self._writes:
                self._write(self._best(best.step), weights, {})

    @staticmethod
    def _write(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
        with atomic_path(path) as scratch:
            save_file(tensors, scratch, {"format_version": str(FORMAT_VERSION), **metadata})

    def restore(self, trainer: Trainer, step: int, *, best: bool = False) -> None:
        with self._reading():
            trainer.restore(load_file(self._best(step) if best else self._state), step)

    def remove(self) -> None:
        if self._writes and self.folder.exists():
            self._state.unlink(missing_ok=True)
            shutil.rmtree(self.folder, ignore_errors=True)
