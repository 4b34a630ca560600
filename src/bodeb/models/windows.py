"""Fitting a rendered conversation into a model's window. The opening stays; the oldest turns go first."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bodeb.models.rendering import Rendered

# A chat drops its old turns a quarter of the window at a time, in whole multiples of this. Less is quickly read again.
_LEAST_STEP = 128


def _history_start(rendered: Rendered, first: int, room: int) -> int:
    """The earliest turn that leaves half of `room` for the scored tokens from `first` on.

    Failing that the last message, where it is to be kept and fits; or else a place within the last turn.
    """
    half, earlier = max(1, room // 2), [start for start in rendered.starts if start < first]
    if rendered.keeps_messages and earlier and first - earlier[-1] < room:
        half = max(half, first - earlier[-1])
    return next((start for start in earlier if start >= first - half), max(first - half, rendered.starts[0]))


def without_unfit_replies(rendered: Rendered, limit: int) -> tuple[Rendered, int]:
    """With no reply scored whose opening and last message leave it no room; and how many those are."""
    if not rendered.keeps_messages or len(rendered.ids) <= limit:
        return rendered, 0
    scored, skipped, message = rendered.scored.copy(), 0, rendered.starts[0]
    for start, end in pairwise([*rendered.starts, len(scored)]):
        # Under a chat template, a message and its reply lie between the same two starts. Otherwise each has one.
        if scored[start:end].any():
            reply = start + int(scored[start:end].argmax())
            needed = max(1, reply - (start if reply > start else message))
            if rendered.starts[0] + needed >= limit:
                scored[start:end], skipped = False, skipped + 1
        message = start
    return replace(rendered, scored=scored), skipped


def least_tokens(rendered: Rendered) -> int:
    """Of the opening and the last turn, which are never cut."""
    return rendered.starts[0] + len(rendered.ids) - rendered.starts[-1]


def fit_prompt(rendered: Rendered, limit: int, *, in_chat: bool = False) -> tuple[list[int], int]:
    """The ids, and how many of `rendered.starts` were passed over. `limit` must hold `least_tokens`.

    A chat's history starts at the same turn for as long as it can, so that its cached blocks go on matching.
    """
    over, first = len(rendered.ids) - limit, rendered.starts[0]
    if over <= 0:
        return rendered.ids.tolist(), 0
    start = next(each for each in rendered.starts if each >= first + over)
    if in_chat and (step := min(limit // 4, (limit - first) // 2) // _LEAST_STEP * _LEAST_STEP):
        start = next((each for each in rendered.starts if each >= first + -(-over // step) * step), start)
    return [*rendered.ids[:first].tolist(), *rendered.ids[start:].tolist()], rendered.starts.index(start)


def windows(rendered: Rendered, limit: int) -> Iterator[tuple[NDArray[np.int64], NDArray[np.bool_]]]:
    """(ids, scored) of at most `limit` tokens, which between them score every scored token exactly once.

    Each has the whole opening and some history, and ends on a scored token. Call `without_unfit_replies` first.
    """
    targets = np.flatnonzero(rendered.scored[1:]) + 1
    if len(targets) and targets[-1] < limit:
        yield rendered.ids[: targets[-1] + 1], rendered.scored[: targets[-1] + 1]
        return
    opening = rendered.ids[: rendered.starts[0]]
    room = limit - len(opening)
    while len(targets):
        first = int(targets[0])
        start = _history_start(rendered, first, room)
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
