"""MATTR, MTLD and HD-D, on all the replies joined in order into one text."""

import math

import numpy as np

from bodeb.scoring.measurement import Measurement, Rows, ratio
from bodeb.scoring.sample import Sample

MATTR_WINDOW = 50
MTLD_THRESHOLD = 0.72
HDD_DRAWS = 42
_AUTHORS_SHORTEST_FACTOR = 10


def mattr(sample: Sample) -> Measurement:
    """The mean type-token ratio of every window (Covington and McFall 2010)."""
    text = sample.word_ids

    def on(rows: Rows) -> float:
        ids = text.joined(rows)
        windows = len(ids) - MATTR_WINDOW + 1
        if windows < 1:
            return math.nan
        # A word is a new type in each window that holds it and starts after its previous occurrence.
        position = np.arange(len(ids))
        first_window = np.maximum(_previous_occurrence(ids) + 1, position - MATTR_WINDOW + 1)
        last_window = np.minimum(position, windows - 1)
        return ratio(np.maximum(last_window - first_window + 1, 0).sum(), windows * MATTR_WINDOW)

    return Measurement(on, f"tok={sample.options.normalize},window={MATTR_WINDOW}")


def mtld(sample: Sample) -> Measurement:
    """The mean length of a run whose type-token ratio falls to the threshold (McCarthy and Jarvis 2010)."""
    text = sample.word_ids
    as_authors = sample.options.normalize == "authors"
    shortest = _AUTHORS_SHORTEST_FACTOR if as_authors else 1
    # The authors' library ends a factor below the threshold, not at it.
    threshold = math.nextafter(MTLD_THRESHOLD, 0) if as_authors else MTLD_THRESHOLD

    def factors(ids: list[int]) -> float:
        last_seen_in = [-1] * (max(ids) + 1)
        complete = types = length = 0
        for word in ids:
            length += 1
            if last_seen_in[word] != complete:
                last_seen_in[word] = complete
                types += 1
                if length != shortest:  # a new word only raises the ratio
                    continue
            if types / length <= threshold and length >= shortest:
                complete += 1
                types = length = 0
        return complete + ((1 - types / length) / (1 - MTLD_THRESHOLD) if length else 0)

    def on(rows: Rows) -> float:
        joined = text.joined(rows)
        if len(joined) < text.vocabulary // 20:  # a lone reply should not pay for the whole vocabulary
            joined = np.unique(joined, return_inverse=True)[1]
        ids = joined.tolist()
        if not ids:
            return math.nan
        return (ratio(len(ids), factors(ids)) + ratio(len(ids), factors(ids[::-1]))) / 2

    return Measurement(on, f"tok={sample.options.normalize},ttr={MTLD_THRESHOLD},shortest={shortest}")


def hdd(sample: Sample) -> Measurement:
    """The expected type-token ratio of words drawn without replacement (McCarthy and Jarvis 2007)."""
    text = sample.word_ids

    def on(rows: Rows) -> float:
        ids = text.joined(rows)
        if len(ids) < HDD_DRAWS:
            return math.nan
        frequency, types = np.unique(np.unique(ids, return_counts=True)[1], return_counts=True)
        # P(a word of frequency f is missed) = prod_k (1 - f / (N - k)) for k below the number of draws
        left = len(ids) - np.arange(HDD_DRAWS)
        missed = np.maximum(1 - frequency[:, None] / left, 0).prod(axis=1)
        return float(types @ (1 - missed)) / HDD_DRAWS

    return Measurement(on, f"tok={sample.options.normalize},draws={HDD_DRAWS}")


def _previous_occurrence(ids: Rows) -> Rows:
    """For each position, the last earlier one that holds the same word, or -1."""
    bits = len(ids).bit_length()
    by_word = np.sort((ids << bits) | np.arange(len(ids)))
    word, position = by_word >> bits, by_word & ((1 << bits) - 1)
    previous = np.full(len(ids), -1)
    previous[position[1:]] = np.where(word[1:] == word[:-1], position[:-1], -1)
    return previous
