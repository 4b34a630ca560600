"""DiscordChatExporter's plain text and CSV. Unlike its JSON, they do not say which messages are notices."""

import re
from collections.abc import Iterator
from contextlib import suppress

from dateutil import parser
from more_itertools import split_before

from bodeb.corpus.encoding import Document
from bodeb.corpus.logs import LoggedMessage, conversations, date_order
from bodeb.corpus.reading import MEDIA, NOTICE, Draft, Reading
from bodeb.corpus.table import column_key, find_header, read_tables
from bodeb.corpus.turns import as_moment

_HEADING = re.compile(r"\[(\d+[-/.]\w+[-/.]\d+,? \d[^\]]*)\] (.+?)(?: \(pinned\))?\s*")
_AFTER_TEXT = re.compile(r"(?ms)^(?:\{(?:Attachments|Embed|Reactions|Stickers)\}|={20,}) *$.*")
_NOTICE = re.compile(
    r"(?:Joined the server|Pinned a message|Left the group|Started a (?:call|thread).*"
    r"|Changed the channel .+|(?:Added|Removed) .+ the group)\."
)


def _is_header(keys: list[str]) -> bool:
    return {*keys} >= {"authorid", "author", "date", "content", "attachments"}


def matches(document: Document) -> bool:
    head = document.head
    if head[0].startswith("====") and any(line.startswith("Guild: ") for line in head[:2]):
        return True
    return "attachments" in "".join(head[:10]).lower() and find_header(document, _is_header) is not None


def _entries(document: Document) -> Iterator[tuple[int, str, str, str]]:
    """Each message's line, time, author and text."""
    for table in read_tables(document, _is_header):
        for number, cells in table.rows:
            row = dict(zip(map(column_key, table.header), cells, strict=False))
            yield number, row.get("date", ""), row.get("author", ""), row.get("content", "")
        return  # It is the CSV export.
    for (number, first), *below in split_before(document.lines(), lambda line: _HEADING.fullmatch(line[1])):
        if found := _HEADING.fullmatch(first):
            yield number, found[1], found[2], "\n".join(line for _, line in below)


def _messages(document: Document) -> Iterator[LoggedMessage]:
    days = {stamp.split()[0]: None for _, stamp, *_ in _entries(document) if re.match(r"\d+\D\d+\D\d", stamp)}
    day_first, time = date_order([*days]) == (2, 1, 0), 0.0
    for number, stamp, author, text in _entries(document):
        with suppress(ValueError, OverflowError):
            time = as_moment(stamp) or parser.parse(stamp, dayfirst=day_first).timestamp()
        text = _AFTER_TEXT.sub("", text).strip()
        yield LoggedMessage(
            time, author, text, NOTICE if _NOTICE.fullmatch(text) else "" if text else MEDIA, place=number
        )


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    return conversations(_messages(document), reading)
