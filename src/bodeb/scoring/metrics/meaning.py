"""Closeness in meaning to what a person replied."""

import math

from bodeb.scoring.exchange import tidy
from bodeb.scoring.measurement import Measurement, average
from bodeb.scoring.sample import Sample


def reference_similarity(sample: Sample) -> Measurement:
    """Each reply's embedding cosine with its closest reference, averaged."""
    from bodeb.scoring.networks import Encoder

    encoder = Encoder(sample.options.embedding_model, sample.options)
    texts = [
        text for reply in sample.replies if reply.references for text in (reply.response, *reply.references)
    ]
    vectors = dict(zip(texts, encoder.embed([tidy(text) for text in texts]), strict=True))
    closest = [
        max((vectors[reply.response] @ vectors[other] for other in reply.references), default=math.nan)
        for reply in sample.replies
    ]
    return average(closest, f"model={encoder.identity},refs=best")
