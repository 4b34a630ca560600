"""DialoGPT's training files (Zhang et al. 2020): turns joined by ` EOS `, then a tab and the reply.

A turn may start with its weight, and one of weight 0.0 is context only.
"""

import re
from collections.abc import Iterator

from bodeb.corpus.encoding import Document
from bodeb.corpus.reading import Draft, Reading, Turn
from bodeb.corpus.table import delimited_rows

_ROW = re.compile(r'"?[01]\.0 .*\t"?[01]\.0 |[^\t]* EOS [^\t]*\t[^\t]*$')


def matches(document: Document) -> bool:
    head = document.head
    return (
        sum(bool(_ROW.match(line)) for line in head) >= len(head) / 4 and "context\t" not in head[0].lower()
    )


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    for number, cells in delimited_rows(document, "\t"):
        texts = (text.strip() for cell in cells for text in cell.split(" EOS "))
        yield Draft(
            [Turn(None, re.sub(r"^[01]\.0 ", "", text), text[:4] != "0.0 ") for text in texts], number
        )
