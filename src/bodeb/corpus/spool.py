"""Items grouped and sorted on disk, in SQLite's temporary database, so that memory does not grow with them."""

import pickle
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from itertools import groupby
from typing import Any

from bodeb.support.errors import BodebError


class Spool:
    @cached_property
    def _database(self) -> sqlite3.Connection:
        return sqlite3.connect("").execute("CREATE TABLE items (key TEXT, time REAL, item BLOB)").connection

    def _run(self, statement: str, *values: Any) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise BodebError(f"Could not sort the rows ({error}). Point TMPDIR at a larger disk.") from None

    def add(self, key: str, item: Any, time: float = 0) -> None:
        self._run("INSERT INTO items VALUES (?, ?, ?)", key, time, pickle.dumps(item))

    def groups(self, family: Callable[[str], str] = str) -> Iterator[Iterator[Any]]:
        """Items whose keys have one `family`, by time. Groups come in the order that they first appeared."""
        with closing(self._database):
            self._database.create_function("family", 1, family)
            first = "MIN(rowid) OVER (PARTITION BY family(key))"
            rows = self._run(f"SELECT {first} AS first, item FROM items ORDER BY first, time, rowid")
            for _, group in groupby(rows, key=lambda row: row[0]):
                yield (pickle.loads(item) for _, item in group)
