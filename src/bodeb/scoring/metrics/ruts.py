"""`ruts`: replies that say again, in the same or other words, what the bot has already said."""

import math
from collections import defaultdict
from itertools import islice

from bodeb.scoring.measurement import Measurement, average
from bodeb.scoring.paraphrase import TextPair, closeness
from bodeb.scoring.sample import Sample

SAID_AGAIN = 0.35
"""The likeness to an earlier reply at which one says it again."""


def ruts(sample: Sample) -> Measurement:
    earlier = _said_before(sample)
    if not any(earlier):
        return average([math.nan] * len(earlier), "earlier=none")
    pairs = [
        TextPair(text, reply.response)
        for reply, texts in zip(sample.replies, earlier, strict=True)
        for text in texts
    ]
    found = closeness(pairs, sample.options)
    likeness = iter(found.likeness)
    flags = [max(islice(likeness, len(texts)), default=0) >= SAID_AGAIN for texts in earlier]
    return average(flags, f"same={SAID_AGAIN},{found.models}")


def _said_before(sample: Sample) -> list[list[str]]:
    """The speaker's own turns in each context, and its replies to earlier contexts of the same dialogue.

    Draws are alternatives, so a context's second draw follows only the second draws of the contexts before it.
    """
    earlier = [list(reply.context[-2::-2]) for reply in sample.replies]
    replied: defaultdict[object, list[str]] = defaultdict(list)
    for rows in sorted(sample.groups, key=lambda rows: len(sample.replies[rows[0]].context)):
        for draw, row in enumerate(rows):
            reply = sample.replies[row]
            if reply.dialogue_id is not None:
                own = replied[reply.dialogue_id, len(reply.context) % 2, draw]
                earlier[row] += own
                own.append(reply.response)
    return [[text for text in dict.fromkeys(texts) if text] for texts in earlier]
