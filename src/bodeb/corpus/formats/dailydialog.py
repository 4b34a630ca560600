"""DailyDialog (Li et al. 2017): a conversation a line, each tokenised turn ended by `__eou__`."""

import re
from collections.abc import Iterator

from bodeb.corpus.encoding import Document
from bodeb.corpus.reading import Draft, Reading
from bodeb.corpus.transcripts import marked_turns


def matches(document: Document) -> bool:
    # A delimiter straight after the marker ends a table's cell.
    marked = ("__eou__" in line and not re.search(r'__eo[ut]__(?: ?"|)[,;]', line) for line in document.head)
    return sum(marked) >= max(1, len(document.head) / 3)


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    for number, line in document.lines():
        if "__eou__" in line:
            yield Draft(marked_turns(line), number, tokenised="__eot__" not in line)
        elif line.strip():
            reading.reject("lines without __eou__", number)
