"""Likeness to the human references: BLEU-2, ROUGE-2 and NASL. Replies with no reference are left out."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from operator import or_
from statistics import fmean

import numpy as np

from bodeb.scoring.measurement import Measurement, Rows, average, ratio
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import join_contractions, ngram_f1, ngrams, spaced, words

BLEU_SETTINGS = "tok=13a,case=lower,smooth=none"


def bleu2(sample: Sample) -> Measurement:
    """Corpus BLEU over unigrams and bigrams (Papineni et al. 2002)."""
    counts = np.zeros((len(sample.replies), 5), int)
    for row, reply in enumerate(sample.replies):
        if references := [*map(bleu_tokens, reply.references)]:
            allowed = reduce(or_, map(ngram_counts, references))
            counts[row] = bleu_counts(
                ngram_counts(bleu_tokens(reply.response)), allowed, map(len, references)
            )
    return Measurement(lambda rows: bleu_from_counts(counts[rows].sum(axis=0).tolist()), BLEU_SETTINGS)


def rouge2(sample: Sample) -> Measurement:
    """Each reply's bigram F1 against its closest reference, averaged (Lin 2004)."""

    def pieces(text: str) -> list[str]:
        return [piece for word in words(text) for piece in word.split("'")]  # as rouge-score splits

    def best(response: str, references: Sequence[str]) -> float:
        return max((ngram_f1(pieces(response), pieces(other), 2) for other in references), default=math.nan)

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


def bleu_tokens(text: str) -> list[str]:
    return _tokenizer()(spaced(join_contractions(text)).lower().rstrip()).split()


def ngram_counts(tokens: Sequence[str]) -> Counter[tuple[str, ...]]:
    return Counter(ngrams(tokens, 1) + ngrams(tokens, 2))


def bleu_counts(
    said: Counter[tuple[str, ...]], allowed: Counter[tuple[str, ...]], lengths: Iterable[int]
) -> list[int]:
    """Matched unigrams and bigrams, all unigrams and bigrams, and the closest of the references' lengths."""
    sizes = [
        sum(count for gram, count in each.items() if len(gram) == n)
        for each in (said & allowed, said)
        for n in (1, 2)
    ]
    return [*sizes, min(lengths, key=lambda length: (abs(length - sizes[2]), length))]


def bleu_from_counts(counts: Sequence[int]) -> float:
    matched1, matched2, unigrams, bigrams, reference_length = counts
    if not reference_length:
        return math.nan
    if not matched2:
        return 0.0
    brevity_penalty = math.exp(min(1 - reference_length / unigrams, 0))
    return brevity_penalty * math.sqrt(matched1 / unigrams * matched2 / bigrams)


@cache
def _tokenizer() -> Callable[[str], str]:
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a  # slow to import

    return Tokenizer13a()
