"""Variety among several replies to one context. Contexts count equally; those with one reply are left out."""

import math
from collections.abc import Callable
from statistics import fmean

import numpy as np

from bodeb.scoring.measurement import Measurement, average
from bodeb.scoring.metrics.overlap import BLEU_SETTINGS, bleu_counts, bleu_from_counts
from bodeb.scoring.sample import Sample


def distinct_replies(sample: Sample) -> Measurement:
    """Different replies over all replies, ignoring case and punctuation."""
    return _by_context(
        sample, lambda rows: len({tuple(sample.words[row]) for row in rows}) / len(rows), "tok=words"
    )


def self_bleu(sample: Sample) -> Measurement:
    """Each reply's BLEU-2 with the context's other replies as its references (Zhu et al. 2018)."""

    def against(response: str, others: list[str]) -> float:
        if response in others:  # a one-word or empty reply has no bigram with which to match its own twin
            return 1.0
        score = bleu_from_counts(bleu_counts(response, others))
        return 0.0 if math.isnan(score) else score

    def score(rows: list[int]) -> float:
        texts = [sample.replies[row].response for row in rows]
        return fmean(against(text, texts[:at] + texts[at + 1 :]) for at, text in enumerate(texts))

    return _by_context(sample, score, f"order=2,{BLEU_SETTINGS}")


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

    return _by_context(sample, score, f"model={encoder.identity}")


def _by_context(sample: Sample, score: Callable[[list[int]], float], settings: str) -> Measurement:
    values, weights = np.full(len(sample.replies), math.nan), np.ones(len(sample.replies))
    for rows in sample.groups:
        if len(rows) > 1:
            values[rows], weights[rows] = score(rows), 1 / len(rows)
    return average(values, settings, weights)
