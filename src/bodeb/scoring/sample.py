"""The replies being scored, with the intermediate results that several metrics share."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from bodeb.scoring.measurement import Measurement, average
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply
from bodeb.scoring.words import WordIds, split_words, words

T = TypeVar("T")


def draw_groups(replies: Sequence[Reply]) -> list[list[int]]:
    """Positions of the replies to each context. The same turns in two dialogues are two contexts."""
    groups: defaultdict[object, list[int]] = defaultdict(list)
    for row, reply in enumerate(replies):
        key = (reply.context, reply.references, reply.dialogue_id, reply.system) if reply.context else row
        groups[key].append(row)
    return list(groups.values())


class Sample:
    def __init__(
        self, replies: Sequence[Reply], options: ScoreOptions, groups: list[list[int]] | None = None
    ) -> None:
        """`groups` says which replies are draws for one context, when several systems are pooled."""
        self.replies = replies
        self.options = options
        self._groups = groups
        self._results: dict[object, Any] = {}

    @cached_property
    def groups(self) -> list[list[int]]:
        return draw_groups(self.replies) if self._groups is None else self._groups

    @cached_property
    def words(self) -> list[list[str]]:
        return [words(reply.response) for reply in self.replies]

    @cached_property
    def word_ids(self) -> WordIds:
        """The words as the `normalize` option has them."""
        if self.options.normalize == "words":
            return WordIds(self.words)
        return WordIds(split_words(reply.response, self.options.normalize) for reply in self.replies)

    def has_draws(self) -> bool:
        """Whether most contexts have several replies, and not just those that a corpus happens to repeat."""
        return 2 * sum(len(group) > 1 for group in self.groups) > len(self.groups)

    def by_context(self, score: Callable[[list[int]], float], settings: str, fewest: int = 2) -> Measurement:
        """Each context's score, given to all its replies. Contexts count equally, if they have enough replies."""
        values, weights = np.full(len(self.replies), np.nan), np.ones(len(self.replies))
        for rows in self.groups:
            if len(rows) >= fewest:
                values[rows], weights[rows] = score(rows), 1 / len(rows)
        return average(values, settings, weights)

    def once(self, compute: Callable[["Sample"], T]) -> T:
        """`compute(self)`, remembered for the next metric that asks."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return self._results[compute]
