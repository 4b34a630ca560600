"""JSON and JSON Lines -> values, whatever the extension says. A large document is streamed."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, takewhile
from typing import IO, Any

import ijson

from bodeb.corpus.encoding import Document
from bodeb.corpus.limits import CONVERSATION_TURNS, RECORD_CHARACTERS, too_deep, too_long
from bodeb.corpus.reading import Draft, Reading, Record
from bodeb.corpus.records import members_of, read_records
from bodeb.corpus.splits import split_called
from bodeb.corpus.turns import Number, as_text
from bodeb.corpus.vocabulary import WRAPPERS
from bodeb.support.errors import BodebError
from bodeb.support.text import encodable

_OPENING = re.compile(r'\s*(?:\{\s*(?:"|\}?,?\s*$)|\[\s*(?:[\[{"]|\]?\s*$))')
_BETWEEN = re.compile(r"[\s,\ufeff\x1a]*")
_WRAPPING = ("```", "//")
"""How the lines start that JSON is pasted between."""
_BLOCK = 2**16
_STRING, _COMMENT = r'"(?:[^"\\]++|\\.)*+"', r"(?:```|//).*"
_PLAIN_STRING = r'"(?:[^"\\\x00-\x1f]++|\\[^u]|\\u[^dD])*+"'
_LAX = re.compile(
    rf"""(?P<strict> (?: {_PLAIN_STRING} | [^",/`NI-]++ | -(?!I) | ,(?! (?:\s|{_COMMENT})*+ [\]}}] ) )*+ )
    (?: (?P<odd> {_STRING}? | NaN | -?Infinity )  # Python reads these, but a strict parser may not.
      | {_COMMENT} | , )?                         # Left by pasting or editing.""",
    re.VERBOSE,
)
_WHOLE_TOKENS = re.compile(rf'(?:(?:{_COMMENT}|[^"\]}}/`]++|[/`])*+(?:{_STRING}|[\]}}]))*+')
"""Text that ends outside any string or comment, and not between a last comma and its bracket."""


def is_json(document: Document) -> bool:
    head = [line for line in document.head if not line.startswith(_WRAPPING)] or document.head
    return bool(_OPENING.match(head[0])) or sum(line.startswith('{"') for line in head) >= len(head) / 2


def _values(text: str, decoder: json.JSONDecoder, place: str) -> list[Any]:
    """Usually one; `cat` puts two on a line when a file lacks its last newline."""
    values, at = [], 0
    try:
        while (at := next(_BETWEEN.finditer(text, at)).end()) < len(text):
            value, at = decoder.raw_decode(text, at)
            values.append(value)
    except RecursionError:
        raise too_deep(place) from None
    return values


def _is_json_lines(head: list[str]) -> bool:
    def is_whole(line: str) -> bool:
        try:
            return line.startswith(("{", "[")) and bool(_values(line, json.JSONDecoder(strict=False), ""))
        except (ValueError, BodebError):
            return False

    first = [line.strip() for line in head if not line.startswith(_WRAPPING)][:20]
    if len(first) < 2 or first[0] in ("[", "{"):
        return False
    return is_whole(first[0]) or sum(is_whole(line) and line[-1] != "," for line in first) >= len(first) / 2


def _strict(found: re.Match[str]) -> str:
    """`NaN`, a bare line break or half an emoji, as the text that Python would have made of it."""
    odd = found["odd"] and json.dumps(encodable(as_text(json.loads(found["odd"], strict=False))))
    return found["strict"] + (odd or "")


class Events:
    """The parser's events, from which values are built one at a time, each within the limit on a record."""

    def __init__(self, stream: IO[str], name: str, number: Callable[[str], Any]) -> None:
        self.name, self.number = name, number
        self.line, self.taken = 1, 0
        self.events = ijson.basic_parse(ijson.from_iter(self._blocks(stream)), multiple_values=True)

    def _blocks(self, stream: IO[str]) -> Iterator[bytes]:
        text = ""
        while more := stream.read(_BLOCK + min(len(text), 2**20)):
            self.line, self.taken = self.line + more.count("\n"), self.taken + len(more)
            if self.taken > RECORD_CHARACTERS:
                raise too_long(f"{self.name}, line {self.line}")
            text += more
            if whole := next(_WHOLE_TOKENS.finditer(text))[0]:
                yield _LAX.sub(_strict, whole).encode()
                text = text[len(whole) :]
        yield _LAX.sub(_strict, text).encode()

    def until(self, end: str) -> Iterator[tuple[str, Any]]:
        return takewhile(lambda event: event[0] != end, self.events)

    def members(self) -> Iterator[tuple[str, str, Any]]:
        """Each key of the object just opened, with its value's first event."""
        for _, key in self.until("end_map"):
            self.taken = 0
            yield key, *next(self.events)

    def items(self) -> Iterator[Any]:
        for event in self.until("end_array"):
            self.taken = 0
            yield self.built(*event)

    def built(self, event: str, value: Any) -> Any:
        if event == "start_map":
            return {key: self.built(*next(self.events)) for _, key in self.until("end_map")}
        if event == "start_array":
            return [self.built(*item) for item in self.until("end_array")]
        return self.number(str(value)) if event == "number" else value


@contextmanager
def streamed(document: Document, number: Callable[[str], Any] = Number) -> Iterator[Events]:
    with document.text() as stream:
        events = Events(stream, document.name, number)
        try:
            yield events
        except RecursionError:
            raise too_deep(document.name) from None
        except (ijson.JSONError, json.JSONDecodeError) as error:
            problem = " ".join(" ".join(str(getattr(error, "msg", error)).split("\n")[:2]).split())
            raise _invalid(f"{document.name}, before line {events.line}", problem) from None


def _invalid(place: str, problem: str) -> BodebError:
    return BodebError(f"{place}: not valid JSON ({problem}). Repair it there.")


def _pieces(events: Events, opening: str, split: str | None) -> Iterator[Record]:
    """The items of an array, or the members of an object that is too large to hold at once."""
    if opening == "start_array":
        yield from (Record(item, f"item {at}", split) for at, item in enumerate(events.items(), 1))
    for key, event, value in events.members() if opening == "start_map" else ():
        if event == "start_map" and (split_called(key) or key in WRAPPERS):
            yield from _pieces(events, event, split_called(key) or split)
            continue
        items = events.items()
        value = (
            list(islice(items, CONVERSATION_TURNS)) if event == "start_array" else events.built(event, value)
        )
        if isinstance(value, list) and len(value) == CONVERSATION_TURNS:
            numbered = enumerate(chain(value, items))
            yield from (Record(item, f"{key}[{at}]", split_called(key) or split) for at, item in numbered)
        else:
            yield from members_of(key, value, Record(None, "the top", split))


def json_records(
    document: Document, reject: Callable[[str, int], None], number: Callable[[str], Any] = Number
) -> Iterator[Record]:
    """Each line's value, or each item of an array. `reject` is told of a damaged line."""
    decoder = json.JSONDecoder(parse_int=number, parse_float=number, strict=False)
    lines = (line for _, line in document.lines() if line.strip())
    # A whole corpus may be one line.
    if "\n" in document.opening.strip() and _is_json_lines(list(islice(lines, 30))):
        for at, line in document.lines():
            try:
                yield from (
                    Record(value, at) for value in _values(line, decoder, f"{document.name}, line {at}")
                )
            except json.JSONDecodeError:
                reject("lines that are not valid JSON", at)
    elif document.size > RECORD_CHARACTERS:
        with streamed(document, number) as events:
            for opening, _ in events.events:
                yield from _pieces(events, opening, None)
    else:
        with document.text() as stream:
            text = _LAX.sub(r"\g<strict>\g<odd>", stream.read())
        try:
            values = _values(text, decoder, document.name)
        except json.JSONDecodeError as error:
            raise _invalid(f"{document.name}, line {error.lineno}", error.msg.lower()) from None
        items = chain.from_iterable(value if isinstance(value, list) else [value] for value in values)
        is_array = [*map(type, values)] != [dict]
        yield from (Record(item, f"item {at}" if is_array else 1) for at, item in enumerate(items, 1))


def read_json(document: Document, reading: Reading) -> Iterator[Draft]:
    return read_records(json_records(document, reading.reject), reading)
