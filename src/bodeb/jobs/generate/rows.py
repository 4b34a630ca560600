"""A file of replies that grows a row at a time. A row that a crash cut short does not count, and is written over."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bodeb.support.errors import BodebError
from bodeb.support.files import atomic_path, writing
from bodeb.support.spreadsheet import escaped, unescaped

Columns = dict[str, Any]
"""A row."""


class JsonLines:
    is_table = False
    """Whether all its rows must have the same columns."""

    def __init__(self, out: Path) -> None:
        self.out = self.growing = out
        self._size = 0
        """The bytes of the whole rows that were read or added."""

    @staticmethod
    def is_own(file: Path) -> bool:
        with file.open("rb") as content:
            return b'{"run": "'.startswith(content.read(9))

    def _encoded(self, row: Columns, is_first: bool) -> bytes:
        # ASCII, since some readers take U+2028 and its kin for line breaks.
        return json.dumps({"run": row["run"]} | row, default=str).encode() + b"\n"

    def _decoded(self, lines: Iterator[bytes]) -> Iterator[Columns]:
        for line in lines:
            row = None
            with suppress(ValueError):
                row = json.loads(line)
            yield row if isinstance(row, dict) else {}

    def read(self) -> Iterator[Columns]:
        """One that cannot be made out is empty. Rows that are added go after the last that was read."""
        self._size = read = 0

        def whole_lines(file: Iterable[bytes]) -> Iterator[bytes]:
            nonlocal read
            for line in file:
                if line.endswith(b"\n"):
                    read += len(line)
                    yield line

        with suppress(FileNotFoundError), self.growing.open("rb") as file:
            for row in self._decoded(whole_lines(file)):
                self._size = read
                yield row

    def add(self, row: Columns) -> None:
        """A file that is to be overwritten stands until there is a reply to put in its place."""
        with writing(self.out), self.growing.open("ab") as file:
            file.truncate(self._size)
            self._size += file.write(self._encoded(row, not self._size))

    def _in_order(self) -> list[Columns]:
        """Rows from 0.1.0 have no `prompt_id`, and stay first."""
        rows = sorted(self.read(), key=lambda row: int(row.get("prompt_id", -1)))
        return [row | {"lines": len(rows)} for row in rows]

    def finish(self, is_tidy: bool) -> None:
        """Unless it `is_tidy`, each prompt's rows are brought together, and `lines` is made their true count."""
        with writing(self.out), self.growing.open("ab") as file:
            file.truncate(self._size)
        if not is_tidy:
            self._replace_with(self._in_order())

    def _replace_with(self, rows: Iterable[Columns]) -> None:
        with atomic_path(self.growing) as scratch, scratch.open("wb") as file:
            file.writelines(self._encoded(row, not at) for at, row in enumerate(rows))


class Csv(JsonLines):
    is_table = True

    @staticmethod
    def is_own(file: Path) -> bool:
        with file.open("rb") as content:
            header = content.readline(1 << 16)
            is_cut = not header.endswith(b"\n") and not content.read(1)
        if is_cut:  # and so holds no row to lose
            return b"prompt,response,".startswith(header[:16])
        return header.startswith(b"prompt,response,") and header.rstrip().endswith(b",lines,run")

    def _encoded(self, row: Columns, is_first: bool) -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows(map(_cell, each) for each in [row.keys()] * is_first + [row.values()])
        return text.getvalue().encode(errors="backslashreplace")

    def _decoded(self, lines: Iterator[bytes]) -> Iterator[Columns]:
        csv.field_size_limit(2**31 - 1)
        cells = csv.reader((line.decode(errors="replace") for line in lines), strict=True)
        try:
            names = list(map(unescaped, next(cells, ())))
            for row in cells:
                yield dict(zip(names, map(unescaped, row), strict=True)) if len(row) == len(names) else {}
        except csv.Error:
            if next(lines, None):  # or the file only ends inside quotes
                yield {}


def _cell(value: Any) -> str:
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else escaped(str(value))


class Parquet(JsonLines):
    """It cannot be appended to, so it grows as JSON Lines beside its place."""

    is_table = True

    def __init__(self, out: Path) -> None:
        if not find_spec("pyarrow"):
            raise BodebError(
                f"{out}: Parquet needs pyarrow. Run `pip install pyarrow`, or write .csv or .jsonl."
            )
        super().__init__(out)
        self.growing = out.with_name(f"{out.name}.unfinished.jsonl")

    @staticmethod
    def is_own(file: Path) -> bool:
        from pyarrow import ArrowException, parquet

        with suppress(ArrowException):
            return {"run", "lines", "prompt_id"} <= set(parquet.read_schema(file).names)
        return False

    def read(self) -> Iterator[Columns]:
        from pyarrow import parquet

        if self.growing.exists() or not (self.out.exists() and self.out.stat().st_size):
            yield from super().read()
        else:
            yield from (rows := parquet.read_table(self.out).to_pylist())
            self._replace_with(rows)  # only now, when they are known to be this run's
            self._size = self.growing.stat().st_size

    def finish(self, is_tidy: bool) -> None:
        import pyarrow
        from pyarrow import parquet

        def column(values: list[Any]) -> Any:
            """JSON text, where Parquet has no type that gives the values back, as for labels of several types."""
            with suppress(pyarrow.ArrowException, OverflowError, UnicodeError):
                if (array := pyarrow.array(values)).to_pylist() == values and "struct<>" not in str(
                    array.type
                ):
                    return array
            return [each if each is None or isinstance(each, str) else json.dumps(each) for each in values]

        super().finish(is_tidy=True)
        rows = self._in_order()
        names = [*(name for row in rows[:1] for name in row if name != "run"), "run"]
        with atomic_path(self.out) as scratch:
            parquet.write_table(
                pyarrow.table({name: column([row[name] for row in rows]) for name in names}), scratch
            )
        self.growing.unlink()


_FORMATS = {".jsonl": JsonLines, ".ndjson": JsonLines, ".csv": Csv, ".parquet": Parquet}


def rows_in(out: Path) -> JsonLines:
    if out.is_dir():
        raise BodebError(f"{out}: this is a folder. Give --out a file, such as {out / 'replies.jsonl'}.")
    if out.suffix.lower() not in _FORMATS:
        raise BodebError(f"{out}: its ending chooses the format. End it with .jsonl, .csv or .parquet.")
    return _FORMATS[out.suffix.lower()](out)
