"""The training loop: update, validate, checkpoint, phase after phase until a budget is spent."""

import math
import signal
import threading
import time
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from statistics import fmean

from bodeb.models.processes import Processes
from bodeb.support.errors import BodebError
from bodeb.support.files import write_text
from bodeb.support.terminal import log, progress_bar
from bodeb.training.batches import Update
from bodeb.training.checkpoint import Checkpoint
from bodeb.training.clock import Clock
from bodeb.training.objective import Measures, Stage
from bodeb.training.progress import Progress, Validation
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import Sequence
from bodeb.training.trainer import Trainer

_MOST_SECONDS_UNSAVED = 300
_TOKENS_TIMED = 256
_VALIDATING_SHARE, _SAVING_SHARE = 0.04, 0.02
_ACCOUNT_SHARE = 1 / 3
_SHARE_BETWEEN_VALIDATIONS, _FEWEST_STEPS_BETWEEN = 0.25, 3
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
    clock: Clock

    def run(self) -> None:
        progress, settings = self.progress, self.settings
        progress.leave_finished_phases(settings)
        if progress.starts_from_model or not progress.validations:
            self._fit_validation_to_the_minutes()
            self._validate()
        if progress.starts_from_model:
            self.checkpoint.save(self.trainer, progress)
        progress.seconds_starting += self._seconds_since(self.clock.began)
        self._write_log()
        updates = islice(self.updates, progress.step, None)
        started, saved_at = time.monotonic() - progress.seconds, progress.seconds
        with (
            _deferred_interrupts() as asked_to_stop,
            progress_bar(counted=False, shown=self.processes.is_main) as bar,
        ):
            task = bar.add_task("Training", total=1.0)
            while not progress.is_over(settings):
                updated_at, nll = progress.seconds, self._update(next(updates))
                progress.seconds = self._seconds_since(started)
                (stopping,) = self.processes.summed(asked_to_stop.is_set())
                self._set_time_aside(progress.seconds - updated_at)
                validating = progress.step % settings.validate_every == 0 or progress.phase_is_over(settings)
                if validating:
                    self._validate()
                    progress.leave_finished_phases(settings)
                elif self._is_a_quarter_unseen():
                    self._validate()
                    self.checkpoint.save_if_best(self.trainer, progress)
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

    def _seconds_since(self, moment: float) -> float:
        """Every process follows the first one's clock."""
        return self.processes.summed((time.monotonic() - moment) * self.processes.is_main)[0]

    def _fit_validation_to_the_minutes(self) -> None:
        """Time a few sequences, and keep as many as fit. A size that the user named stands."""
        if self.settings.minutes and not self.settings.validation_tokens:
            tokens = list(accumulate(len(sequence.ids) for sequence in self.validation))
            self.progress.validation_size = tried = min(1 + bisect(tokens, _TOKENS_TIMED), len(tokens))
            self._measures()
            times = 60 * self.settings.minutes * _VALIDATING_SHARE / self.progress.seconds_validating
            self.progress.validation_size = max(tried, bisect(tokens, times * tokens[tried - 1]))

    def _set_time_aside(self, last_update: float) -> None:
        """For one more update, the last validation, saving, and the account."""
        progress, budget = self.progress, 60 * (self.settings.minutes or 0)
        typical = min(last_update, progress.seconds / progress.step)
        validated = sum(len(sequence.ids) for sequence in self.validation[: progress.validation_size])
        account = min(
            progress.seconds_validating * self.clock.tokens_after / validated, budget * _ACCOUNT_SHARE
        )
        progress.seconds_ending = typical + progress.seconds_validating + budget * _SAVING_SHARE + account

    def _is_a_quarter_unseen(self) -> bool:
        """Else a short run could pass its best model by. Patience counts validations, and phases have their own."""
        progress, settings = self.progress, self.settings
        if "validate_every" in settings.model_fields_set or settings.patience or progress.phases[0].name:
            return False
        return (
            progress.share_spent(settings) - progress.share_validated >= _SHARE_BETWEEN_VALIDATIONS
            and progress.step - progress.validations[-1].step >= _FEWEST_STEPS_BETWEEN
        )

    def _measures(self) -> Measures:
        began, progress = time.monotonic(), self.progress
        sample = self.validation[: progress.validation_size]
        measures = self.trainer.objective.validate(sample, progress.phases[0].name)
        progress.seconds_validating = self._seconds_since(began)
        return measures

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
        measures = self._measures()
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
        progress.recent, progress.share_validated = {}, progress.share_spent(self.settings)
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
