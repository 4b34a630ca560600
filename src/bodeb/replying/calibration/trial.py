"""One decoder's replies to some contexts, measured against the people's and against greedy's."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bodeb.corpus import Context
from bodeb.engine.decoder import Decoder
from bodeb.engine.settings import DecodingSettings
from bodeb.replying.messages import Prompt
from bodeb.replying.replier import Replier
from bodeb.scoring.evaluate import measure
from bodeb.scoring.measurement import Values
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import ngrams, words

_ORDERS = 8


def prompts_for(contexts: Sequence[Context]) -> list[Prompt]:
    return [Prompt(context.turns, context.system or None) for context in contexts]


def replies_by(
    model: Replier, contexts: Sequence[Context], settings: DecodingSettings, decoder: Decoder
) -> list[Reply]:
    written = model.generate(prompts_for(contexts), settings, decoder)
    return [
        Reply(
            context.turns, generated.text, (context.reference,), context.dialogue_id, generated.finish_reason
        )
        for context, generated in zip(contexts, written, strict=True)
    ]


def dist2_on_equal_words(one: Sequence[str], other: Sequence[str]) -> tuple[float, float]:
    """Dist-2 falls as text grows, so the longer side is cut to the other's words, in several random orders."""
    sides = [[words(text) for text in texts] for texts in (one, other)]
    size = min(sum(map(len, side)) for side in sides)
    random = np.random.default_rng(0)

    def cut(side: list[list[str]]) -> float:
        seen, room = set[tuple[str, ...]](), size
        for at in random.permutation(len(side)):
            seen.update(ngrams(side[at][:room], 2))
            if (room := room - len(side[at])) <= 0:
                break
        return len(seen) / size if size else math.nan

    first, second = (float(np.mean([cut(side) for _ in range(_ORDERS)])) for side in sides)
    return first, second


@dataclass(frozen=True)
class Trial:
    decoder: Decoder
    replies: list[Reply]
    coherence: Values
    """One score a reply."""
    variety: float
    """Dist-2 over the people's Dist-2, on equal numbers of words."""
    length: float
    """Words over the people's words."""
    loops: float
    fit: float = 0.0
    """The mean coherence."""

    @classmethod
    def of(cls, decoder: Decoder, replies: list[Reply], options: ScoreOptions) -> "Trial":
        measured = measure(Sample(replies, options), ["coherence", "loops", "nasl"])
        everything = np.arange(len(replies))
        ours, theirs = dist2_on_equal_words([r.response for r in replies], [r.references[0] for r in replies])
        return cls(
            decoder,
            replies,
            measured["coherence"].per_reply(len(replies)),
            variety=ours / theirs if theirs > 0 else 0.0,
            length=float(np.nan_to_num(measured["nasl"].on(everything), nan=1.0)),
            loops=measured["loops"].on(everything),
            fit=measured["coherence"].on(everything),
        )

    def summary(self) -> dict[str, Any]:
        """With no text in it, since a model folder may be shared."""
        figures = {
            "variety": self.variety,
            "coherence": self.coherence.mean(),
            "coherence_error": self.coherence.std() / math.sqrt(len(self.coherence)),
            "length": self.length,
            "loops": self.loops,
            "fit": self.fit,
        }
        return {"decoder": asdict(self.decoder), **{name: round(float(x), 4) for name, x in figures.items()}}
