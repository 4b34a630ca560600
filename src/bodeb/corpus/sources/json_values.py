"""JSON and JSON Lines -> values, whatever the extension says. A document of any size is read a part at a time."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count, islice
from typing import IO, Any

import json5

from bodeb.corpus.reading import describe_place
from bodeb.corpus.sources.document import RECORD_CHARACTERS, Document, too_long
from bodeb.support.errors import BodebError

_OPENING = re.compile(r'\s*(?:\{\s*(?:"|\}?,?\s*$)|\[\s*(?:[\[{"]|\]?\s*$))')
_BETWEEN = re.compile(r"(?:[\s\ufeff\x1a]++|(?:```|//).*)*+")
"""Space, and the fences and comments that JSON is pasted between."""
_LOOKAHEAD = 2**16


class Number(str):
    """A JSON number as it was written: `1.50` as a reply stays `1.50`."""

    __slots__ = ()


def is_json(document: Document) -> bool:
    head = [line for line in document.head if not _BETWEEN.fullmatch(line)] or document.head
    return any(map(_OPENING.match, head[:1])) or 2 * sum(line[:2] == '{"' for line in head) >= len(head) > 0


def line_values(line: str, decoder: json.JSONDecoder) -> list[Any] | None:
    """Usually one; `cat` puts two on a line when a file lacks its last newline. None if the line is damaged."""
    values = []
    with suppress(ValueError, RecursionError):
        while not _BETWEEN.fullmatch(line := line.lstrip(", \t\ufeff")):
            value, end = decoder.raw_decode(line)
            values.append(value)
            line = line[end:]
        return values
    return None


def is_json_lines(document: Document) -> bool:
    if "\n" not in document.opening.strip():  # A whole corpus may be one line.
        return False
    first = list(islice((line.strip() for _, line in document.lines() if not _BETWEEN.fullmatch(line)), 20))
    whole = [line for line in first if line[0] in "{[" and line_values(line, json.JSONDecoder(strict=False))]
    is_mostly_whole = first[:1] == whole[:1] or 2 * sum(line[-1] != "," for line in whole) >= len(first)
    return len(first) > 1 and first[0] not in ("[", "{") and is_mostly_whole


class JsonText:
    """A place in a document. The value there is taken whole, or opened to give its parts one at a time."""

    def __init__(self, stream: IO[str], name: str, number: Callable[[str], Any] = Number) -> None:
        self._stream, self._name = stream, name
        self._hooks: dict[str, Any] = {"parse_int": number, "parse_float": number, "strict": False}
        self._decoder = json.JSONDecoder(**self._hooks)
        self._text, self._at, self._lines_above = "", 0, 0

    def next_mark(self, ahead: int = _LOOKAHEAD) -> str:
        """The character that opens what comes next, or "" at the end."""
        if len(self._text) - self._at < ahead and (more := self._stream.read(2 * ahead)):
            self._lines_above += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        self._at = next(_BETWEEN.finditer(self._text, self._at)).end()
        return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        for ahead in (_LOOKAHEAD, RECORD_CHARACTERS // 16, RECORD_CHARACTERS):
            self.next_mark(ahead)
            try:
                value, self._at = self._decoder.raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                end = len(self._text) if error.msg.startswith("Unterminated") else error.pos
            except RecursionError:
                raise BodebError(f"{self._place(self._at)}: nested too deeply. Flatten it.") from None
        if end - self._at > RECORD_CHARACTERS:
            raise too_long(self._place(self._at))
        if end < len(self._text):  # Not cut short, so perhaps edited by hand. json5 is too slow to go first.
            value, fault, end = json5.parse(self._text, consume_trailing=False, start=self._at, **self._hooks)
            if not fault:
                self._at = end
                return value
        raise self._invalid(end)

    def parts(self) -> Iterator[Any]:
        """Each key of the object here, or position in the array. Take its value before asking for the next."""
        closing = "]" if self.next_mark() == "[" else "}"
        self._at += 1
        for key in count(1):
            if self.next_mark() == closing:
                break
            if closing == "}":
                key = self.value()
                self._pass(":")
            yield key
            if self.next_mark() != closing:
                self._pass(",")
        self._at += 1

    def items(self) -> Iterator[Any]:
        return (self.value() for _ in self.parts())

    def _pass(self, mark: str) -> None:
        if self.next_mark() != mark:
            raise self._invalid(self._at)
        self._at += 1

    def _place(self, at: int) -> str:
        return describe_place(self._name, self._lines_above + self._text.count("\n", 0, at) + 1)

    def _invalid(self, at: int) -> BodebError:
        found = f"at {self._text[at : at + 20]!r}" if at < len(self._text) else "it is cut short"
        return BodebError(f"{self._place(at)}: not valid JSON ({found}). Repair it there.")
