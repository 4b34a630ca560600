"""Fitting a rendered conversation into a model's window. The opening stays; the oldest turns go first."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from bodeb.models.rendering import Rendered
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

# A chat drops its old turns a quarter of the window at a time, in whole multiples of this. Less is quickly read again.
_LEAST_STEP = 128


def _too_long(tokens: int, room: int) -> str:
    return (
        f"the system prompt has {tokens:,} tokens, and the window leaves it {room:,}. "
        "Shorten it, or raise --context-limit."
    )


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def _opening(rendered: Rendered, room: int) -> NDArray[np.int64]:
    """The ids before the first turn. Past `room` the middle goes, since markup closes it."""
    opening = rendered.ids[: rendered.starts[0]]
    if len(opening) <= room:
        return opening
    _warn_once(f"{_too_long(len(opening), room)} The part before its last few words is cut.")
    closing = min(16, room // 2)
    return np.concatenate([opening[: room - closing], opening[len(opening) - closing :]])


def _history_start(rendered: Rendered, end: int, room: int) -> int:
    """The earliest turn from which ids up to `end` fit in `room`, or else a place within the last turn."""
    return next(
        (start for start in rendered.starts if end - room <= start < end), max(end - room, rendered.starts[0])
    )


def fit_prompt(rendered: Rendered, limit: int, *, in_chat: bool = False) -> list[int]:
    """The system prompt may take all but what the last turn needs, up to a quarter of `limit`.

    A chat's history starts at the same turn for as long as it can, so that its cached blocks go on matching.
    """
    length, first = len(rendered.ids), rendered.starts[0]
    if length <= limit:
        return rendered.ids.tolist()
    most = limit - min(length - rendered.starts[-1], max(limit // 4, 1))
    if in_chat and first > most:
        raise BodebError(_too_long(first, most))
    opening = _opening(rendered, most)
    room = limit - len(opening)
    start = _history_start(rendered, length, room)
    if in_chat and (step := min(limit // 4, room // 2) // _LEAST_STEP * _LEAST_STEP):
        dropped = -(-(length - limit) // step) * step
        start = next((each for each in rendered.starts if each >= first + dropped), start)
    return [*opening.tolist(), *rendered.ids[start:].tolist()]


def windows(rendered: Rendered, limit: int) -> Iterator[tuple[NDArray[np.int64], NDArray[np.bool_]]]:
    """(ids, scored) of at most `limit` tokens, which between them score every scored token exactly once.

    Each ends on a scored token. Each after the first repeats up to half a window of history, unscored.
    """
    targets = np.flatnonzero(rendered.scored[1:]) + 1
    if len(targets) and targets[-1] < limit:
        yield rendered.ids[: targets[-1] + 1], rendered.scored[: targets[-1] + 1]
        return
    opening = _opening(rendered, limit // 2)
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
