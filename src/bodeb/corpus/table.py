"""Tables as people save them: any common delimiter, title rows, loose headers, xlsx and Parquet.

Cells stay text: nothing here turns `NA`, `null` or `007` into anything else.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from bodeb.corpus.encoding import Document
from bodeb.corpus.limits import RECORD_CHARACTERS, too_long
from bodeb.corpus.spreadsheets import is_parquet, is_workbook, parquet_rows, sheets

DELIMITERS = ",\t;|"
_ROWS_ABOVE_HEADER = 30

Row = tuple[int, list[Any]]
"""The line on which a row starts, and its cells. Only Parquet's cells can be other than text."""


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Speaker Name`, `speaker_name` and ` speakerName ` are one column."""
    return re.sub(r"[\W_]+", "", name).casefold()


@dataclass
class Table:
    header: list[str]
    """Names as they are written; compare them through `column_key`."""
    rows: Iterator[Row]
    """The rows below the header that are not blank. They may be shorter or longer than it."""
    delimiter: str | None = None
    sheet: str | None = None


def quotes_are_syntax(document: Document, delimiter: str) -> bool:
    """Whether a CSV writer made this file, or its quotation marks are just part of what people said.

    A writer leaves no quote outside a quoted cell, and has a reason to quote: it quotes everything, or
    the cell holds a quote, a line break or a delimiter.
    """
    separator = re.escape(delimiter)
    cell = f'(?:"(?:[^"]++|"")*+"|[^"{separator}\n]*+)'
    well_formed = re.compile(f"{cell}(?:{separator}{cell})*+")
    pending: list[str] = []
    has_reason, quotes_every_row = False, True
    for _, line in document.lines():
        if not pending and '"' not in line:
            quotes_every_row &= not line.strip()
            continue
        pending.append(line)
        if (line.count('"') % 2 == 1) == (len(pending) == 1):
            if len(pending) > 10_000:
                return False
            continue
        record, pending = "\n".join(pending), []
        if not well_formed.fullmatch(record):
            return False
        quoted = re.findall(r'"((?:[^"]++|"")*+)"', record)
        has_reason = has_reason or any(mark in text for text in quoted for mark in f'",\n{delimiter}')
    return not pending and (has_reason or quotes_every_row)


class _Feed:
    """Lines for `csv.reader`, remembering those of the current row so that they can be put back."""

    def __init__(self, lines: Iterable[tuple[int, str]], name: str) -> None:
        self.lines, self.name = iter(lines), name
        self.returned: deque[tuple[int, str]] = deque()
        self.taken: list[tuple[int, str]] = []
        self.size = 0

    def __iter__(self) -> "_Feed":
        return self

    def __next__(self) -> str:
        number, line = self.returned.popleft() if self.returned else next(self.lines)
        self.size = len(line) + 1 + (self.size if self.taken else 0)
        self.taken.append((number, line))
        if self.size > RECORD_CHARACTERS:
            raise too_long(f"{self.name}, line {self.taken[0][0]}")
        return line + "\n"


def _quoted_rows(lines: Iterable[tuple[int, str]], delimiter: str, name: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_CHARACTERS))
    feed = _Feed(lines, name)
    reader = csv.reader(feed, delimiter=delimiter, strict=True)
    separator = re.escape(delimiter)
    loose_cell = re.compile(f'{separator}(?: *"((?:[^"]++|"")*+)" *(?={separator}|$)|([^{separator}]*))')

    def loosely_split(line: str) -> list[str]:
        return [quoted.replace('""', '"') or bare for quoted, bare in loose_cell.findall(delimiter + line)]

    while True:
        feed.taken = []
        try:
            cells = next(reader)
            # `a, "b, c"`: skipping the spaces everywhere would lose those of an unquoted `Well, yes`.
            if any(cell.startswith(' "') for cell in cells) and len(feed.taken) == 1:
                cells = loosely_split(feed.taken[0][1])
        except StopIteration:
            return
        except csv.Error:
            # A stray quote must not swallow the rows after it: it is text, and its row is one line.
            feed.returned.extendleft(reversed(feed.taken[1:]))
            cells = loosely_split(feed.taken[0][1])
        yield feed.taken[0][0], cells


def delimited_rows(document: Document, delimiter: str, *, quoted: bool | None = None) -> Iterator[Row]:
    """Every row that is not blank. Tab-separated files are often written with no quoting at all."""
    if quoted is None:
        quoted = delimiter not in "\t|" or quotes_are_syntax(document, delimiter)
    if quoted:
        rows = _quoted_rows(document.lines(), delimiter, document.name)
    else:
        rows = ((number, line.split(delimiter)) for number, line in document.lines())
    return (row for row in rows if any(cell.strip() for cell in row[1]))


def head_rows(document: Document, delimiter: str) -> list[list[str]]:
    """The first rows, cheaply, for telling formats apart."""
    rows = _quoted_rows(enumerate(document.head), delimiter, document.name)
    return [cells for _, cells in rows if any(cell.strip() for cell in cells)]


def _is_header(cells: list[str], accepts: Callable[[list[str]], bool]) -> bool:
    return all(len(cell) < 200 for cell in cells) and accepts([column_key(cell) for cell in cells])


def find_header(
    document: Document, accepts: Callable[[list[str]], bool], delimiter: str | None = None
) -> tuple[str, list[str]] | None:
    """The delimiter and the header: the widest of the first rows whose `column_key`s `accepts` takes."""
    found: list[tuple[str, list[str]]] = []
    for candidate in delimiter or DELIMITERS:
        rows = _quoted_rows(enumerate(document.head[:_ROWS_ABOVE_HEADER]), candidate, document.name)
        found += islice(((candidate, cells) for _, cells in rows if _is_header(cells, accepts)), 1)
    return max(found, key=lambda header: len(header[1]), default=None)


def _below_header(rows: Iterator[Row], accepts: Callable[[list[str]], bool]) -> Table | None:
    for _, cells in islice(rows, _ROWS_ABOVE_HEADER):
        if _is_header(cells, accepts):
            # Exports that are paged, or joined with `cat`, repeat their header.
            return Table([cell.strip() for cell in cells], (row for row in rows if row[1] != cells))
    return None


def read_tables(
    document: Document,
    accepts: Callable[[list[str]], bool],
    *,
    delimiter: str | None = None,
    quoted: bool | None = None,
) -> Iterator[Table]:
    """The file's table, or one for each sheet of a workbook, wherever a header that `accepts` takes is found.

    `accepts` is given a row's `column_key`s, as in `lambda keys: "response" in keys`.
    """
    if is_parquet(document):
        header, rows = parquet_rows(document)
        if _is_header(header, accepts):
            yield Table(header, rows)
    elif is_workbook(document):
        for name, rows in sheets(document):
            if table := _below_header(rows, accepts):
                yield Table(table.header, table.rows, sheet=name)
    elif (found := find_header(document, accepts, delimiter)) and (
        table := _below_header(delimited_rows(document, found[0], quoted=quoted), accepts)
    ):
        yield Table(table.header, table.rows, delimiter=found[0])
