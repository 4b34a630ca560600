"""A reply in progress, and what the engine asks of whatever chooses its tokens."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from bodeb.engine.decoder import Decoder
from bodeb.models.protocol import Line

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    draw_seed: int
    sampling_seed: int
    max_new_tokens: int
    decoder: Decoder = field(default_factory=Decoder)
    bare_prompt: list[int] | None = None
    """The prompt with the context left out. Contrast and selection need it."""
    alternatives: int | None = None
    """Record each token's log-probability, and those of this many of the likeliest."""
    wants_pmi: bool = False


class Odds(NamedTuple):
    logprob: float
    alternatives: list[tuple[int, float]]


@dataclass(eq=False)
class Row:
    """One candidate for a request."""

    number: int
    request: Request
    line: Line
    sampling_seed: int
    bare: Line | None = None
    """The same tokens after `Request.bare_prompt`, at the mean."""
    odds: list[Odds] = field(default_factory=list)
    log_p: float = 0.0
    log_q: float = 0.0
    """With `bare`: the reply's log-probabilities with and without its context, its end included."""


class Runner(Protocol):
    prefill_tokens: int
    """About how many prompt tokens to admit at a time."""

    def advance(self, running: list[Row], fresh: list[Row]) -> list[list[int]]:
        """One or more further tokens for each row, in that order. The engine drops any past a reply's end."""
