"""Plain `Name: text` transcripts, including chat exports with a time before each name."""

from collections.abc import Iterator
from itertools import islice

from bodeb.corpus.encoding import Document
from bodeb.corpus.reading import Draft, Reading
from bodeb.corpus.transcripts import Style, read_transcript, split_label


def matches(document: Document) -> bool:
    head = document.head
    turns = [turn for line in head if (turn := split_label(line)) and "\t" not in turn.text]
    names = {str(turn.speaker).casefold() for turn in turns}
    if len(names) == len(turns):
        # Notes and settings are `key: value` too, but no key comes twice.
        return 2 <= len(turns) <= 4 and len(turns) >= len(head) / 2
    return (len(names) > 1 and len(turns) >= len(head) / 5) or Style.of(head).is_chat


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    style = Style.of(line for _, line in islice(document.lines(), 2000))
    return read_transcript(document.lines(), style, reading)
