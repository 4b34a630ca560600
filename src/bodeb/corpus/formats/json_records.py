"""JSON and JSON Lines, whatever the extension says, streamed a record at a time."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from bodeb.corpus.encoding import Document, too_long
from bodeb.corpus.limits import JSON_DEPTH, RECORD_CHARACTERS
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import Draft, Reading
from bodeb.corpus.records import Record, members_of, read_records, too_deep
from bodeb.corpus.splits import split_called
from bodeb.corpus.turns import Number
from bodeb.support.errors import BodebError

_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, strict=False)
_OPENING = re.compile(r'\s*(?:\{\s*(?:"|\}?,?\s*$)|\[\s*(?:[\[{"]|\]?\s*$))')
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_WRAPPING = ("```", "//")
"""How the lines start that JSON is pasted between."""
_BLOCK = 2**20
_TOO_LARGE = object()


def matches(document: Document, options: CorpusOptions) -> bool:
    head = [line for line in document.head if not line.startswith(_WRAPPING)] or document.head
    return bool(_OPENING.match(head[0])) or sum(line.startswith('{"') for line in head) >= len(head) / 2


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    records = _lines(document, reading) if _is_json_lines(document) else _documents(document)
    return read_records(records, reading)


def _values(line: str) -> list[Any]:
    """Usually one; `cat` puts two on a line when a file lacks its last newline."""
    line = line.strip().removesuffix(",")
    values, at = [], 0
    while at < len(line):
        value, at = _DECODER.raw_decode(line, at)
        values.append(value)
        at = _after_space(line, at)
    return values


def _after_space(text: str, at: int) -> int:
    found = _SPACE.match(text, at)
    return found.end() if found else at


def _is_whole_record(line: str) -> bool:
    try:
        return line.lstrip().startswith(("{", "[")) and bool(_values(line))
    except (ValueError, RecursionError):
        return False


def _is_json_lines(document: Document) -> bool:
    try:
        lines = (line for _, line in document.lines() if line.strip() and not line.startswith(_WRAPPING))
        first = list(islice(lines, 20))
    except BodebError:
        return False  # A whole corpus may be one line.
    if len(first) < 2 or first[0].strip() in ("[", "{"):
        return False
    whole = (_is_whole_record(line) and not line.rstrip().endswith(",") for line in first)
    return _is_whole_record(first[0]) or sum(whole) >= len(first) / 2


def _lines(document: Document, reading: Reading) -> Iterator[Record]:
    for number, line in document.lines():
        try:
            values = _values(line)
        except ValueError:
            reading.reject("lines that are not valid JSON", number)
        except RecursionError:
            raise too_deep(document.name, number) from None
        else:
            yield from (Record(value, number) for value in values)


class _Cursor:
    """A window on a JSON text of any size. The standard parser reads each piece that fits in it."""

    def __init__(self, stream: IO[str], name: str) -> None:
        self.stream, self.name = stream, name
        self.text, self.at, self.line = "", 0, 1

    def _extend(self) -> bool:
        self.text, self.at = self.text[self.at :], 0
        more = self.stream.read(max(_BLOCK, min(len(self.text), RECORD_CHARACTERS - len(self.text))))
        self.text += more
        return bool(more)

    def move_to(self, at: int) -> None:
        self.line += self.text.count("\n", self.at, at)
        self.at = at

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self.move_to(_after_space(self.text, self.at))
            if self.at < len(self.text) or not self._extend():
                return self.text[self.at : self.at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self.at += found
        return found

    def invalid(self, problem: str) -> BodebError:
        return BodebError(f"{self.name}, line {self.line}: not valid JSON ({problem}). Repair it there.")

    def value(self) -> Any:
        """The next value; or `_TOO_LARGE`, without moving."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except RecursionError:
                raise too_deep(self.name, self.line) from None
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                ahead = error.pos - self.at
                if cut_short and len(self.text) - self.at > RECORD_CHARACTERS:
                    return _TOO_LARGE
                if not (cut_short and self._extend()):
                    self.move_to(self.at + ahead)
                    raise self.invalid(error.msg.lower().removesuffix(" at")) from None
            else:
                # A number at the window's edge may go on beyond it.
                length = end - self.at
                if not (isinstance(value, Number) and end > len(self.text) - 4 and self._extend()):
                    self.move_to(self.at + length)
                    return value

    def items(self, closer: str) -> Iterator[None]:
        """Stop before each item of the array or object just opened. A last comma is forgiven."""
        while not self.take(closer):
            yield
            if not self.take(",") and self.peek() != closer:
                raise self.invalid(f"expecting ',' or '{closer}'")


def _pieces(cursor: _Cursor, split: str | None, depth: int) -> Iterator[Record]:
    """The items of an array, or the members of an object that is too large to hold at once."""
    if depth > JSON_DEPTH:
        raise too_deep(cursor.name, cursor.line)
    if cursor.take("["):
        for _ in cursor.items("]"):
            cursor.peek()
            line, value = cursor.line, cursor.value()
            if value is _TOO_LARGE:
                raise too_long(cursor.name, line)
            yield Record(value, line, split)
    elif cursor.take("{"):
        for _ in cursor.items("}"):
            key = cursor.value()
            if not isinstance(key, str) or not cursor.take(":"):
                raise cursor.invalid("expecting a key and ':'")
            line, value = cursor.line, cursor.value()
            if value is _TOO_LARGE:
                yield from _pieces(cursor, split_called(key) or split, depth + 1)
            else:
                yield from members_of(key, value, Record(None, line, split))
    else:
        raise too_long(cursor.name, cursor.line)


def _documents(document: Document) -> Iterator[Record]:
    with document.text() as stream:
        cursor = _Cursor(stream, document.name)
        while opening := cursor.peek():
            if cursor.text.startswith(_WRAPPING, cursor.at):
                cursor.move_to(cursor.text.find("\n", cursor.at) + 1 or len(cursor.text))
                continue
            line, value = cursor.line, _TOO_LARGE if opening == "[" else cursor.value()
            if value is _TOO_LARGE:
                yield from _pieces(cursor, None, 0)
            else:
                yield Record(value, line)
            cursor.take(",")
