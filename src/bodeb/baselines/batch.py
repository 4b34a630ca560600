"""Dialogues as the baselines read them: turns, and the places where a reply is wanted."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, pairwise

import torch
from torch import Tensor

from bodeb.baselines.ragged import Texts


@dataclass(frozen=True)
class History:
    turns: list[list[int]]
    """Each with its end token, unless the window cut it."""
    cuts: list[int]
    """For each, a reply follows `turns[:cut]`. In training that reply is `turns[cut]`."""

    @staticmethod
    def of(ids: list[int], end: int, reply_starts: Iterable[int]) -> "History":
        starts = list(reply_starts)
        bounds = sorted({0, len(ids), *starts, *(i for i, token in enumerate(ids, 1) if token == end)})
        return History([ids[a:b] for a, b in pairwise(bounds)], [bounds.index(start) for start in starts])

    @staticmethod
    def of_prompt(prompt: list[int], end: int) -> "History":
        return History.of(prompt, end, [len(prompt)])


def contexts(histories: list[History]) -> list[list[list[int]]]:
    """For each reply, the turns before it."""
    return [history.turns[:cut] for history in histories for cut in history.cuts]


def joined(turns: list[list[int]]) -> list[int]:
    return list(chain.from_iterable(turns))


def replies(histories: list[History]) -> list[list[int]]:
    return [history.turns[cut] for history in histories for cut in history.cuts]


class Batch:
    """One pass of an update. Its averages are over the whole `update`, so that those of the passes add up."""

    def __init__(
        self, histories: list[History], device: torch.device, update: list[History] | None = None
    ) -> None:
        self.histories, self.replies = histories, Texts(replies(histories), device)
        self._update = replies(update or histories)

    def per_token(self, values: Tensor) -> Tensor:
        return values.sum() / sum(map(len, self._update))

    def per_reply(self, values: Tensor) -> Tensor:
        return values.sum() / len(self._update)
