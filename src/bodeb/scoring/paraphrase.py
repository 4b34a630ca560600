"""Whether one text says what another does, by a sentence encoder, an NLI classifier and the words they share.

The encoder alone takes "a cat" for "a dog", and the classifier alone is lost without a sentence. Both are fixed, since
the thresholds hold for no others. `benchmarks/meaning_agreement.py` chooses those and measures agreement with people.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bodeb.scoring.content import content_lemmas
from bodeb.scoring.measurement import Values
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.words import words

ENCODER = "sentence-transformers/all-mpnet-base-v2"
CLASSIFIER = "cross-encoder/nli-MiniLM2-L6-H768"
_MAX_TOKENS = 128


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


def closeness(pairs: Sequence[TextPair], options: ScoreOptions) -> Closeness:
    from scipy.special import softmax

    from bodeb.scoring.networks import Encoder, PairClassifier

    encoder, classifier = Encoder(ENCODER, options), PairClassifier(CLASSIFIER, options, _MAX_TOKENS)
    # A text with no word, such as an emoji, is unknown to both networks: it is like itself and nothing else.
    spelled = {text: words(text) or text for pair in pairs for text in pair[:2]}
    likeness = np.array([spelled[said] == spelled[other] for said, other, _ in pairs], dtype=float)
    distance = 1 - likeness
    rows = [at for at, pair in enumerate(pairs) if distance[at] and all(map(words, pair[:2]))]
    if rows:
        vectors = encoder.embed([text for at in rows for text in pairs[at][:2]])
        cosine = (vectors[::2] * vectors[1::2]).sum(axis=1).clip(0, 1)
        chances = softmax(classifier.logits([pairs[at][:2] for at in rows]), axis=1)
        entailed, contradicted = (chances[:, classifier.column(label)] for label in ("entail", "contradict"))
        shared, clash = np.array([_by_words(pairs[at]) for at in rows]).T
        distance[rows] = 1 - (cosine + entailed) / 2
        likeness[rows] = np.where((contradicted > 0.5) | (clash > 0), 0, (cosine + entailed + shared) / 3)
    return Closeness(distance, likeness, f"models={encoder.identity}+{classifier.identity}")


def _by_words(pair: TextPair) -> tuple[float, bool]:
    """The share of `other`'s content that `said` has too, and whether they give different numbers."""
    asked = set(content_lemmas([pair.question]))
    said, other = (lemmas - asked or lemmas for lemmas in (set(content_lemmas([text])) for text in pair[:2]))
    numbers = [set(filter(str.isdigit, each)) for each in (said, other)]
    return len(said & other) / max(len(other), 1), all(numbers) and set.isdisjoint(*numbers)
