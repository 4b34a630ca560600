"""Tables as people save them: any common delimiter, title rows, loose headers, xlsx and Parquet.

Cells stay text: nothing here turns `NA`, `null` or `007` into anything else.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from more_itertools import peekable

from bodeb.corpus.encoding import Document
from bodeb.corpus.limits import RECORD_CHARACTERS, too_long
from bodeb.corpus.spreadsheets import is_parquet, is_workbook, parquet_rows, sheets

_ROWS_ABOVE_HEADER = 30

TableRow = tuple[int, list[Any]]
"""The line on which a row starts, and its cells. Only Parquet's cells can be other than text."""
HeaderTest = Callable[[list[str]], bool]
"""It is given a row's `column_key`s, as in `lambda keys: "response" in keys`."""


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Speaker Name`, `speaker_name` and ` speakerName ` are one column."""
    return re.sub(r"[\W_]+", "", name).casefold()


@dataclass
class Table:
    header: list[str]
    """Names as they are written; compare them through `column_key`."""
    rows: Iterator[TableRow]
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


def _quoted_rows(numbered: Iterable[tuple[int, str]], delimiter: str, name: str) -> Iterator[TableRow]:
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_CHARACTERS))
    separator = re.escape(delimiter)
    loose_cell = re.compile(f'{separator}(?: *"((?:[^"]++|"")*+)" *(?={separator}|$)|([^{separator}]*))')
    lines = peekable(numbered)

    def continuing(number: int, size: int, taken: list[tuple[int, str]]) -> Iterator[str]:
        for later in lines:
            taken.append(later)
            if (size := size + len(later[1]) + 1) > RECORD_CHARACTERS:
                raise too_long(f"{name}, line {number}")
            yield later[1] + "\n"

    for number, line in lines:
        if '"' not in line:
            yield number, line.split(delimiter)
            continue
        taken: list[tuple[int, str]] = []
        try:
            row = chain([line + "\n"], continuing(number, len(line), taken))
            cells = next(csv.reader(row, delimiter=delimiter, strict=True))
            # `a, "b, c"`: skipping the spaces everywhere would lose those of an unquoted `Well, yes`.
            is_loose = not taken and any(cell.startswith(' "') for cell in cells)
        except csv.Error:
            # A stray quote must not swallow the rows after it: it is text, and its row is one line.
            lines.prepend(*taken)
            is_loose = True
        if is_loose:
            cells = [text.replace('""', '"') or bare for text, bare in loose_cell.findall(delimiter + line)]
        yield number, cells


def delimited_rows(document: Document, delimiter: str, *, quoted: bool | None = None) -> Iterator[TableRow]:
    """Every row that is not blank. Tab-separated files are often written with no quoting at all."""
    if quoted is None:
        quoted = delimiter not in "\t|" or quotes_are_syntax(document, delimiter)
    if quoted:
        rows = _quoted_rows(document.lines(), delimiter, document.name)
    else:
        rows = ((number, line.split(delimiter)) for number, line in document.lines())
    return (row for row in rows if any(map(str.strip, row[1])))


def head_rows(document: Document, delimiter: str, lines: int | None = None) -> list[list[str]]:
    """The first rows, cheaply, for telling formats apart."""
    rows = _quoted_rows(enumerate(document.head[:lines]), delimiter, document.name)
    return [cells for _, cells in rows if any(map(str.strip, cells))]


def _is_header(cells: list[str], accepts: HeaderTest) -> bool:
    return all(len(cell) < 200 for cell in cells) and accepts([column_key(cell) for cell in cells])


def find_header(document: Document, accepts: HeaderTest) -> tuple[str, list[str]] | None:
    """The delimiter and the header: the widest of the first rows that `accepts` takes."""
    found: list[tuple[str, list[str]]] = []
    for delimiter in document.options.delimiters:
        rows = head_rows(document, delimiter, _ROWS_ABOVE_HEADER)
        found += islice(((delimiter, cells) for cells in rows if _is_header(cells, accepts)), 1)
    return max(found, key=lambda header: len(header[1]), default=None)


def _below_header(rows: Iterator[TableRow], accepts: HeaderTest, **source: str) -> Iterator[Table]:
    for _, cells in islice(rows, _ROWS_ABOVE_HEADER):
        if _is_header(cells, accepts):
            # Exports that are paged, or joined with `cat`, repeat their header.
            yield Table([cell.strip() for cell in cells], (row for row in rows if row[1] != cells), **source)
            return


def read_tables(document: Document, accepts: HeaderTest, *, quoted: bool | None = None) -> Iterator[Table]:
    """The file's table, or one for each sheet of a workbook, wherever `accepts` finds a header."""
    if is_parquet(document):
        rows = parquet_rows(document)
        if _is_header(header := next(rows)[1], accepts):
            yield Table(header, rows)
    elif is_workbook(document):
        for name, rows in sheets(document):
            yield from _below_header(rows, accepts, sheet=name)
    elif found := find_header(document, accepts):
        rows = delimited_rows(document, found[0], quoted=quoted)
        yield from _below_header(rows, accepts, delimiter=found[0])
