"""Whether a system's `confidence` says which of its replies are right, as `accuracy` marks them."""

import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from bodeb.scoring.measurement import Measurement, Rows, Values, average
from bodeb.scoring.metrics.answers import accuracy
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import spaced
from bodeb.support.errors import BodebError

BINS = 10
_WORDS_OF_AN_ANSWER = 6


def area_under_roc(confidence: Values, right: Values) -> float:
    """The chance that a right reply has more confidence than a wrong one, with a tie as a half."""
    of_right, of_wrong = confidence[right == 1], np.sort(confidence[right == 0])
    below = sum(np.searchsorted(of_wrong, of_right, side).sum() for side in ("left", "right"))
    return below / (2 * pairs) if (pairs := len(of_right) * len(of_wrong)) else math.nan


def reliability(confidence: Values, right: Values) -> list[tuple[int, float, float]]:
    """The size, mean confidence and accuracy of equal-count bins. Ties share their accuracy, so order is no matter."""
    levels, level_of, sizes = np.unique(confidence, return_inverse=True, return_counts=True)
    pairs = np.repeat(np.stack([levels, np.bincount(level_of, right) / sizes], 1), sizes, 0)
    bins = [each for each in np.array_split(pairs, BINS) if len(each)]
    return [(len(each), float(each[:, 0].mean()), float(each[:, 1].mean())) for each in bins]


def calibration_error(confidence: Values, right: Values) -> float:
    if not len(right):
        return math.nan
    return sum(size * abs(said - found) for size, said, found in reliability(confidence, right)) / len(right)


def _stated(reply: Reply, number: int) -> float:
    """A fallback has none, as its figure is that of the reply that it replaced."""
    given = reply.extra.get("confidence")
    if given is None or not str(given).strip() or str(reply.extra.get("abstained")).lower() == "true":
        return math.nan
    try:
        value = float(given)
    except (TypeError, ValueError):
        value = math.inf
    if value < 0 or value > 1:
        raise BodebError(
            f"reply {number}: the confidence is {str(given)[:40]!r}. Write it as a number from 0 to 1, such as "
            "0.85, or choose --metrics without auroc, ece and brier."
        )
    return value


def _both(sample: Sample) -> tuple[Values, Values]:
    stated = np.array([_stated(reply, number) for number, reply in enumerate(sample.replies, 1)])
    return stated, accuracy(sample).per_reply(len(stated))


def _over_all(sample: Sample, score: Callable[[Values, Values], float], settings: str) -> Measurement:
    stated, right = sample.once(_both)
    known = ~np.isnan(stated + right)

    def on(rows: Rows) -> float:
        return score(stated[rows[known[rows]]], right[rows[known[rows]]])

    return Measurement(on, settings, np.full(len(stated), np.nan))


def auroc(sample: Sample) -> Measurement:
    return _over_all(sample, area_under_roc, "right=accuracy")


def ece(sample: Sample) -> Measurement:
    return _over_all(sample, calibration_error, f"right=accuracy,bins={BINS}-equal-count")


def brier(sample: Sample) -> Measurement:
    stated, right = sample.once(_both)
    return average((stated - right) ** 2, "right=accuracy")


def can_be_judged(replies: Sequence[Reply]) -> bool:
    """Whether replies state a confidence, and their references are answers and not whole turns of a chat."""
    stating = [reply for reply in replies if reply.references and "confidence" in reply.extra]
    lengths = [min(len(spaced(each).split()) for each in reply.references) for reply in stating]
    return bool(stating) and statistics.median(lengths) <= _WORDS_OF_AN_ANSWER
