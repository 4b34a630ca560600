"""What the engine is asked for, and the state of each reply from its arrival to its end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch import Tensor

from bodeb.engine.decoder import Decoder
from bodeb.models.protocol import Line

FinishReason = Literal["stop", "length"]
Processor = Callable[[Tensor, Tensor], Tensor]


@dataclass(eq=False)
class Request:
    """Sibling replies to one prompt."""

    prompt: list[int]
    seeds: list[tuple[int, int]]
    """For each sibling, the seeds of its weight draw and of its sampling."""
    max_new_tokens: int
    decoder: Decoder = field(default_factory=Decoder)
    bare_prompt: list[int] | None = None
    """The prompt with the context left out. Contrast and selection need it."""
    continues: bool = False
    """The prompt ends with the start of the reply, which may therefore end at once."""
    penalties: tuple[float, float] = (0.0, 0.0)
    """As `Prompt.penalties`."""
    processors: tuple[Processor, ...] = ()
    """They change the logits before the decoder sees them."""
    noise_seed: int | None = 0
    """None gives every draw noise of its own, and so a batch of its own."""
    fixed_draw: bool = False
    """Candidates share their sibling's draw."""
    lasting: bool = False
    """As `Line.lasting`."""
    batch_size: int | None = None
    """Its rows wait while this many are running."""
    alternatives: int | None = None
    """Record each token's log-probability, and those of this many of the likeliest."""
    wants_pmi: bool = False
    wants_doubts: bool = False
    heard: list[int] = field(default_factory=list)
    """For the default decoder: the system prompt and the user's turns, which may be quoted."""
    said: list[list[int]] = field(default_factory=list)
    """The bot's own turns, which should not be said again."""
    shown: list[list[int]] = field(default_factory=list)
    """Other replies to this prompt, to be avoided like earlier siblings."""

    siblings: list[list["Row"]] = field(default_factory=list, init=False)
    """Each one's candidates. Once they have all finished, only the winner is left."""
    error: Exception | None = field(default=None, init=False)


class Odds(NamedTuple):
    logprob: float
    alternatives: list[tuple[int, float]]

    @staticmethod
    def of(token: int, log_p: Tensor, alternatives: int) -> "Odds":
        values, ids = log_p.topk(min(alternatives, len(log_p)))
        return Odds(float(log_p[token]), list(zip(ids.tolist(), values.tolist(), strict=True)))


class Doubt(NamedTuple):
    """The model's own, at one step: of the token that was chosen, and of the whole distribution."""

    log_p: float
    entropy: float


@dataclass(eq=False)
class Row:
    """One candidate for one sibling."""

    request: Request
    sibling: int
    line: Line
    sampling_seed: int
    elders: list["Row"]
    """The earlier siblings that it avoids. It sees their tokens up to the place that it has reached."""
    bare: Line | None = None
    """The same tokens after `Request.bare_prompt`, at the mean."""
    finish_reason: FinishReason | None = None
    odds: list[Odds] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    """Of the first steps, the ending among them."""
    is_open: bool = False
    """Whether the prompt has many right replies. It is known only with a profile."""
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
