"""Rows that each hold a turn or two -> conversations."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from dateutil import parser

from bodeb.corpus.limits import CONVERSATION_TURNS
from bodeb.corpus.reading import Draft, Place, Turn
from bodeb.corpus.spool import Spool
from bodeb.corpus.turns import as_moment


class TurnRow(NamedTuple):
    key: list[str]
    """What the rows of one conversation share."""
    split: str | None
    place: Place
    turns: list[Turn]
    system: str | None = None
    order: float | None = None
    time: str = ""
    id: str = ""
    parent: str = ""


def _draft(rows: list[TurnRow]) -> Draft:
    first = rows[0]
    system = next((row.system for row in rows if row.system), None)
    turns = [turn for row in rows for turn in row.turns]
    return Draft(turns, first.place, "/".join(filter(None, first.key)), system, first.split)


class Runs:
    """Neighbouring rows with one key are a conversation, until their turn numbers start again."""

    def __init__(self) -> None:
        self.rows: list[TurnRow] = []

    def add(self, row: TurnRow) -> Iterator[Draft]:
        if self.rows:
            last = self.rows[-1]
            restarts = row.order is not None and last.order is not None and row.order < last.order
            if restarts or row[:2] != last[:2] or len(self.rows) >= CONVERSATION_TURNS:
                yield from self.finish()
        self.rows.append(row)

    def finish(self) -> Iterator[Draft]:
        rows, self.rows = self.rows, []
        if rows:
            yield _draft(
                rows[::-1] if rows[0].order is None and _newest_first([row.time for row in rows]) else rows
            )


def _newest_first(times: list[str]) -> bool:
    """Whether the times never rise, unless they rise with day and month the other way round."""
    times, directions = times[:: 1 + len(times) // 100], set()
    for day_first in (False, True) if all(times) and 2 * len(set(times)) > len(times) else ():
        with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
            moments = [
                as_moment(time) or parser.parse(time, dayfirst=day_first).timestamp() for time in times
            ]
            directions.add(
                frozenset(after > before for before, after in pairwise(moments) if after != before)
            )
    return frozenset([False]) in directions and frozenset([True]) not in directions


class Groups:
    """Rows with one id, or else in one tree of replies, are a conversation wherever they are."""

    def __init__(self, by_tree: bool) -> None:
        self.by_tree, self.spool = by_tree, Spool()
        self.parents: dict[str, str] = {}

    def add(self, row: TurnRow) -> Iterator[Draft]:
        if self.by_tree and row.parent:
            self.parents[ascii(row.id)] = ascii(row.parent)
        self.spool.add(ascii(row.id if self.by_tree else row[:2]), row)
        return iter(())

    def _root(self, key: str) -> str:
        path: dict[str, None] = {}
        while key in self.parents and key not in path:
            path[key], key = None, self.parents[key]
        self.parents.update(dict.fromkeys(path, key))
        return key

    def finish(self) -> Iterator[Draft]:
        for rows in map(list, self.spool.groups(self._root if self.by_tree else str)):
            yield from _threads(rows) if any(row.parent for row in rows) else _in_order(rows)


def _in_order(rows: list[TurnRow]) -> Iterator[Draft]:
    """Sorted by turn number, or else by time. A number that comes again means that the id was reused."""
    if any(row.order is None for row in rows):
        timed = all(row.time and as_moment(row.time) is not None for row in rows)
        yield _draft(sorted(rows, key=lambda row: as_moment(row.time) or 0) if timed else rows)
        return
    conversations: list[list[TurnRow]] = [[]]
    seen: set[float | None] = set()
    for row in rows:
        if row.order in seen and row.order != conversations[-1][-1].order:
            conversations.append([])
            seen.clear()
        seen.add(row.order)
        conversations[-1].append(row)
    for conversation in conversations:
        yield _draft(sorted(conversation, key=lambda row: row.order or 0))


def _threads(rows: Iterable[TurnRow]) -> Iterator[Draft]:
    """Each path from the root of a reply tree to a leaf. A shared turn is scored in the first path only."""
    by_id = {row.id: row for row in rows}
    answered = {row.parent for row in by_id.values()}
    used: set[str] = set()
    for leaf in [name for name in by_id if name not in answered] or [next(iter(by_id))]:
        path: dict[str, TurnRow] = {}
        while leaf in by_id and leaf not in path:
            row = by_id[leaf]
            path[leaf] = row._replace(turns=[turn._replace(scored=leaf not in used) for turn in row.turns])
            leaf = row.parent
        used.update(path)
        yield _draft(list(reversed(path.values())))
