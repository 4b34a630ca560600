"""Whether one text says what another does, by a sentence encoder, an NLI classifier and the words they share.

The encoder alone takes "a cat" for "a dog", and the classifier alone is lost without a sentence. Both are fixed, since
the thresholds hold for no others. `benchmarks/meaning_agreement.py` chooses those and measures agreement with people.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from bodeb.scoring.content import content_lemmas
from bodeb.scoring.measurement import Rows, Values
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.words import words

ENCODER = "sentence-transformers/all-mpnet-base-v2"
CLASSIFIER = "cross-encoder/nli-MiniLM2-L6-H768"
_MAX_TOKENS = 128
MOST_READ = 1000
"""All the pairs among 45 replies. 200 replies have 19,900, which would take minutes for each context."""
_NEIGHBOURS = 7


class TextPair(NamedTuple):
    said: str
    other: str
    question: str = ""
    """Its words are no part of what the two texts share."""


@dataclass(frozen=True)
class Closeness:
    """One value a pair. Both run from 0 to 1."""

    distance: Values
    likeness: Values
    """How surely `other` is an answer that `said` has given."""
    models: str


def closeness(pairs: Sequence[TextPair], options: ScoreOptions, spans: Iterable[slice] = ()) -> Closeness:
    """Within each of `spans`, the classifier reads at most `MOST_READ` different pairs, and the rest are estimated."""
    from scipy.special import softmax

    from bodeb.scoring.networks import Encoder, PairClassifier

    encoder, classifier = Encoder(ENCODER, options), PairClassifier(CLASSIFIER, options, _MAX_TOKENS)
    spelled = {text: words(text) for text in {text for pair in pairs for text in pair[:2]}}
    # A text with no word, such as an emoji, is unknown to both networks: it is like itself and nothing else.
    likeness = np.array(
        [(spelled[one] or one) == (spelled[other] or other) for one, other, _ in pairs], float
    )
    distance, models = 1 - likeness, f"models={encoder.identity}+{classifier.identity}"
    is_open = distance.astype(bool) & np.array([all(map(spelled.get, pair[:2])) for pair in pairs], bool)
    texts = sorted({text for pair in compress(pairs, is_open) for text in pair[:2]})
    vectors, content = dict(zip(texts, encoder.embed(texts), strict=True)), cache(_content)
    positions, is_estimated = np.arange(len(pairs)), False
    long = [positions[span][is_open[span]] for span in spans if is_open[span].sum() > MOST_READ]
    rest = np.setdiff1d(positions[is_open], np.concatenate([positions[:0], *long]))
    for rows in filter(len, [rest, *long]):
        numbers: dict[TextPair, int] = {}
        which = [numbers.setdefault(pairs[at], len(numbers)) for at in rows]
        cosine = np.array([vectors[said] @ vectors[other] for said, other, _ in numbers]).clip(0, 1)
        by_words = (_by_words(content(said, asked), content(other, asked)) for said, other, asked in numbers)
        shared, clash = np.array([*by_words]).T
        read = np.arange(len(numbers)) if rows is rest else _worth_reading(cosine + shared)
        different = [*numbers]
        chances = softmax(classifier.logits([different[at][:2] for at in read]), axis=1)
        if len(read) < len(numbers):
            chances, is_estimated = _filled_in(chances, read, cosine + shared), True
        entailed, contradicted = (chances[:, classifier.column(label)] for label in ("entail", "contradict"))
        distance[rows] = (1 - (cosine + entailed) / 2)[which]
        likeness[rows] = np.where((contradicted > 0.5) | (clash > 0), 0, (cosine + entailed + shared) / 3)[
            which
        ]
    return Closeness(distance, likeness, models + f",read={MOST_READ}" * is_estimated)


def _worth_reading(nearness: Values) -> Rows:
    """The nearest pairs, which decide what is one answer, and an even sample of the others; farthest first."""
    if len(nearness) <= MOST_READ:
        return np.arange(len(nearness))
    order = np.argsort(nearness, kind="stable")
    others, nearest = np.split(order, [len(order) - MOST_READ // 2])
    return np.concatenate([others[np.linspace(0, len(others) - 1, MOST_READ // 2).astype(int)], nearest])


def _filled_in(chances: Values, read: Rows, nearness: Values) -> Values:
    """A pair that was not read gets the mean verdict on the read pairs that are about as near."""
    known, totals = nearness[read], np.vstack([0 * chances[0], chances.cumsum(axis=0)])
    start = (np.searchsorted(known, nearness, "left") - _NEIGHBOURS).clip(min=0)
    end = (np.searchsorted(known, nearness, "right") + _NEIGHBOURS).clip(max=len(known))
    filled = (totals[end] - totals[start]) / (end - start)[:, None]
    filled[read] = chances
    return filled


def _content(text: str, question: str) -> set[str]:
    lemmas = set(content_lemmas([text]))
    return lemmas - set(content_lemmas([question])) or lemmas


def _by_words(said: set[str], other: set[str]) -> tuple[float, bool]:
    """The share of `other`'s content that `said` has too, and whether they give different numbers."""
    numbers = [set(filter(str.isdigit, each)) for each in (said, other)]
    return len(said & other) / max(len(other), 1), all(numbers) and set.isdisjoint(*numbers)
