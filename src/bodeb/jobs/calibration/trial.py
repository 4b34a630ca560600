"""One decoder's replies to some contexts, measured against the people's and against greedy's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bodeb.corpus import Context
from bodeb.engines.protocol import Generated
from bodeb.replying.decoder import Decoder
from bodeb.replying.prompting import Prompt
from bodeb.replying.replier import Replier
from bodeb.replying.settings import DecodingSettings
from bodeb.scoring.evaluate import measure
from bodeb.scoring.measurement import Values
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import ngrams, words
from bodeb.support.errors import BodebError

_ORDERS = 8


def replies_by(
    model: Replier,
    contexts: Sequence[Context],
    settings: DecodingSettings,
    decoder: Decoder,
    siblings: int = 1,
) -> list[Reply]:
    """A context that is too long for the window has none."""
    prompts = [Prompt(context.turns, context.system or None, range(siblings)) for context in contexts]
    written = model.answered(prompts, settings, decoder)
    replies = [
        Reply(
            context.turns, generated.text, (context.reference,), context.dialogue_id, generated.finish_reason
        )
        for context, generated in zip(
            (each for each in contexts for _ in range(siblings)), written, strict=True
        )
        if isinstance(generated, Generated)
    ]
    if not replies:
        raise BodebError("every context is too long for the model's window. Raise --context-limit.")
    return replies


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
    dial: float
    coherence: Values
    """One score a reply."""
    variety: float
    """Dist-2 over the people's Dist-2, on equal numbers of words."""
    length: float
    """Words over the people's words."""
    loops: float
    apart: float = 0.0
    """`semantic_diversity`, between each reply and its sibling."""

    @classmethod
    def of(cls, dial: float, pairs: list[Reply], options: ScoreOptions) -> "Trial":
        """`pairs` are two siblings for each context. The first is what one request would get."""
        replies = pairs[::2]
        measured = measure(Sample(replies, options), ["coherence", "loops", "nasl"])
        apart = measure(Sample(pairs, options), ["semantic_diversity"])["semantic_diversity"]
        everything = np.arange(len(replies))
        ours, theirs = dist2_on_equal_words([r.response for r in replies], [r.references[0] for r in replies])
        return cls(
            dial,
            measured["coherence"].per_reply(len(replies)),
            variety=ours / theirs if theirs > 0 else 0.0,
            length=float(np.nan_to_num(measured["nasl"].on(everything), nan=1.0)),
            loops=measured["loops"].on(everything),
            apart=apart.on(np.arange(len(pairs))),
        )

    def summary(self) -> dict[str, Any]:
        """With no text in it, since a model folder may be shared."""
        figures = {
            "variety": self.variety,
            "coherence": self.coherence.mean(),
            "coherence_error": self.coherence.std() / math.sqrt(len(self.coherence)),
            "length": self.length,
            "loops": self.loops,
            "semantic_diversity": self.apart,
        }
        return {"dial": self.dial, **{name: round(float(x), 4) for name, x in figures.items()}}
