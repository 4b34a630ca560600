"""The ways a reply goes wrong that need no model to see, each as a share of the replies."""

import math
from collections.abc import Sequence

import numpy as np

from bodeb.scoring.measurement import Measurement, Rows, average, ratio
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import WordIds, ngram_f1, ngrams, words

LOOP_SHARE = 0.25
ECHO_F1 = 0.8

_GREETINGS = frozenset(
    {"hi", "hello", "hey", "good", "morning", "afternoon", "evening", "night", "bye", "goodbye"}
)
_IN_RETURN = frozenset({"too", "also", "either"})


def repetition(tokens: Sequence[str]) -> float:
    """The share of a reply's bigrams that it has already used. One repeat alone is ordinary speech."""
    bigrams = ngrams(tokens, 2)
    repeats = len(bigrams) - len(set(bigrams))
    return repeats / len(bigrams) if repeats > 1 else 0.0


def likeness_to_context(tokens: Sequence[str], context: Sequence[str]) -> float:
    """Bigram F1 with the closest turn; 1 for the same words, or five or more lifted straight from a turn.

    A greeting returned, "nice to meet you too", and a second "yes" are what people say, and score 0.
    """
    if _GREETINGS.issuperset(tokens):
        return 0.0
    likeness = 0.0
    for turn in map(words, context if len(tokens) > 3 else context[-1:]):
        if turn == tokens or (len(tokens) > 4 and f" {' '.join(tokens)} " in f" {' '.join(turn)} "):
            return 1.0
        if _IN_RETURN.isdisjoint(set(tokens).difference(turn)):
            likeness = max(likeness, ngram_f1(tokens, turn, 2))
    return likeness


def loops(sample: Sample) -> Measurement:
    def is_loop(tokens: list[str]) -> bool:
        return repetition(tokens) >= LOOP_SHARE or any(a == b == c for a, b, c in ngrams(tokens, 3))

    return average([is_loop(tokens) for tokens in sample.words], f"share={LOOP_SHARE}")


def echoes(sample: Sample) -> Measurement:
    flags = [
        likeness_to_context(tokens, reply.context) >= ECHO_F1 if reply.context else math.nan
        for tokens, reply in zip(sample.words, sample.replies, strict=True)
    ]
    return average(flags, f"f1={ECHO_F1}")


def empty(sample: Sample) -> Measurement:
    return average([not tokens for tokens in sample.words], "tok=words")


def cut_off(sample: Sample) -> Measurement:
    reasons = [reply.finish_reason for reply in sample.replies]
    flags = [math.nan if reason is None else reason.lower() in ("length", "max_tokens") for reason in reasons]
    return average(flags, "by=finish_reason")


def most_common(sample: Sample) -> Measurement:
    whole_replies = WordIds([" ".join(tokens)] for tokens in sample.words)
    ids = whole_replies.joined(np.arange(len(sample.replies)))

    def on(rows: Rows) -> float:
        return ratio(np.bincount(ids[rows]).max(initial=0), len(rows))

    return Measurement(on, "tok=words", each=(ids == np.bincount(ids).argmax()).astype(float))


def length(sample: Sample) -> Measurement:
    return average([len(tokens) for tokens in sample.words], "tok=words")
