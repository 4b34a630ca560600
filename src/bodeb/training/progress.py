"""How far a run has come, and what follows from that: the learning rate, and when to stop."""

from typing import Any

from pydantic import BaseModel

from bodeb.training.settings import TrainingSettings

_WARM_UP_STEPS = 100
_WARM_UP_SHARE = 0.05


class Validation(BaseModel):
    """A line of the log."""

    step: int
    epochs: float
    minutes: float
    tokens: int
    train_nll: float | None
    nll: float
    perplexity: float
    kl: float | None


class Progress(BaseModel):
    run: dict[str, Any]
    """What a resumed run must share with this one."""
    step: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    tokens: int = 0
    recent_nll: list[float] = []
    """Of each update since the last validation."""
    validations: list[Validation] = []

    @property
    def best(self) -> Validation | None:
        """The untrained model is logged, but is not a candidate."""
        return min(self.validations[1:], key=lambda validation: validation.nll, default=None)

    def share_spent(self, settings: TrainingSettings) -> float:
        """Of whichever budget is nearest its end."""
        budgets = (
            (self.step, settings.max_steps),
            (self.seconds / 60, settings.minutes),
            (self.epochs, settings.epochs),
        )
        return max((spent / budget for spent, budget in budgets if budget), default=0.0)

    def has_levelled_off(self, settings: TrainingSettings) -> bool:
        if not settings.patience or len(self.validations) <= settings.patience:
            return False
        perplexities = [validation.perplexity for validation in self.validations]
        earlier, recent = perplexities[: -settings.patience], perplexities[-settings.patience :]
        return min(recent) > min(earlier) * (1 - settings.min_improvement)

    def is_over(self, settings: TrainingSettings) -> bool:
        return self.step > 0 and (self.share_spent(settings) >= 1 or self.has_levelled_off(settings))

    def rate_factor(self, settings: TrainingSettings) -> float:
        """Up over 100 updates or 5% of the budget, whichever is sooner; level; then down over the cooldown."""
        spent = self.share_spent(settings)
        after_this_step = max(spent, (self.step + 1) / (settings.max_steps or float("inf")))
        warming = max((self.step + 1) / _WARM_UP_STEPS, after_this_step / _WARM_UP_SHARE)
        cooling = (1 - spent) / settings.cooldown if settings.cooldown else 1.0
        return max(0.0, min(1.0, warming, cooling))
