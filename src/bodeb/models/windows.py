"""Fitting a rendered conversation into a model's window. The opening stays; the oldest turns go first."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bodeb.models.rendering import Rendered


def _opening(rendered: Rendered, limit: int) -> NDArray[np.int64]:
    """The ids before the first turn. Past half the window the middle goes, since markup closes it."""
    opening, room = rendered.ids[: rendered.starts[0]], limit // 2
    if len(opening) <= room:
        return opening
    closing = min(16, room // 2)
    return np.concatenate([opening[: room - closing], opening[len(opening) - closing :]])


def _history_start(rendered: Rendered, end: int, room: int) -> int:
    """The earliest turn from which ids up to `end` fit in `room`, or else a place within the last turn."""
    return next(
        (start for start in rendered.starts if end - room <= start < end), max(end - room, rendered.starts[0])
    )


def fit_prompt(rendered: Rendered, limit: int) -> list[int]:
    if len(rendered.ids) <= limit:
        return rendered.ids.tolist()
    opening = _opening(rendered, limit)
    start = _history_start(rendered, len(rendered.ids), limit - len(opening))
    return [*opening.tolist(), *rendered.ids[start:].tolist()]


def windows(rendered: Rendered, limit: int) -> Iterator[tuple[NDArray[np.int64], NDArray[np.bool_]]]:
    """(ids, scored) of at most `limit` tokens, which between them score every scored token exactly once.

    Each ends on a scored token. Each after the first repeats up to half a window of history, unscored.
    """
    targets = np.flatnonzero(rendered.scored[1:]) + 1
    if len(targets) and targets[-1] < limit:
        yield rendered.ids[: targets[-1] + 1], rendered.scored[: targets[-1] + 1]
        return
    opening = _opening(rendered, limit)
    room = limit - len(opening)
    while len(targets):
        first = int(targets[0])
        start = _history_start(rendered, first, max(1, room // 2))
        taken = targets[targets < start + room]
        # A reply that the window would cut waits for the next one, unless it is the first here.
        breaks = [i for i in rendered.starts if first < i <= taken[-1]]
        if breaks and len(taken) < len(targets) and targets[len(taken)] == taken[-1] + 1:
            taken = taken[taken < breaks[-1]]
        ids = np.concatenate([opening, rendered.ids[start : taken[-1] + 1]])
        scored = np.zeros(len(ids), np.bool_)
        scored[taken - start + len(opening)] = True
        yield ids, scored
        targets = targets[len(taken) :]
