"""Model outputs on disk, so that a text is scored once however many files and runs hold it.

The cache is only ever a saving: if it cannot be read or written, scoring warns and goes on without it.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from bodeb.scoring.measurement import Values
from bodeb.support.files import cache_dir
from bodeb.support.terminal import log

JudgeInput = tuple[str, ...]


class OutputCache:
    def __init__(self, task: str, *, enabled: bool) -> None:
        """`task` must name all that decides an output, apart from the texts."""
        self._task = task
        self._enabled = enabled

    def get(self, inputs: Sequence[JudgeInput]) -> dict[JudgeInput, Values]:
        found = {}
        if self._enabled:
            with self._forgiving(), self._database() as database:
                for texts in inputs:
                    row = database.execute("SELECT value FROM outputs WHERE key = ?", [self._key(texts)])
                    for (value,) in row:
                        found[texts] = np.frombuffer(value, np.float32).astype(np.float64)
        return found

    def put(self, outputs: Iterable[tuple[JudgeInput, Values]]) -> None:
        if self._enabled:
            rows = [(self._key(texts), value.astype(np.float32).tobytes()) for texts, value in outputs]
            with self._forgiving(), self._database() as database:
                database.executemany("INSERT OR REPLACE INTO outputs VALUES (?, ?)", rows)

    def _key(self, texts: JudgeInput) -> bytes:
        return hashlib.blake2b(json.dumps([self._task, texts]).encode(), digest_size=16).digest()

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with (
            closing(sqlite3.connect(cache_dir("scores") / "outputs.sqlite", timeout=30)) as database,
            database,
        ):
            database.execute("CREATE TABLE IF NOT EXISTS outputs (key BLOB PRIMARY KEY, value BLOB)")
            yield database

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._enabled = False
            log.warning(
                "The score cache is not usable (%s), so this run goes without. "
                "Set BODEB_CACHE to a writable folder, or delete its `scores` folder.",
                error,
            )
