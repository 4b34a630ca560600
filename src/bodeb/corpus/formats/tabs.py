"""A conversation a line, with tabs between its turns: Movie Triples, and any corpus laid out like it."""

import re
from collections.abc import Iterator

from bodeb.corpus.encoding import Document
from bodeb.corpus.formats.tables import is_speaker_column, regular_rows
from bodeb.corpus.reading import Draft, Reading, Turn
from bodeb.corpus.table import delimited_rows

_FIGURES = re.compile(r"\s*[-+]?\d[\d.,:/ -]*")
"""A number, date or time."""


def _is_sentence(cell: str) -> bool:
    return " " in cell.strip() and cell.rstrip().endswith((".", "?", "!"))


def _is_a_table(rows: list[list[str]]) -> bool:
    """Ids, names or a header among the cells would be learnt as things that people say."""
    columns = [list(cells) for cells in zip(*rows[1:], strict=True)]
    if any(
        is_speaker_column(cells) or (len(cells) > 1 and all(map(_FIGURES.fullmatch, cells)))
        for cells in columns
    ):
        return True
    has_prose = any(sum(map(_is_sentence, cells)) > len(cells) / 2 for cells in columns)
    return has_prose and all(re.fullmatch(r"\s*\w+\s*", cell) for cell in rows[0])


def matches(document: Document) -> bool:
    if sum("\t" in line.strip() for line in document.head) < len(document.head) / 2:
        return False
    regular = regular_rows(document, "\t")
    return not (regular and _is_a_table(regular[1]))


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    for number, cells in delimited_rows(document, reading.options.delimiter or "\t"):
        if len(cells) == 1:
            reading.reject("lines with only one turn", number)
        else:
            yield Draft([Turn(None, cell) for cell in cells if cell.strip()], number)
