"""The Ubuntu Dialogue Corpus (Lowe et al. 2015), raw: a file for each conversation.

A line is time, sender, recipient and text. The v2 CSV files are tables, whose layout is in `layouts.py`.
"""

import re
from collections.abc import Iterator

from bodeb.corpus.encoding import Document
from bodeb.corpus.reading import Draft, Reading, Turn
from bodeb.corpus.table import delimited_rows

_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*"
_MESSAGE = re.compile(rf'\s*"?{_TIME}"?([\t,;])(?:(?!\1).)+\1(?:(?!\1| ).)*\1')


def _delimiters(document: Document) -> list[str]:
    return [found[1] for line in document.head if (found := _MESSAGE.match(line))]


def matches(document: Document) -> bool:
    # A header above such rows makes it a table, whose columns may be any.
    first = document.head[0]
    has_header = not _MESSAGE.match(first) and len(re.findall(r"[\t,;] *[\w\"]", first)) >= 3
    return not has_header and len(_delimiters(document)) >= len(document.head) / 2


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    delimiter = reading.options.delimiter or next(iter(_delimiters(document)), "\t")
    turns = []
    for number, cells in delimited_rows(document, delimiter):
        if len(cells) >= 4 and re.fullmatch(_TIME, cells[0].strip()):
            turns.append(Turn(cells[1], delimiter.join(cells[3:])))
            reading.rows_read += 1
        else:
            reading.reject("lines without a time, sender, recipient and text", number)
    if turns:
        yield Draft(turns, 1)
