"""The Ubuntu Dialogue Corpus (Lowe et al. 2015), raw: a file for each conversation.

A line is time, sender, recipient and text. The v2 CSV files are tables, whose layout is in `layouts.py`.
"""

import re
from collections.abc import Iterator

from bodeb.corpus.encoding import Document
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import Draft, Reading, Turn

_MESSAGE = re.compile(r"\s*\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*\t([^\t]+)\t[^\t]*\t(.*)")


def matches(document: Document, options: CorpusOptions) -> bool:
    head = document.head
    return bool(_MESSAGE.match(head[0])) and sum(bool(_MESSAGE.match(line)) for line in head) > len(head) / 2


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    turns = []
    for number, line in document.lines():
        if found := _MESSAGE.match(line):
            turns.append(Turn(found[1], found[2]))
            reading.rows_read += 1
        elif line.strip():
            reading.reject("lines without a time, sender, recipient and text", number)
    if turns:
        yield Draft(turns, 1)
