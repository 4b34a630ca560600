"""The training loop: update, validate, checkpoint, phase after phase until a budget is spent."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean

from bodeb.models.processes import Processes
from bodeb.support.errors import BodebError
from bodeb.support.files import write_text
from bodeb.support.terminal import log, progress_bar
from bodeb.training.batches import Update
from bodeb.training.checkpoint import Checkpoint
from bodeb.training.objective import Stage
from bodeb.training.progress import Progress, Validation
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import Sequence
from bodeb.training.trainer import Trainer

_MOST_SECONDS_UNSAVED = 300
_LARGEST_SANE_NLL = 700  # beyond it, perplexity overflows


@contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM lets the update finish and be saved. A second stops at once."""
    asked = threading.Event()

    def handle(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM) if on_main_thread
    }
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@dataclass
class Loop:
    trainer: Trainer
    updates: Iterator[Update]
    validation: list[Sequence]
    settings: TrainingSettings
    processes: Processes
    checkpoint: Checkpoint
    progress: Progress
    log_file: Path

    def run(self) -> None:
        progress, settings = self.progress, self.settings
        progress.leave_finished_phases(settings)
        if not progress.validations:
            self._validate()
        self._write_log()
        updates = islice(self.updates, progress.step, None)
        started, saved_at = time.monotonic() - progress.seconds, progress.seconds
        with (
            _deferred_interrupts() as asked_to_stop,
            progress_bar(counted=False, shown=self.processes.is_main) as bar,
        ):
            task = bar.add_task("Training", total=1.0)
            while not progress.is_over(settings):
                nll = self._update(next(updates))
                # Every process follows the first one's clock, and stops if any was asked to.
                own_clock = (time.monotonic() - started) * self.processes.is_main
                progress.seconds, stopping = self.processes.summed(own_clock, asked_to_stop.is_set())
                validating = progress.step % settings.validate_every == 0 or progress.phase_is_over(settings)
                if validating:
                    self._validate()
                    progress.leave_finished_phases(settings)
                overdue = progress.seconds - saved_at > _MOST_SECONDS_UNSAVED
                if (validating or stopping or overdue) and not progress.is_over(settings):
                    self.checkpoint.save(self.trainer, progress)
                    saved_at = progress.seconds
                    if stopping:
                        log.info("Saved at step %d. The same command resumes.", progress.step)
                        raise KeyboardInterrupt
                bar.update(
                    task,
                    completed=progress.share_spent(settings),
                    description=f"Step {progress.step}, NLL {nll:.2f}",
                )
            if progress.validations[-1].step < progress.step:  # resumed with a budget that was already spent
                self._validate()

    def _update(self, update: Update) -> float:
        progress, settings, sequences = self.progress, self.settings, update.read()
        stage = Stage(
            progress.step,
            (settings.learning_rate or 0.0) * progress.rate_factor(settings),
            progress.phases[0].name,
            progress.step - progress.phase_began_at_step,
            progress.share_of_phase(settings),
        )
        measures = self.trainer.update(sequences, stage)
        if math.isnan(measures["nll"]):
            raise self._diverged("the training loss or its gradient", progress.step + 1)
        progress.step += 1
        progress.epochs = update.epochs_done
        progress.tokens += sum(len(sequence.ids) for sequence in sequences)
        for name, value in measures.items():
            progress.recent.setdefault(name, []).append(value)
        return measures["nll"]

    def _validate(self) -> None:
        progress, phase = self.progress, self.progress.phases[0].name
        measures = self.trainer.objective.validate(self.validation, phase)
        nll = measures.pop("nll")
        if not (nll < _LARGEST_SANE_NLL and math.isfinite(sum(measures.values()))):
            raise self._diverged("the validation perplexity or the KL", progress.step)
        measures |= {name: fmean(values) for name, values in progress.recent.items()}
        train_nll = measures.pop("nll", None)
        progress.validations.append(
            Validation(
                step=progress.step,
                epochs=progress.epochs,
                minutes=progress.seconds / 60,
                tokens=progress.tokens,
                phase=phase,
                train_nll=train_nll,
                nll=nll,
                perplexity=math.exp(nll),
                **measures,
            )
        )
        progress.recent = {}
        where = f"Step {progress.step} ({phase})" if phase else f"Step {progress.step}"
        others = "".join(
            f", {'KL' if name == 'kl' else name.replace('_', ' ')} {value:.4g}"
            for name, value in measures.items()
        )
        log.info("%s: validation perplexity %.2f, NLL %.3f%s", where, math.exp(nll), nll, others)
        self._write_log()

    def _write_log(self) -> None:
        if self.processes.is_main:
            write_text(
                self.log_file, "".join(row.model_dump_json() + "\n" for row in self.progress.validations)
            )

    def _diverged(self, what: str, step: int) -> BodebError:
        saved = self.checkpoint.progress()
        kept = f"The checkpoint of step {saved.step} is kept" if saved else "No checkpoint had been written"
        return BodebError(
            f"{self.checkpoint.folder.parent}: {what} is not finite at step {step}. {kept}. "
            "Run the command again with a lower --learning-rate."
        )
