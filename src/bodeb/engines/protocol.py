"""What every engine does. A `Continuation` goes down, and `Generated` text comes up, with its likeliest tokens."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

from bodeb.support.errors import BodebError

FinishReason = Literal["stop", "length"]
Processor = Callable[[Any, Any], Any]
"""As transformers defines it: (input_ids, scores) -> scores."""


class TooLongError(BodebError):
    """The system prompt and the last message do not fit the window, even with every earlier turn dropped."""


class StillReasoningError(BodebError):
    """The model's reasoning took every token that its reply was allowed."""


class EngineError(BodebError):
    """The engine failed, through no fault of the request."""


@dataclass(frozen=True)
class Sampling:
    """How tokens are chosen. Each step does nothing at its default, so `Sampling()` is greedy at the mean."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0

    # Only our own engine has the rest.
    noise: float = 0.0
    fixed_draw: int | None = None
    independent: bool = False
    noise_seed: int | None = None
    contrast: float = 0.0
    plausible: float = 0.1
    """Under contrast, a token needs this share of the likeliest one's probability."""
    phrase_penalty: float = 0.0
    length_bonus: float = 0.0
    exact_quotes: bool = False
    """A likely token that goes on with a phrase of the user's is taken, whatever the steps above would do."""
    candidates: int | None = 1
    """None leaves it to the method."""

    @property
    def is_guided(self) -> bool:
        return bool(self.contrast or self.phrase_penalty or self.length_bonus)


@dataclass(frozen=True)
class Continuation:
    """One reply to write."""

    turns: Sequence[str]
    """Oldest first. The last is the user's."""
    system: str | None = None
    _: KW_ONLY
    begun: str = ""
    """The start of the reply. What comes back is what follows it."""
    raw: str | Sequence[int] | None = None
    """Text, in which control tokens count, or ids. It is continued as it stands, in place of the turns."""
    echo: bool = False
    """Report the tokens of `raw` too."""
    sampling: Sampling = Sampling()
    seed: int = 0
    draw: int = 0
    """Each number gives the same seed and context another sample."""
    most_tokens: int = 64
    stops: tuple[str, ...] = ()
    logprobs: int | None = None
    """Report each token's log-probability, and those of this many of the likeliest."""
    schema: Mapping[str, Any] | None = None
    """The reply must be JSON that fits it."""
    processors: tuple[Processor, ...] = ()
    streams: bool = False
    """Report the reply as it grows."""
    in_chat: bool = False
    """Later turns will follow, so old ones are dropped in steps that keep the cache of use."""
    alone: bool = False
    """Nothing else will share its batch."""
    batch_size: int | None = None
    """It waits while this many are running."""
    tenant: str = ""
    """Cached text is shared only among continuations with the same, or timing would tell one of another's."""
    system_is_public: bool = False
    """It is the operator's own, which every tenant may share."""


@dataclass(frozen=True)
class Uncertainty:
    """In nats a token. total = aleatoric + epistemic."""

    total: float
    """The entropy of the draws' mean prediction."""
    aleatoric: float
    """The mean of each draw's entropy: many words would do."""
    epistemic: float
    """The mutual information between the token and the weights: the draws disagree."""


@dataclass(frozen=True)
class Token:
    text: str
    logprob: float | None = None
    alternatives: tuple[tuple[bytes, float], ...] = ()
    uncertainty: Uncertainty | None = None
    data: bytes = b""
    """With `logprob`: its own bytes, which may be part of a character."""
    id: int | None = None
    """Known only to our own engine."""

    @property
    def top_logprobs(self) -> list[tuple[str, float]]:
        """`alternatives` as text, the likeliest first."""
        return [(data.decode(errors="replace"), value) for data, value in self.alternatives]

    @property
    def doubt(self) -> float:
        """From 0 to 1, for shading: a half where the model wavers among about 20 equally likely tokens."""
        return 1 - math.exp(-((self.uncertainty.total / 3.6) ** 2)) if self.uncertainty else 0.0


@dataclass(frozen=True)
class Generated:
    """A reply, or as much of it as is written. An engine fills the fields down to `echoed`."""

    text: str = ""
    finish_reason: FinishReason | None = None
    tokens: tuple[Token, ...] = ()
    prompt_tokens: int = 0
    dropped_turns: int = 0
    """The oldest turns, which did not fit the window."""
    echoed: tuple[Token, ...] = ()

    decoder: str = ""
    """varied, plain or paper."""
    repeat: bool = False
    """It only says again what an earlier sibling said, or a reply that was to be avoided."""
    confidence: float | None = None
    """The chance that a finished reply is right, from 0 to 1."""
    confidence_note: str | None = None
    """Why there is none, if one was wanted."""
    calibrated: bool = False
    """Whether `bodeb calibrate` has fitted the confidence to this model."""
    threshold: float | None = None
    """The confidence below which the fallback is given."""
    abstained: bool = False
    """The text is the fallback. The measures are those of the reply that it replaced."""
    uncertainty: Uncertainty | None = None
    """The mean over the reply's tokens."""
    context_uncertainty: Uncertainty | None = None
    """The same over the last turn's tokens, as the model read them."""
    signals: tuple[float, ...] | None = field(default=None, repr=False, compare=False)
    """What the confidence was worked out from."""


@dataclass(eq=False)
class Draft:
    """A continuation in an engine. Its text only ever grows."""

    asked: Continuation
    reply: Generated = Generated()
    error: Exception | None = None

    @property
    def is_over(self) -> bool:
        return bool(self.error or self.reply.finish_reason)


@dataclass(frozen=True)
class Abilities:
    name: str
    """For messages, such as `llama.cpp`."""
    model: str
    """Tells these weights, in this precision, from others, as far as the engine can."""
    window: int | None
    batch_size: int
    """The continuations that keep it busy."""
    follows_instructions: bool = True
    continues_openings: bool = True
    keeps_tenants_apart: bool = True
    is_local: bool = False
    """Ours, which alone has weight draws, contrast, logits processors and a prompt's likelihood."""


class Engine(Protocol):
    """For one thread, but for `wake`."""

    abilities: Abilities

    @property
    def load(self) -> tuple[int, int]:
        """How many are running, and how many wait."""

    def submit(self, continuation: Continuation) -> Draft: ...

    def step(self) -> list[Draft]:
        """Work or wait for a moment, and return the drafts that have changed."""

    def cancel(self, draft: Draft) -> None: ...

    def wake(self) -> None:
        """End a `step` that is only waiting."""

    def close(self) -> object: ...
