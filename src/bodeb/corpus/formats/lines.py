"""A bare turn on each line, with a blank line between conversations."""

from collections.abc import Iterator

from bodeb.corpus.encoding import Document
from bodeb.corpus.limits import CONVERSATION_TURNS
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import Draft, Reading, Turn


def matches(document: Document, options: CorpusOptions) -> bool:
    """Any text at all would match, so only `--format lines` chooses this."""
    return False


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    draft = Draft([], 1)
    for number, line in document.lines():
        if line.strip():
            draft.turns.append(Turn(None, line))
        if not line.strip() or len(draft.turns) >= CONVERSATION_TURNS:
            if draft.turns:
                yield draft
            draft = Draft([], number + 1)
    if draft.turns:
        yield draft
