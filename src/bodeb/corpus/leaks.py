"""Overlap between splits, ignoring case, spacing and punctuation.

A pair is a reply and the turn before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bodeb.corpus.store import OPENING, SCORED, Store

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Overlap:
    dialogues: int
    """Dialogues that the other split has whole."""
    rows: np.ndarray
    positions: np.ndarray
    """With `rows`, in corpus order: each scored reply whose pair the other split has."""


def _pairs(
    store: Store, members: np.ndarray, *, scored_only: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of (row, position, key) for the pairs of the member dialogues."""
    for rows, keys, kinds in store.turn_blocks():
        at = np.flatnonzero(members[rows] & (kinds == SCORED if scored_only else kinds != OPENING))
        openings = np.flatnonzero(kinds == OPENING)
        yield rows[at], at - openings[rows[at] - rows[0]], keys[at - 1] * _ODD_MULTIPLIER + keys[at]


def find_overlap(store: Store, held_out: np.ndarray, other: np.ndarray) -> Overlap:
    """Compare two masks over dialogues. Only the held-out pairs are in memory; the others stream past."""
    blocks = zip(*_pairs(store, held_out, scored_only=True), strict=True)
    rows, positions, keys = (np.concatenate(parts) for parts in blocks)
    distinct, which = np.unique(keys, return_inverse=True)
    seen = np.zeros(len(distinct), bool)
    if len(distinct):
        for _, _, others in _pairs(store, other, scored_only=False):
            others.sort()  # Sorted queries walk `distinct` in order, which the processor's cache favours.
            nearest = np.searchsorted(distinct, others).clip(max=len(distinct) - 1)
            seen[nearest[distinct[nearest] == others]] = True
    leaked = seen[which]
    whole = np.isin(store.index["key"][held_out & (store.index["replies"] > 0)], store.index["key"][other])
    return Overlap(int(whole.sum()), rows[leaked], positions[leaked])
