"""All that the trainer asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn, optim

from bodeb.baselines.base import Losses
from bodeb.models.folder import ModelCard
from bodeb.training.progress import Validation
from bodeb.training.tokens import Sequence

Measures = dict[str, float]
"""`nll`, which is of one token, and whatever else the method has for the log."""


@dataclass(frozen=True)
class Stage:
    """Where in the run an update falls."""

    step: int
    learning_rate: float
    phase: str | None = None
    steps_in_phase: int = 0
    share_of_phase: float = 0.0
    """Of the budget that was left when the phase began. It stays 0 in a run that has only patience."""


class Objective(ABC):
    """A network and its losses. Every process makes every call."""

    module: nn.Module
    """What is trained. A checkpoint holds its parameters by name."""
    optimiser: type[optim.AdamW | optim.SGD] = optim.AdamW
    largest_gradient = 1.0
    shares_gradients = False
    """Whether its backward pass already combines the processes' gradients."""

    @abstractmethod
    def losses(self, sequences: list[Sequence], stage: Stage) -> Iterator[Losses]:
        """For each of this process's passes. The trainer goes back through one before it asks for the next."""

    @abstractmethod
    def validate(self, sequences: list[Sequence], phase: str | None) -> Measures: ...

    @abstractmethod
    def save(self, folder: Path) -> None:
        """The model's own files, without the tokenizer or the card."""

    @abstractmethod
    def stored_weights(self, folder: Path, card: ModelCard) -> dict[str, Tensor]:
        """What `save` wrote, under the names of `module`'s parameters."""

    def rate_of(self, parameter: str, rate: float) -> float:
        """A parameter's multiple of the learning rate. Those of one side that start alike must stay alike."""
        return 1.0

    def faults(self, kept: Validation) -> Iterable[str]:
        """What to warn of, from the validation of the model that is kept."""
        return ()
