"""The table of formats."""

import json
from collections.abc import Iterator

from bodeb.corpus.encoding import Document
from bodeb.corpus.formats import dailydialog
from bodeb.corpus.reading import Draft, Reading, Turn
from bodeb.corpus.records import draft_of


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    if dailydialog.matches(document, reading.options):
        yield from dailydialog.read(document, reading)
        return
    for number, line in document.lines():
        if line.startswith(("{", '["')):
            yield draft_of(json.loads(line), number)
        elif line.strip():
            yield Draft([Turn(None, text) for text in line.split("\t")], number)
