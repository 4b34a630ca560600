"""Intervals and paired tests that hold for corpus-level scores as well as for averages.

The unit of resampling is the dialogue, since the replies within one are not independent. Nothing here draws
with replacement: a reply drawn twice repeats its own words, which drags every diversity score down.

`rows`, `first` and `second` are positions in a `Measurement`; `dialogue` numbers their dialogues from 0.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

from bodeb.scoring.measurement import Measurement, Rows

HALF_SAMPLES = 200
T_TEST_BLOCKS = 10
_ENOUGH_EXCEEDANCES = 100


def margin(measurement: Measurement, rows: Rows, dialogue: Rows, seed: int, level: float = 0.95) -> float:
    """Half the width of a confidence interval, from the spread of the score over random halves.

    This is the delete-d jackknife: for m of n dialogues, Var(all) = Var(subsample) * m / (n - m).
    """
    count = int(dialogue.max()) + 1
    half = count // 2
    if half < 2:
        return math.nan
    random = np.random.default_rng(seed)
    scores = np.array(
        [measurement.on(rows[(random.permutation(count) < half)[dialogue]]) for _ in range(HALF_SAMPLES)]
    )
    scores = scores[~np.isnan(scores)]
    if len(scores) < HALF_SAMPLES * 0.9:
        return math.nan
    error = scores.std(ddof=1) * math.sqrt(half / (count - half))
    return float(stdtrit(count - 1, (1 + level) / 2) * error)


def permutation_test(
    measurement: Measurement, first: Rows, second: Rows, dialogue: Rows, seed: int, resamples: int
) -> float:
    """Two-sided p: swap the systems' replies in a random half of the dialogues, and score both again.

    It stops early once the difference is plainly ordinary, which keeps p valid (Besag and Clifford 1991).
    """
    observed = abs(measurement.on(first) - measurement.on(second))
    if math.isnan(observed):
        return math.nan
    random = np.random.default_rng(seed)
    count = int(dialogue.max()) + 1
    exceedances = 0
    for done in range(1, resamples + 1):
        swap = (random.random(count) < 0.5)[dialogue]
        gap = measurement.on(np.where(swap, second, first)) - measurement.on(np.where(swap, first, second))
        # A tie within rounding, or an undefined score, counts against significance.
        exceedances += not abs(gap) < observed - 1e-12
        if exceedances == _ENOUGH_EXCEEDANCES:
            return exceedances / done
    return (exceedances + 1) / (resamples + 1)


def t_test(measurement: Measurement, first: Rows, second: Rows, dialogue: Rows, seed: int) -> float:
    """Two-sided p of a paired t-test.

    An average is paired dialogue by dialogue. A corpus-level score has no value for one dialogue, so it is
    paired over ten random blocks of dialogues, each scored as a small corpus.
    """
    block = dialogue
    if not measurement.is_average:
        block = (np.random.default_rng(seed).permutation(dialogue.max() + 1) % T_TEST_BLOCKS)[dialogue]
    members = np.split(np.argsort(block, kind="stable"), np.cumsum(np.bincount(block))[:-1])
    gaps = np.array([measurement.on(first[each]) - measurement.on(second[each]) for each in members])
    gaps = gaps[~np.isnan(gaps)]
    if len(gaps) < 2:
        return math.nan
    error = gaps.std(ddof=1) / math.sqrt(len(gaps))
    if error == 0:
        return 0.0 if gaps.any() else 1.0
    return float(2 * stdtr(len(gaps) - 1, -abs(gaps.mean()) / error))


def holm(p_values: Sequence[float], family: int | None = None) -> list[float]:
    """Holm's (1979) adjusted p-values. A `family` larger than the list counts tests that were not run."""
    order = np.argsort(p_values)
    remaining = (family or len(order)) - np.arange(len(order))
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(remaining * np.asarray(p_values, dtype=float)[order])
    return np.minimum(adjusted, 1).tolist()
