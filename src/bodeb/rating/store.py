"""The SQLite file: the plan, and every answer. A write has reached the disk when its call returns."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from bodeb.rating.plan import Criterion, Plan, Showing, Verdict
from bodeb.support.errors import BodebError

Verdicts = Mapping[Criterion, Verdict]

_FORMAT_VERSION = 2
_TABLES = (
    "CREATE TABLE plan (json TEXT NOT NULL)",
    """CREATE TABLE answers (
        rater TEXT NOT NULL,
        pair INTEGER NOT NULL,
        criterion TEXT NOT NULL,
        verdict TEXT NOT NULL CHECK (verdict IN ('win', 'tie', 'loss')),
        swapped INTEGER NOT NULL,
        answered_at TEXT NOT NULL,
        PRIMARY KEY (rater, pair, criterion)
    )""",
)


class Answer(NamedTuple):
    rater: str
    pair: int
    criterion: Criterion
    verdict: Verdict
    swapped: int
    answered_at: str


class RatingStore:
    """Each call has a connection of its own, so any thread or process may call."""

    def __init__(self, path: Path, plan: Plan | None = None) -> None:
        """Opens the ratings at `path`. With a plan it starts them, or checks that they are of that plan."""
        self.path = path
        if plan is None and not path.is_file():
            raise BodebError(
                f"{path}: there are no ratings here. Give the files of replies, or another --db."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        if plan is not None:
            self._start(plan)
        self.plan = self._stored_plan()
        if plan is not None and plan.fingerprint != self.plan.fingerprint:
            raise BodebError(
                f"{path} holds ratings of other replies or another sample ({self.plan.system} against "
                f"{', '.join(self.plan.opponents)}, {len(self.plan.pairs):,} pairs, --seed {self.plan.seed}). "
                "Leave out the files to go on with those, or choose another --db."
            )
        self.plan = plan or self.plan  # an older file lacks the shared personas

    @contextmanager
    def _transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as database:
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise BodebError(
                f"{self.path}: {error}. Check --db, its permissions and the free space."
            ) from None

    def _start(self, plan: Plan) -> None:
        with self._transaction(writes=True) as database:
            if database.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
                for table in _TABLES:
                    database.execute(table)
                database.execute("INSERT INTO plan VALUES (?)", [plan.model_dump_json()])
                database.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")

    def _stored_plan(self) -> Plan:
        with self._transaction() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            has_plan = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'plan'").fetchone()
            if has_plan and version > _FORMAT_VERSION:
                raise BodebError(f"{self.path} comes from a newer bodeb. Upgrade bodeb.")
            row = database.execute("SELECT json FROM plan").fetchone() if has_plan else None
        try:
            return Plan.model_validate_json(row[0] if row else "")
        except ValidationError:
            raise BodebError(f"{self.path} is not a file of bodeb's ratings. Choose another --db.") from None

    def record(
        self, rater: str, showing: Showing, verdicts: Verdicts, replaces: Sequence[Verdicts] = ()
    ) -> bool:
        """False, with nothing written, if the rater's stored answer is neither this nor one that it `replaces`."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        rows = [Answer(rater, showing.pair, *verdict, showing.swapped, now) for verdict in verdicts.items()]
        query = "SELECT criterion, verdict FROM answers WHERE rater = ? AND pair = ?"
        with self._transaction(writes=True) as database:
            if dict(database.execute(query, [rater, showing.pair])) not in [{}, verdicts, *replaces]:
                return False
            database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?)", rows)
        return True

    def answers(self, rater: str | None = None) -> list[Answer]:
        query = "SELECT * FROM answers WHERE :rater IS NULL OR rater = :rater ORDER BY rater, pair"
        with self._transaction() as database:
            return [Answer(*row) for row in database.execute(query, {"rater": rater})]
