"""All that decoding asks of a method: next-token logits for sequences that come and go."""

from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor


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
    slot: int = 0
    """Below the stepper's number of slots, and shared with no other running line."""
    tokens: list[int] = field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.tokens)


class Stepper(Protocol):
    def logits(self, running: list[Line], fresh: list[Line]) -> Tensor:
        """(len(running) + len(fresh), vocabulary), in that order. A line's logits ignore the other lines.

        A fresh line has no tokens yet. A running one was in the last call, and has one token more. Lines that
        were in the last call and are not in this one are gone, and their state can be dropped.
        """


class Speaker(Protocol):
    """A loaded baseline."""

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

    def stepper(self, slots: int) -> Stepper: ...

    def rank(self, prompt: list[int], replies: list[list[int]]) -> list[float]:
        """The highest wins. The replies lack their end token."""
