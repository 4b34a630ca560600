"""The Cornell Movie-Dialogs Corpus (Danescu-Niculescu-Mizil and Lee 2011), which spans two files.

movie_lines.txt           L1 +++$+++ u0 +++$+++ m0 +++$+++ NAME +++$+++ text
movie_conversations.txt   u0 +++$+++ u2 +++$+++ m0 +++$+++ ['L1', 'L2']
"""

import re
from collections.abc import Iterator
from pathlib import Path

from bodeb.corpus.encoding import Document
from bodeb.corpus.reading import Draft, Reading, Turn

_SEPARATOR = "+++$+++"
_LINE_ID = re.compile(r"L\d+")
_MARKUP = re.compile(r"(?i)</?(?:u|i|b|pre|html)>")
_NEEDS_BOTH = (
    "Cornell's corpus needs both movie_lines.txt and movie_conversations.txt. Put them in one folder."
)


def companion_of(path: Path) -> Path | None:
    """The other of the two files, when the user names only one."""
    for one, other in (("movie_lines", "movie_conversations"), ("movie_conversations", "movie_lines")):
        if one in path.name and (companion := path.with_name(path.name.replace(one, other))).is_file():
            return companion
    return None


def matches(document: Document) -> bool:
    cornell_like = re.compile(r"\s*[Lu]\d+\s+\+\+\+\$\+\+\+\s")
    return sum(bool(cornell_like.match(line)) for line in document.head) >= max(1, len(document.head) / 3)


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    lines: dict[str, Turn]
    conversations: list[tuple[str, int, list[str]]]
    lines, conversations = reading.waiting.pop(_NEEDS_BOTH, ({}, []))
    for number, line in document.lines():
        fields = [field.strip() for field in line.split(_SEPARATOR, 4)]
        if len(fields) == 5 and _LINE_ID.fullmatch(fields[0]):
            lines[fields[0]] = Turn(fields[3] or fields[1], " ".join(_MARKUP.sub("", fields[4]).split()))
            reading.rows_read += 1
        elif len(fields) == 4 and fields[3].startswith("["):
            conversations.append((document.name, number, _LINE_ID.findall(fields[3])))
            reading.rows_read += 1
        elif line.strip():
            reading.reject("lines without Cornell's fields", number)
    if not (lines and conversations):
        reading.waiting[_NEEDS_BOTH] = lines, conversations
        return
    for reading.name, number, ids in conversations:
        if ids and all(line_id in lines for line_id in ids):
            yield Draft([lines[line_id] for line_id in ids], number, id=ids[0])
        else:
            reading.skip("conversations whose lines are not in movie_lines.txt", number)
