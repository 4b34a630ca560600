"""Variety among several replies to one context. Contexts count equally; those with one reply are left out."""

import math
from collections import Counter
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

import numpy as np

from bodeb.scoring.measurement import Measurement, Rows, Values
from bodeb.scoring.metrics.overlap import (
    BLEU_SETTINGS,
    bleu_counts,
    bleu_from_counts,
    bleu_tokens,
    ngram_counts,
)
from bodeb.scoring.paraphrase import TextPair, closeness
from bodeb.scoring.sample import Sample

SAME_ANSWER = 0.5
"""The mean likeness at which replies are one answer."""


def distinct_replies(sample: Sample) -> Measurement:
    """Different replies over all replies, ignoring case and punctuation."""
    return sample.by_context(
        lambda rows: len({tuple(sample.words[row]) for row in rows}) / len(rows), "tok=words"
    )


def self_bleu(sample: Sample) -> Measurement:
    """Each reply's BLEU-2 with the context's other replies as its references (Zhu et al. 2018)."""

    def score(rows: list[int]) -> float:
        texts = Counter(sample.replies[row].response for row in rows)
        tokens = {text: bleu_tokens(text) for text in texts}
        lengths = Counter(map(len, tokens.values()))
        # A reply's count is clipped by the highest among the others, so the second highest of all serves for each.
        highest: Counter[tuple[str, ...]] = Counter()
        second = highest.copy()
        for text in texts.elements():
            for gram, count in ngram_counts(tokens[text]).items():
                second[gram], highest[gram] = sorted((second[gram], highest[gram], count))[1:]

        def against_the_others(text: str) -> float:
            if texts[text] > 1:  # a one-word or empty reply has no bigram with which to match its own twin
                return 1.0
            others = lengths - Counter([len(tokens[text])])
            return np.nan_to_num(bleu_from_counts(bleu_counts(ngram_counts(tokens[text]), second, others)))

        return fmean(map(against_the_others, texts.elements()))

    return sample.by_context(score, f"order=2,{BLEU_SETTINGS}")


def vendi(sample: Sample) -> Measurement:
    """The effective number of different meanings (Friedman and Dieng 2023).

    It is exp(entropy of the eigenvalues of K / n), for the cosine similarities K among n replies.
    """
    from bodeb.scoring.networks import Encoder

    encoder = Encoder(sample.options.embedding_model, sample.options)
    wanted = [row for group in sample.groups if len(group) > 1 for row in group]
    vectors = dict(zip(wanted, encoder.embed([sample.replies[row].response for row in wanted]), strict=True))

    def score(rows: list[int]) -> float:
        unit = np.array([vectors[row] for row in rows])
        spectrum = np.linalg.eigvalsh(unit @ unit.T / len(rows))
        spectrum = spectrum[spectrum > 1e-12]
        return math.exp(-spectrum @ np.log(spectrum))

    return sample.by_context(score, f"model={encoder.identity}")


def semantic_diversity(sample: Sample) -> Measurement:
    """The mean distance in meaning over all pairs of replies."""
    found = sample.once(pairs_among_draws)
    return sample.by_context(lambda rows: found.distance[rows[0]].mean(), found.models)


def distinct_answers(sample: Sample) -> Measurement:
    found = sample.once(pairs_among_draws)
    return sample.by_context(
        lambda rows: answer_classes(found.likeness[rows[0]]).max(), f"same={SAME_ANSWER},{found.models}"
    )


def answer_classes(likeness: Values, threshold: float = SAME_ANSWER) -> Rows:
    """Each reply's class, from 1. Linking by the average keeps "a fruit" from joining "an apple" to "a pear"."""
    from scipy.cluster.hierarchy import fcluster, linkage

    return fcluster(linkage(1 - likeness, "average"), 1 - threshold, "distance")


class DrawPairs(NamedTuple):
    """By a context's first row, a value for each pair of its replies, in the order of `combinations`."""

    distance: dict[int, Values]
    likeness: dict[int, Values]
    models: str


def pairs_among_draws(sample: Sample) -> DrawPairs:
    pairs: list[TextPair] = []
    spans = {}
    for rows in sample.groups:
        start, question = len(pairs), " ".join(sample.replies[rows[0]].context[-1:])
        for texts in combinations([sample.replies[row].response for row in rows], 2):
            shorter, longer = sorted(texts, key=lambda text: (len(text), text))
            pairs.append(TextPair(longer, shorter, question))  # the longer is the likelier to hold the other
        spans[rows[0]] = slice(start, len(pairs))
    found = closeness(pairs, sample.options, spans.values())
    return DrawPairs(
        {row: found.distance[span] for row, span in spans.items()},
        {row: found.likeness[span] for row, span in spans.items()},
        found.models,
    )
