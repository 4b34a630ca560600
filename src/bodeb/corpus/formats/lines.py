"""A bare turn on each line, with a blank line between conversations."""

from collections.abc import Iterator
from itertools import groupby

from more_itertools import chunked

from bodeb.corpus.encoding import Document
from bodeb.corpus.limits import CONVERSATION_TURNS
from bodeb.corpus.reading import Draft, Reading, Turn


def matches(document: Document) -> bool:
    """Any text at all would match, so only `--format lines` chooses this."""
    return False


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    for is_blank, block in groupby(document.lines(), lambda line: not line[1].strip()):
        for lines in () if is_blank else chunked(block, CONVERSATION_TURNS):
            yield Draft([Turn(None, text) for _, text in lines], lines[0][0])
