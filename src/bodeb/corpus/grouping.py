"""Rows that each hold a turn or two -> conversations."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from bodeb.corpus.limits import CONVERSATION_TURNS
from bodeb.corpus.reading import Draft, Place, Turn
from bodeb.support.errors import BodebError


class Row(NamedTuple):
    key: list[str]
    """What the rows of one conversation share."""
    split: str | None
    place: Place
    turns: list[Turn]
    system: str | None = None
    order: float | None = None
    time: float | None = None
    id: str = ""
    parent: str = ""


def _draft(rows: list[Row]) -> Draft:
    first = rows[0]
    system = next((row.system for row in rows if row.system), None)
    turns = [turn for row in rows for turn in row.turns]
    return Draft(turns, first.place, "/".join(filter(None, first.key)), system, first.split)


class Runs:
    """Neighbouring rows with one key are a conversation, until their turn numbers start again."""

    def __init__(self) -> None:
        self.rows: list[Row] = []

    def add(self, row: Row) -> Iterator[Draft]:
        if self.rows:
            last = self.rows[-1]
            restarts = row.order is not None and last.order is not None and row.order < last.order
            if restarts or row[:2] != last[:2] or len(self.rows) >= CONVERSATION_TURNS:
                yield from self.finish()
        self.rows.append(row)

    def finish(self) -> Iterator[Draft]:
        rows, self.rows = self.rows, []
        if rows:
            yield _draft(rows)


class Groups:
    """Rows with one id are a conversation wherever they are, as in a log sorted by time.

    They wait in SQLite's temporary database, which sorts on disk, so memory does not grow with the table.
    """

    def __init__(self) -> None:
        self.database = sqlite3.connect("")
        self.database.execute("CREATE TABLE rows (key TEXT, row TEXT)")

    def add(self, row: Row) -> Iterator[Draft]:
        self._run("INSERT INTO rows VALUES (?, ?)", json.dumps(row[:2]), json.dumps(row))
        return iter(())

    def _run(self, statement: str, *values: str) -> sqlite3.Cursor:
        try:
            return self.database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise BodebError(f"Could not sort the rows ({error}). Point TMPDIR at a larger disk.") from None

    def finish(self) -> Iterator[Draft]:
        try:
            ordered = self._run("SELECT row FROM rows ORDER BY MIN(rowid) OVER (PARTITION BY key), rowid")
            rows = (Row(*json.loads(text)) for (text,) in ordered)
            for _, group in groupby(rows, key=lambda row: row[:2]):
                members = [row._replace(turns=[Turn(*turn) for turn in row.turns]) for row in group]
                yield from _threads(members) if any(row.parent for row in members) else _in_order(members)
        finally:
            self.database.close()


def _in_order(rows: list[Row]) -> Iterator[Draft]:
    """Sorted by turn number, or else by time. A number that comes again means that the id was reused."""
    if any(row.order is None for row in rows):
        timed = all(row.time is not None for row in rows)
        yield _draft(sorted(rows, key=lambda row: row.time or 0) if timed else rows)
        return
    conversations: list[list[Row]] = [[]]
    seen: set[float | None] = set()
    for row in rows:
        if row.order in seen and row.order != conversations[-1][-1].order:
            conversations.append([])
            seen.clear()
        seen.add(row.order)
        conversations[-1].append(row)
    for conversation in conversations:
        yield _draft(sorted(conversation, key=lambda row: row.order or 0))


def _threads(rows: Iterable[Row]) -> Iterator[Draft]:
    """Each path from the root of a reply tree to a leaf. A shared turn is scored in the first path only."""
    by_id = {row.id: row for row in rows}
    answered = {row.parent for row in by_id.values()}
    used: set[str] = set()
    for leaf in [name for name in by_id if name not in answered] or [next(iter(by_id))]:
        path: dict[str, Row] = {}
        while leaf in by_id and leaf not in path:
            row = by_id[leaf]
            path[leaf] = row._replace(turns=[turn._replace(scored=leaf not in used) for turn in row.turns])
            leaf = row.parent
        used.update(path)
        yield _draft(list(reversed(path.values())))
