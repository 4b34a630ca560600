"""How far a run has come, and what follows from that: the phase, the learning rate, and when to stop."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from bodeb.models.folder import LOG
from bodeb.training.settings import TrainingSettings

PRETRAINING = "pretraining"
_WARM_UP_STEPS = 100
_WARM_UP_SHARE = 0.05
_AN_INSTANT = 1e-6


class Phase(BaseModel):
    name: str | None = None
    until: float = 1.0
    """The share of the budget at which it ends. It has at least one update, if `max_steps` leaves it one."""
    keeps_last: bool = False
    """For an objective that gives up perplexity on purpose, where the best model would be the least trained."""


class Validation(BaseModel):
    """A line of the log. A method's own measures are further keys."""

    model_config = ConfigDict(extra="allow")

    step: int
    epochs: float
    minutes: float
    tokens: int
    phase: str | None = None
    train_nll: float | None
    nll: float
    perplexity: float
    kl: float | None = None

    @property
    def noise(self) -> float | None:
        """On the logits, if the head is Gaussian."""
        return (self.model_extra or {}).get("head_noise")


def read_log(folder: Path) -> list[Validation]:
    """Empty if it is missing or damaged: the model still replies."""
    try:
        return [Validation.model_validate_json(line) for line in (folder / LOG).read_bytes().splitlines()]
    except (FileNotFoundError, ValueError):
        return []


class Progress(BaseModel):
    run: dict[str, Any]
    """What a resumed run must share with this one."""
    rendering_version: int = 1
    rehearses: bool = False
    """Settled as the run begins, so that a new default does not reach a run under way."""
    validates_on_leaks: bool = True
    """Settled then too, so that a run's validations stay comparable."""
    phases: list[Phase] = [Phase()]
    """Those that are not over, the current one first."""
    phase_began_at_step: int = 0
    phase_began_at_share: float = 0.0
    step: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    """Since the first update."""
    seconds_starting: float = 0.0
    """Loading, at every start, and the first validation."""
    seconds_ending: float = 0.0
    """Set aside for what follows the last update."""
    seconds_validating: float = 0.0
    """Of the last validation."""
    validation_size: int | None = None
    """The sequences of the validation sample, if `minutes` left no time for them all."""
    share_validated: float = 0.0
    """Of the budget, at the last validation."""
    first_candidate: int = 1
    """No weights are at hand from before this step."""
    starts_from_model: bool = Field(False, exclude=True)
    """Whether the weights are to come from the finished model's folder, and not from a checkpoint."""
    tokens: int = 0
    recent: dict[str, list[float]] = {}
    """Each measure of each update since the last validation."""
    validations: list[Validation] = []

    def at(self, row: Validation, log: list[Validation]) -> Self:
        """This run in its last phase, where it stood just before one of its validations."""
        earlier = [each for each in log if each.step < row.step]
        return self.model_copy(
            update=row.model_dump(include={"step", "epochs", "tokens"})
            | {
                "seconds": 60 * row.minutes,
                "phases": self.phases[-1:],
                "phase_began_at_step": max(
                    (each.step for each in earlier if each.phase != row.phase), default=0
                ),
                "recent": {} if row.train_nll is None else {"nll": [row.train_nll]},
                "validations": earlier,
                "first_candidate": row.step,
                "starts_from_model": True,
            }
        )

    @property
    def best(self) -> Validation | None:
        """The model to keep. The untrained one and those of earlier phases are logged, but are not candidates."""
        final = self.phases[-1]
        candidates = [
            row for row in self.validations if row.step >= self.first_candidate and row.phase == final.name
        ]
        return min(candidates, key=lambda row: -row.step if final.keeps_last else row.nll, default=None)

    def share_spent(self, settings: TrainingSettings) -> float:
        """Of whichever budget is nearest its end."""
        for_updates = settings.minutes and 60 * settings.minutes - self.seconds_starting - self.seconds_ending
        budgets = (
            (self.step, settings.max_steps),
            (self.seconds, None if for_updates is None else max(for_updates, _AN_INSTANT)),
            (self.epochs, settings.epochs),
        )
        return max((spent / budget for spent, budget in budgets if budget), default=0.0)

    def share_of_phase(self, settings: TrainingSettings) -> float:
        began, until = self.phase_began_at_share, self.phases[0].until
        return (
            min(1.0, max(0.0, self.share_spent(settings) - began) / (until - began)) if until > began else 1.0
        )

    def has_levelled_off(self, settings: TrainingSettings) -> bool:
        perplexities = [row.perplexity for row in self.validations if row.phase == self.phases[0].name]
        if not settings.patience or len(perplexities) <= settings.patience:
            return False
        earlier, recent = perplexities[: -settings.patience], perplexities[-settings.patience :]
        return min(recent) > min(earlier) * (1 - settings.min_improvement)

    def phase_is_over(self, settings: TrainingSettings) -> bool:
        later = len(self.phases) - 1
        if later and settings.max_steps and settings.max_steps - self.step <= later:
            return True
        spent = self.share_spent(settings) >= self.phases[0].until
        return self.step > self.phase_began_at_step and (spent or self.has_levelled_off(settings))

    def leave_finished_phases(self, settings: TrainingSettings) -> None:
        while len(self.phases) > 1 and self.phase_is_over(settings):
            self.phases, self.recent = self.phases[1:], {}
            self.phase_began_at_step, self.phase_began_at_share = self.step, self.share_spent(settings)

    def is_over(self, settings: TrainingSettings) -> bool:
        return len(self.phases) == 1 and self.phase_is_over(settings)

    def rate_factor(self, settings: TrainingSettings) -> float:
        """Up over 100 updates or 5% of the budget, whichever is sooner; level; then down over the cooldown."""
        spent = self.share_spent(settings)
        after_this_step = max(spent, (self.step + 1) / (settings.max_steps or float("inf")))
        warming = max((self.step + 1) / _WARM_UP_STEPS, after_this_step / _WARM_UP_SHARE)
        cooling = (1 - spent) / settings.cooldown if settings.cooldown else 1.0
        return max(0.0, min(1.0, warming, cooling))
