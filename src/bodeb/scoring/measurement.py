"""A metric after its slow work is done: any subset of the replies can now be scored cheaply.

Keeping per-reply statistics apart from their aggregation is what makes permutation tests and intervals
affordable. Inside this package an undefined value is NaN; it becomes None on the way out.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
Values = NDArray[np.float64]


@dataclass(frozen=True)
class Measurement:
    on: Callable[[Rows], float]
    """The score of the replies at these positions, taken in this order as one corpus."""
    settings: str
    """What the signature says of it."""
    each: Values | None = None
    """One value a reply, where scoring each alone would be slow or would mean something else."""
    is_average: bool = False
    """Whether the score is a mean over replies, and so does not drift with their number."""

    def per_reply(self, count: int) -> Values:
        if self.each is not None:
            return self.each
        return np.array([self.on(row) for row in np.arange(count)[:, None]])


def average(values: Sequence[float] | Values, settings: str, weights: Values | None = None) -> Measurement:
    """The mean of the values that are defined."""
    each = np.asarray(values, dtype=np.float64)
    weight = np.where(np.isnan(each), 0.0, 1.0 if weights is None else weights)
    weighted = np.nan_to_num(each) * weight
    return Measurement(lambda rows: ratio(weighted[rows].sum(), weight[rows].sum()), settings, each, True)


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


def defined(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
