"""LINE's saved chats: a line for each day, then time, name and text with tabs between them."""

import re
from collections.abc import Iterator
from itertools import pairwise

from bodeb.corpus.encoding import Document, UnknownFormat
from bodeb.corpus.logs import LoggedMessage, conversations, date_order, midnight, seconds
from bodeb.corpus.reading import MEDIA, NOTICE, Draft, Reading

_DAY = re.compile(
    r"(?:[^\s\d]{1,9},? )?\d{1,4}[-/.] ?\d\d?[-/.] ?\d{1,4}\.?(?: ?BE|[ (（]+[^\s\d]{1,12})?\s*"
)
_MESSAGE = re.compile(r"(\D{0,4}\d\d?[:.]\d\d\D{0,4}?)\t(?:([^\t]*)\t)?(.*)")
_PLACEHOLDER = re.compile(r"\[[^\[\]]{1,20}\]|☎.*")


def matches(document: Document) -> bool:
    head = document.head[:8]
    is_dated = any(_DAY.fullmatch(day) and _MESSAGE.match(line) for day, line in pairwise(head))
    return is_dated or head[0].startswith("[LINE]")


def _finished(message: LoggedMessage) -> LoggedMessage:
    text = message.text.strip()
    if "\n" in text and text[0] == text[-1] == '"':
        text = text[1:-1].replace('""', '"')
    aside = NOTICE if not message.speaker else MEDIA if _PLACEHOLDER.fullmatch(text) else ""
    return message._replace(text=text, aside=aside)


def _messages(document: Document) -> Iterator[LoggedMessage]:
    order = date_order([line for _, line in document.lines() if _DAY.fullmatch(line)])
    message, day = None, 0
    for number, line in document.lines():
        is_quoted = message and message.text.startswith('"') and message.text.count('"') % 2
        if found := _MESSAGE.match(line):
            yield from [_finished(message)] if message else ()
            message = LoggedMessage(day + seconds(found[1]), found[2] or "", found[3], place=number)
        elif _DAY.fullmatch(line) and not is_quoted:
            day = midnight(line, order)
        elif message:
            message = message._replace(text=f"{message.text}\n{line}")
    yield from [_finished(message)] if message else ()


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    if not any(_MESSAGE.match(line) for line in document.head):
        raise UnknownFormat(
            f"{document.name} is a LINE chat with no tabs around its names. Export it from a phone."
        )
    return conversations(_messages(document), reading)
