"""Fleiss, "Measuring Nominal Scale Agreement among Many Raters" (1971)."""

import numpy as np
from numpy.typing import NDArray


def fleiss_kappa(counts: NDArray[np.int64]) -> float | None:
    """`counts[i, j]` raters put item i in category j. None where kappa is undefined.

        kappa = (P - Pe) / (1 - Pe),   P = mean_i sum_j n_ij (n_ij - 1) / (n_i (n_i - 1)),   Pe = sum_j p_j^2

    Fleiss has the same n_i for every item. Here each has its own, so that a rater who is half way through
    still counts; p_j is the mean over items of n_ij / n_i. An item with one rating shows no agreement, and is
    left out.
    """
    counts = counts[counts.sum(1) >= 2]
    if np.count_nonzero(counts.sum(0)) < 2:
        return None
    raters = counts.sum(1)
    observed = np.mean((counts * (counts - 1)).sum(1) / (raters * (raters - 1)))
    by_chance = np.sum(np.mean(counts / raters[:, None], axis=0) ** 2)
    return float((observed - by_chance) / (1 - by_chance))
