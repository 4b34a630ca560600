"""What our engine is asked for, in token ids, and the state of each reply from its arrival to its end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from bodeb.engines.local.guidance import Phrases
from bodeb.engines.protocol import Continuation, FinishReason
from bodeb.models.line import Line

Grammar = Callable[[list[int], Tensor], None]
"""Given a reply's tokens so far, it bars in place the logits of those that may not follow."""


@dataclass(eq=False)
class Request:
    """One reply to one prompt."""

    asked: Continuation
    line: Line
    """What each candidate's line is made from."""
    sampling_seed: int
    bare_prompt: list[int] | None = None
    """The prompt with the context left out. Contrast and selection need it."""
    continues: bool = False
    """The prompt ends with the start of the reply, which may therefore end at once."""
    new_grammar: Callable[[], Grammar] | None = None
    quotable: set[tuple[int, int]] = field(default_factory=set)
    """For `Sampling.exact_quotes`: neighbouring tokens of the system prompt and the user's turns."""

    rows: list["Row"] = field(default_factory=list, init=False)
    """Its candidates. Once they have all finished, only the winner is left."""
    error: Exception | None = field(default=None, init=False)


class Odds(NamedTuple):
    logprob: float
    alternatives: list[tuple[int, float]]

    @staticmethod
    def of(token: int, log_p: Tensor, alternatives: int) -> "Odds":
        values, ids = log_p.topk(min(alternatives, len(log_p)))
        return Odds(float(log_p[token]), list(zip(ids.tolist(), values.tolist(), strict=True)))


@dataclass(eq=False)
class Row:
    """One candidate for a request."""

    request: Request
    line: Line
    offsets: list[int]
    """Into the sampler's table, for each step."""
    has_spoken: bool
    grammar: Grammar | None = None
    repeats: Phrases | None = None
    bare: Line | None = None
    """The same tokens after `Request.bare_prompt`, at the mean."""
    finish_reason: FinishReason | None = None
    odds: list[Odds] = field(default_factory=list)
    log_p: float = 0.0
    log_q: float = 0.0
    """With `bare`: the reply's log-probabilities with and without its context, its end included."""

    @property
    def lines(self) -> list[Line]:
        return [self.line, self.bare] if self.bare else [self.line]

    @property
    def tokens(self) -> list[int]:
        """Without the token that ended the reply."""
        return self.line.tokens
