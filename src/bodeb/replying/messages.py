"""What goes into a model and what comes out, as text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from bodeb.engine.request import FinishReason, Processor
from bodeb.replying.confidence import ReplySignals


@dataclass(frozen=True)
class Prompt:
    turns: Sequence[str]
    system: str | None = None
    """None stands for the model's stored persona, and "" for none."""
    draws: range = range(1)
    """The siblings to write. Each number gives the same context another draw."""
    begun: str = ""
    """The start of the reply. The siblings are then what follows it."""
    avoid: tuple[str, ...] = ()
    """Replies that were already shown. The default decoder avoids them as it does earlier siblings."""
    stops: tuple[str, ...] = ()
    logprobs: int | None = None
    """Report each token's log-probability, and those of this many of the likeliest."""
    penalties: tuple[float, float] = (0.0, 0.0)
    """OpenAI's: nats taken from a token that the reply has used, once and for each use."""
    processors: tuple[Processor, ...] = ()
    raw: str | Sequence[int] | None = None
    """Text, in which control tokens count, or ids. It is continued as it stands, in place of a rendering."""
    echo: bool = False
    """Report the tokens of `raw` too."""
    streams: bool = False
    """Report the siblings as they grow."""
    in_chat: bool = False
    """Later turns will follow, and someone is there to be told if the system prompt does not fit."""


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
    """A reply, or as much of it as is written."""

    text: str
    finish_reason: FinishReason | None
    tokens: tuple[Token, ...] = ()
    prompt_tokens: int = 0
    uncertainty: Uncertainty | None = None
    """The mean over the reply's tokens."""
    context_uncertainty: Uncertainty | None = None
    """The same over the last turn's tokens, as the model read them."""
    genericness: float | None = None
    """(log p(reply) - log p(reply | context)) / sqrt(tokens): high for a reply that would do in any context."""
    abstained: bool = False
    """The text is the fallback. The measures are those of the reply that it replaced."""
    echoed: tuple[Token, ...] = ()
    """The prompt, if it asked for that."""
    confidence: float | None = None
    """The chance that a finished reply is right, from 0 to 1."""
    calibrated: bool = False
    """Whether `bodeb calibrate` has fitted the confidence to this model. If not, it only ranks replies."""
    signals: ReplySignals | None = field(default=None, repr=False, compare=False)

    def unsureness(self, measure: str) -> float:
        """One of `MEASURES`; 0 where it was not measured."""
        if measure == "genericness":
            return self.genericness or 0.0
        source = self.context_uncertainty if measure.startswith("context_") else self.uncertainty
        return getattr(source, measure.removeprefix("context_")) if source else 0.0


UNCERTAINTIES = ("total", "epistemic", "context_total", "context_epistemic")
MEASURES = (*UNCERTAINTIES, "genericness")
