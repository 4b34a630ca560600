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

from bodeb.models.folder import CHECKPOINT, FORMAT_VERSION
from bodeb.support.errors import BodebError
from bodeb.support.files import atomic_path
from bodeb.training.progress import Progress
from bodeb.training.trainee import Trainee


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

    def save(self, learner: Trainee, progress: Progress) -> None:
        """Every process must call this, since the tensors may be sharded."""
        weights, moments = learner.weights(), learner.moments()
        if not self._writes:
            return
        best = progress.best
        if best and best.step == progress.step:
            self._write(self._best(best.step), weights, {})
        self._write(self._state, weights | moments, {"progress": progress.model_dump_json()})
        # Earlier bests, and whatever a killed process left half written.
        for path in set(self.folder.iterdir()) - {self._state, self._best(best.step if best else 0)}:
            if path.is_file():
                path.unlink()

    @staticmethod
    def _write(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
        try:
            with atomic_path(path) as scratch:
                save_file(tensors, scratch, {"format_version": str(FORMAT_VERSION), **metadata})
        except SafetensorError as error:
            raise BodebError(f"{path}: cannot be written ({error}). Free some space and run again.") from None

    def restore(self, learner: Trainee, progress: Progress) -> None:
        with self._reading():
            learner.restore(load_file(self._state), progress.step)

    def restore_best(self, learner: Trainee, step: int) -> None:
        with self._reading():
            learner.restore(load_file(self._best(step)), step)

    def remove(self) -> None:
        if self._writes:
            self._state.unlink(missing_ok=True)
            shutil.rmtree(self.folder, ignore_errors=True)
