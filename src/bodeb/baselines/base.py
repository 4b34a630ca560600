"""What every baseline is: a network that can be trained, scored, saved and made to speak."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn, optim

from bodeb.baselines.batch import Batch
from bodeb.baselines.latent import Latent
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Texts
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.folder import ModelCard
from bodeb.support.settings import Settings

GENERATOR, DISCRIMINATOR = "generator", "discriminator"
MEASURES = ("nll", "bag_of_words", "discriminator_accuracy")

State = dict[str, Tensor]
"""Each tensor has a row for each reply. `NAME/mask` says which places along dimension 1 of `NAME/*` are filled."""


class Sizes(Settings):
    """A network's sizes. They are saved with it, so that a preset may change."""

    widths: dict[str, PositiveInt]
    layers: PositiveInt = 1
    length: NonNegativeInt = 0
    """For DAIM, whose convolutions read a fixed number of tokens."""
    dropout: float = 0.0
    vocabulary: NonNegativeInt = 0

    def at_width(self, width: int | None) -> Self:
        """With this embedding, and the other widths in proportion: in fours, for the attention heads."""
        if not width:
            return self
        scale = width / self.widths["embedding"]
        widths = {name: 4 * max(1, round(size * scale / 4)) for name, size in self.widths.items()}
        return self.model_copy(update={"widths": widths})


@dataclass(frozen=True)
class Preset:
    shape: Sizes
    flags: dict[str, Any]
    """Defaults for training and baseline settings."""
    largest_gradient: float = 5.0
    optimiser: type[optim.AdamW | optim.SGD] = optim.AdamW
    candidates: int = 1
    superseded: dict[str, Any] = field(default_factory=dict)
    """Defaults of an earlier release. A run that began with them keeps them."""

    def including(self, widths: dict[str, int], **flags: Any) -> "Preset":
        shape = self.shape.model_copy(update={"widths": self.shape.widths | widths})
        return replace(self, shape=shape, flags=self.flags | flags)

    def revised(self, **flags: Any) -> "Preset":
        before = BaselineSettings().model_dump() | {"weight_decay": 0.0, "dropout": None} | self.flags
        superseded = {key: before[key] for key in flags} | self.superseded
        return replace(self, flags=self.flags | flags, superseded=superseded)


@dataclass(frozen=True)
class Readout:
    """Replies under teacher forcing."""

    nll: Tensor
    """(tokens,)"""
    latent: Latent | None = None
    features: Tensor | None = None
    """Whatever the method's auxiliary loss reads."""


@dataclass(frozen=True)
class Losses:
    by_side: dict[str, Tensor]
    """Each is minimised over that side's parameters alone. A side that is absent rests for this pass."""
    measures: dict[str, Tensor]
    """For the log, averaged like the losses: `nll`, and any others of `MEASURES`."""


def token_nll(logits: Tensor, texts: Texts) -> Tensor:
    return nn.functional.cross_entropy(logits.float(), texts.ids, reduction="none")


class Baseline(nn.Module, ABC):
    """A module called `discriminator`, if there is one, is a side of its own."""

    presets: ClassVar[dict[str, Preset]]
    phase: ClassVar[Literal["likelihood", "latent", "adversarial"]] = "likelihood"
    """The last or only phase of training. `--pretraining` puts one of likelihood before it."""
    annealing_steps: ClassVar[int] = 0
    """The published number of updates over which the KL's weight rises."""
    shares_contexts: ClassVar[bool] = False
    """Whether one pass over a dialogue serves all its replies. If not, replies are shuffled one by one."""
    decoding: ClassVar[dict[str, Any]] = {}
    is_random: ClassVar[bool] = False
    """Whether a line's seed changes its logits."""

    def __init__(self, shape: Sizes, settings: BaselineSettings, end: int) -> None:
        super().__init__()
        self.shape, self.settings, self.end = shape, settings, end
        self.pretraining = False

    @classmethod
    @abstractmethod
    def open(cls, folder: Path, card: ModelCard) -> Self: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def start_from_frequencies(self, shares: Tensor) -> None:
        """Of each token in the corpus. Else the first updates make every layer encode them, and little else."""

    @abstractmethod
    def prepare(self, batch: Batch, noise: Noise) -> State:
        """The work that several readings of the same replies share."""

    @abstractmethod
    def read(self, replies: Texts, state: State, noise: Noise) -> Readout: ...

    def losses(self, batch: Batch, annealed: float) -> Losses:
        """`annealed` rises from 0 to 1. While `pretraining`, every method has this plain loss."""
        return self.likelihood_losses(batch) if self.pretraining else self.own_losses(batch, annealed)

    def own_losses(self, batch: Batch, annealed: float) -> Losses:
        return self.likelihood_losses(batch)

    def likelihood_losses(self, batch: Batch) -> Losses:
        nll = batch.per_token(self.read_once(batch).nll)
        return Losses({GENERATOR: nll}, {"nll": nll})

    def read_once(self, batch: Batch) -> Readout:
        noise = Noise(self.device)
        return self.read(batch.replies, self.prepare(batch, noise), noise)

    def rate_of(self, parameter: str, rate: float) -> float:
        """A parameter's learning rate in this phase, as a multiple of `--learning-rate`, which is `rate`."""
        return 1.0

    def rank(self, prompt: list[int], replies: list[list[int]]) -> list[float]:
        """The highest wins. The replies lack their end token."""
        raise NotImplementedError("this method writes one candidate")

    @property
    def candidates(self) -> int:
        """How many replies the method writes for each one that it gives. Above 1, `rank` picks among them."""
        return self.presets[self.settings.size].candidates

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
