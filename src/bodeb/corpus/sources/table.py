"""Tables as people save them: any common delimiter, title rows, loose headers, xlsx and Parquet.

Cells stay text: nothing here turns `NA`, `null` or `007` into anything else.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from more_itertools import peekable, side_effect

from bodeb.corpus.sources.document import RECORD_CHARACTERS, Document
from bodeb.corpus.sources.spreadsheets import TableRow, parquet_rows, sheets

csv.field_size_limit(max(csv.field_size_limit(), RECORD_CHARACTERS))
_ROWS_ABOVE_HEADER = 30

HeaderTest = Callable[[list[str]], bool]
"""It is given a row's `column_key`s, as in `lambda keys: "response" in keys`."""


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Speaker Name`, `speaker_name` and ` speakerName ` are one column."""
    return re.sub(r"[\W_]+", "", name).casefold()


class Table(NamedTuple):
    header: list[str]
    """Names as they are written; compare them through `column_key`."""
    rows: Iterator[TableRow]
    """The rows below the header that are not blank. They may be shorter or longer than it."""
    delimiter: str | None = None
    sheet: str | None = None


def _quotes_are_syntax(document: Document, delimiter: str) -> bool:
    """Whether a CSV writer made this file, or its quotation marks are just part of what people said.

    A writer leaves no quote outside a quoted cell, and has a reason to quote: it quotes everything, or
    the cell holds a quote, a line break or a delimiter.
    """
    has_reason, quotes_every_row, taken = False, True, list[str]()
    lines = side_effect(taken.append, (f"{line}\n" for _, line in document.lines()))
    with suppress(csv.Error):
        for cells in csv.reader(lines, delimiter=delimiter, strict=True):
            written, taken[:] = "".join(taken), []
            if '"' not in written:
                quotes_every_row &= not written.strip()
                continue
            quoted = {cell for cell in cells if '"' + cell.replace('"', '""') + '"' in written}
            if any('"' in cell for cell in {*cells} - quoted):
                return False
            has_reason = has_reason or not {*"".join(quoted)}.isdisjoint(f'",\n{delimiter}')
        return has_reason or quotes_every_row
    return False


def _quoted_rows(numbered: Iterable[tuple[int, str]], delimiter: str) -> Iterator[TableRow]:
    for number, line in (lines := peekable(numbered)):
        cells, taken = line.split(delimiter), list[tuple[int, str]]()
        try:
            if '"' in line:
                row = chain([(number, line)], side_effect(taken.append, lines))
                cells = next(csv.reader((f"{text}\n" for _, text in row), delimiter=delimiter, strict=True))
                # `a, "b, c"`: skipping the spaces everywhere would lose those of an unquoted `Well, yes`.
                if not taken and any(cell.startswith(' "') for cell in cells):
                    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            # A stray quote must not swallow the rows after it: it is text, and its row is one line.
            lines.prepend(*taken)
            cells = [re.sub(r'^ *"([^"]*)" *$', r"\1", cell) for cell in cells]
        yield number, cells


def delimited_rows(document: Document, delimiter: str) -> Iterator[TableRow]:
    """Every row but blanks and the fence that a pasted table ends in."""
    # Tab-separated files often have no quoting, and nor has EmpatheticDialogues (Rashkin et al. 2019).
    may_be_unquoted = delimiter in "\t|" or "utterance_idx" in "".join(document.head[:_ROWS_ABOVE_HEADER])
    if may_be_unquoted and not _quotes_are_syntax(document, delimiter):
        rows: Iterator[TableRow] = ((number, line.split(delimiter)) for number, line in document.lines())
    else:
        rows = _quoted_rows(document.lines(), delimiter)
    return (row for row in rows if any(map(str.strip, row[1])) and row[1] != ["```"])


def head_rows(document: Document, delimiter: str, lines: int | None = None) -> list[list[str]]:
    """The first rows, cheaply, for telling formats apart."""
    rows = _quoted_rows(enumerate(document.head[:lines]), delimiter)
    return [cells for _, cells in rows if any(map(str.strip, cells))]


def regular_rows(document: Document, delimiters: str) -> tuple[str, list[list[str]]]:
    """The delimiter that cuts the first rows into equal numbers of cells, and those rows; or none."""
    for delimiter in sorted(delimiters, key=lambda mark: mark == ","):  # Commas also occur in prose.
        rows = head_rows(document, delimiter)
        for width, count in Counter(map(len, rows)).most_common(1):
            if width > 1 and count >= 0.8 * len(rows):
                return delimiter, [row for row in rows if len(row) == width]
    return "", []


def _header_among(rows: Iterable[list[str]], accepts: HeaderTest) -> list[str]:
    brief = (cells for cells in rows if all(len(cell) < 200 for cell in cells))
    return next((cells for cells in brief if accepts([*map(column_key, cells)])), [])


def header_delimiter(document: Document, accepts: HeaderTest, within: int = _ROWS_ABOVE_HEADER) -> str:
    """The one that makes the widest header among the first rows, or "" if `accepts` takes none."""
    marks = document.options.delimiters
    widths = [len(_header_among(head_rows(document, mark, within), accepts)) for mark in marks]
    return marks[widths.index(max(widths))] if any(widths) else ""


def read_tables(
    document: Document, accepts: HeaderTest, rows_of: Callable[..., Iterator[TableRow]] = delimited_rows
) -> Iterator[Table]:
    """The file's table, or one for each sheet, below a header that `--columns` gives or `accepts` finds."""
    options = document.options

    def headed(rows: Iterator[TableRow], **source: str) -> list[Table]:
        above = (cells for _, cells in islice(rows, _ROWS_ABOVE_HEADER))
        header = options.columns.split(",") if options.columns else _header_among(above, accepts)
        # Exports that are paged, or joined with `cat`, repeat their header.
        below = (row for row in rows if row[1] != header)
        return [Table([*map(str.strip, header)], below, **source)] if header else []

    if document.is_parquet:
        rows = parquet_rows(document)
        if header := _header_among([next(rows)[1]], accepts):
            yield Table(header, rows)
    elif document.is_workbook:
        for name, rows in sheets(document):
            yield from headed(rows, sheet=name) if options.sheet in (None, name) else ()
    elif options.columns:
        usual = options.delimiter or ("\t" if "\t" in document.head[0] else ",")
        mark = regular_rows(document, options.delimiters)[0] or usual
        yield from headed(rows_of(document, mark), delimiter=mark)
    elif mark := header_delimiter(document, accepts):
        yield from headed(rows_of(document, mark), delimiter=mark)
