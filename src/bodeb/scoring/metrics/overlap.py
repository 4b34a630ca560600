"""Likeness to the human references: BLEU-2, ROUGE-2 and NASL. Replies with no reference are left out."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

from bodeb.scoring.measurement import Measurement, Rows, average, ratio
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import bigram_f1, join_contractions, words

BLEU_SETTINGS = "tok=13a,case=lower,smooth=none"


def bleu2(sample: Sample) -> Measurement:
    """Corpus BLEU over unigrams and bigrams (Papineni et al. 2002)."""
    counts = np.array([bleu_counts(reply.response, reply.references) for reply in sample.replies])
    return Measurement(lambda rows: bleu_from_counts(counts[rows].sum(axis=0).tolist()), BLEU_SETTINGS)


def rouge2(sample: Sample) -> Measurement:
    """Each reply's bigram F1 against its closest reference, averaged (Lin 2004)."""

    def pieces(text: str) -> list[str]:
        return [piece for word in words(text) for piece in word.split("'")]  # as rouge-score splits

    def best(response: str, references: Sequence[str]) -> float:
        return max((bigram_f1(pieces(response), pieces(other)) for other in references), default=math.nan)

    return average(
        [best(reply.response, reply.references) for reply in sample.replies], "f1,stem=no,refs=best"
    )


def nasl(sample: Sample) -> Measurement:
    """Normalised average sequence length: the replies' mean length over the references'."""
    lengths = np.zeros((len(sample.replies), 2))
    for row, reply in enumerate(sample.replies):
        if reply.references:
            lengths[row] = len(sample.words[row]), fmean(len(words(other)) for other in reply.references)

    def on(rows: Rows) -> float:
        return ratio(lengths[rows, 0].sum(), lengths[rows, 1].sum())

    return Measurement(on, "tok=words,refs=mean")


def bleu_counts(response: str, references: Sequence[str]) -> list[int]:
    """Matched unigrams and bigrams, all unigrams and bigrams, and the closest reference's length."""
    if not references:
        return [0] * 5
    found = _sacrebleu().sentence_score(join_contractions(response), list(map(join_contractions, references)))
    return [*found.counts, *found.totals, found.ref_len]


def bleu_from_counts(counts: Sequence[int]) -> float:
    matched1, matched2, unigrams, bigrams, reference_length = counts
    if not reference_length:
        return math.nan
    if not matched2:
        return 0.0
    brevity_penalty = math.exp(min(1 - reference_length / unigrams, 0))
    return brevity_penalty * math.sqrt(matched1 / unigrams * matched2 / bigrams)


@cache
def _sacrebleu() -> Any:
    from sacrebleu.metrics import BLEU

    return BLEU(lowercase=True, max_ngram_order=2, effective_order=True)
