"""All that decoding asks of a baseline: next-token logits for sequences that come and go."""

from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from bodeb.models.network import Network


@dataclass(eq=False)
class Line:
    """One sequence being decoded. The engine appends to `tokens`."""

    prompt: list[int]
    seed: int
    """Fixes all that is random in the network for this line: its weights, latents or noise."""
    noise: float
    """Multiplies that randomness: 0 is the mean, and 1 the method as published."""
    most_tokens: int
    """`tokens` never grows past this."""
    tokens: list[int] = field(default_factory=list)
    noise_seed: int = 0
    """Of the noise that a batch's weight draws share."""
    lasting: bool = False
    """Its draw will serve many tokens, so it is worth making into ordinary weights, and its blocks worth keeping."""

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.tokens)

    @property
    def draw(self) -> tuple[int, int, float] | None:
        """Equal for lines that have the same weights."""
        return (self.noise_seed, self.seed, self.noise) if self.noise else None

    def ids(self, start: int, stop: int) -> list[int]:
        """A part of the prompt and the tokens, end to end."""
        skipped = len(self.prompt)
        return self.prompt[start:stop] + self.tokens[max(start - skipped, 0) : max(stop - skipped, 0)]


class Stepper(Protocol):
    def logits(self, running: list[Line], fresh: list[Line]) -> Tensor:
        """(len(running) + len(fresh), vocabulary), in that order. A line's logits ignore the other lines.

        A fresh line has no tokens yet. A running one was in the last call, and has one token more. Lines that
        were in the last call and are not in this one are gone, and their state can be dropped.
        """


class Speaker(Protocol):
    """A loaded baseline. It is `Conditioned`, or else has a `stepper`."""

    @property
    def device(self) -> torch.device: ...

    @property
    def vocabulary_size(self) -> int: ...

    @property
    def is_random(self) -> bool:
        """Whether a line's seed changes its logits."""

    @property
    def candidates(self) -> int:
        """How many replies the method writes for each one that it gives. Above 1, `rank` picks among them."""

    def stepper(self) -> Stepper: ...

    def rank(self, prompt: list[int], replies: list[list[int]]) -> list[float]:
        """The highest wins. The replies lack their end token."""


@runtime_checkable
class Conditioned(Protocol):
    """A causal language model with a vector added to each of a line's input embeddings."""

    def conditioning(self, lines: list[Line]) -> Tensor:
        """(lines, width)."""

    def language_model(self) -> Network: ...
