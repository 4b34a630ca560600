"""A reply in progress, and what the engine asks of whatever runs the network."""

from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from bodeb.bayes.draws import Draws, Rows
from bodeb.decoding.sampling import Sampler
from bodeb.models.network import Network


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    draw_seed: int
    sampling_seed: int


@dataclass(eq=False)
class Row:
    number: int
    """Its place among the requests."""
    request: Request
    slot: int
    tokens: list[int] = field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.request.prompt) + len(self.tokens)


@dataclass(frozen=True)
class Job:
    """What all rows of a run share."""

    network: Network
    draws: Draws | None
    signs: Tensor | None
    """(slots, Draws.width), filled by the engine. None when the draw is the same for all rows, and already set."""
    sampler: Sampler
    slots: int
    max_new_tokens: int

    def assign_draws(self, of_tokens: Tensor | None, of_outputs: Tensor | None) -> None:
        """Say which slot each token, and each position that gets logits, belongs to."""
        if self.draws and self.signs is not None:
            self.draws.use_rows(Rows(self.signs, of_tokens, of_outputs))

    def tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.network.device)


class Runner(Protocol):
    prefill_tokens: int
    """About how many prompt tokens to admit at a time."""

    def advance(self, running: list[Row], fresh: list[Row]) -> list[list[int]]:
        """One or more further tokens for each row, in that order. The engine drops any past a reply's end."""
