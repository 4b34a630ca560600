"""All that the loop asks of a method."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from torch import Tensor

from bodeb.training.tokens import Sequence

Measures = dict[str, float]
"""`nll`, which is of one token, and whatever else the method has for the log."""


@dataclass(frozen=True)
class Stage:
    """Where in the run an update falls."""

    step: int
    learning_rate: float
    phase: str | None
    steps_in_phase: int
    share_of_phase: float
    """Of the budget that was left when the phase began. It stays 0 in a run that has only patience."""


class Trainee(Protocol):
    """Networks with their optimisers. Every process makes every call."""

    def learn(self, sequences: list[Sequence], stage: Stage) -> Measures:
        """One update. If a loss or a gradient is not finite, `nll` is NaN and nothing changes."""

    def validate(self, sequences: list[Sequence], phase: str | None) -> Measures: ...

    def weights(self) -> dict[str, Tensor]: ...

    def moments(self) -> dict[str, Tensor]:
        """The optimisers' state, under names that no weight has."""

    def restore(self, tensors: dict[str, Tensor], step: int) -> None:
        """From `weights`, and from `moments` where they are given."""

    def save(self, folder: Path) -> None:
        """The model's own files, without the tokenizer or the card."""
