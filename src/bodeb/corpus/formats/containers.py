"""The records in whatever holds them: a JSON file's lines, an array, an object's members, or Python's values."""

import json
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from more_itertools import spy

from bodeb.corpus.formats import vocabulary
from bodeb.corpus.formats.turns import is_exchange, is_turn, turns_of
from bodeb.corpus.formats.values import find_key
from bodeb.corpus.reading import CONVERSATION_TURNS, Reading, Record
from bodeb.corpus.sources.document import RECORD_CHARACTERS, Document
from bodeb.corpus.sources.json_values import JsonText, Number, is_json_lines, line_values
from bodeb.corpus.sources.table import column_key
from bodeb.corpus.splits import split_called, split_in_path
from bodeb.support.errors import BodebError


def object_records(source: Any) -> Iterator[Record]:
    """From a list, a `datasets.Dataset`, a data frame, or a mapping from splits to those."""
    splits = {name: split_in_path(str(name)) for name in source} if isinstance(source, Mapping) else {}
    if splits and not any(splits.values()) and all(isinstance(source[key], list | Mapping) for key in splits):
        yield Record(source, "the mapping")
        return
    for name, items in source.items() if splits else [("", source)]:
        if hasattr(items, "columns") and hasattr(items, "to_dict"):
            items = items.to_dict("records")
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise BodebError(f"A corpus is a path, name, dataset or list, not {type(items).__name__}.")
        label = f"{name} item".strip()
        yield from (Record(item, f"{label} {at}", splits.get(name)) for at, item in enumerate(items, 1))


def holding_conversations(value: Mapping[Any, Any]) -> dict[Any, Any]:
    """The members of an object that may hold some: by id, by split, or under a key such as `data`."""
    inner = {key: part for key, part in value.items() if _may_hold_conversations(part)}
    strings = [key for key, part in inner.items() if isinstance(part, list) and _is_one_turn(part[0])]
    is_all_lists = len(inner) >= len(value) / 2 and all(isinstance(part, list) for part in value.values())
    # Beside other kinds of value, a list of strings is more likely tags than turns. Answers with no question never are.
    answers = find_key(strings, vocabulary.ANSWERS + vocabulary.RESPONSE)
    unwanted = {answers} if is_all_lists or len(inner) > 4 else set(strings)
    return {key: part for key, part in inner.items() if key not in unwanted}


def _may_hold_conversations(value: Any) -> bool:
    if isinstance(value, Mapping):
        known = find_key(value, vocabulary.CONVERSATION + vocabulary.RESPONSE + vocabulary.TEXT)
        return known is not None or any(isinstance(part, list | Mapping) for part in value.values())
    if isinstance(value, list):
        return bool(value) and (isinstance(value[0], list | Mapping) or is_turn(value[0]))
    return isinstance(value, str) and turns_of(value) is not None


def _is_one_turn(item: Any) -> bool:
    return isinstance(item, str) and turns_of(item) is None


def _is_one_conversation(key: Any, first: Any) -> bool:
    if not isinstance(first, Mapping):
        return _is_one_turn(first)
    has_boundaries = any(vocabulary.CONVERSATION_ID.fullmatch(column_key(str(name))) for name in first)
    is_wrapper = column_key(str(key)) in vocabulary.WRAPPERS
    return is_turn(first) and not (is_wrapper or has_boundaries or is_exchange(first))


def members_of(key: Any, value: Any, within: Record) -> Iterator[Record]:
    """The records under one key of an object."""
    place, split = within.place, split_called(key)
    where = f"line {place}" if isinstance(place, int) else place.partition(", at ")[0]
    where = f"{where}, at {str(key)[:60]}"
    if isinstance(value, list) and value and (split or not _is_one_conversation(key, value[0])):
        yield from (Record(item, f"{where}[{at}]", split or within.split) for at, item in enumerate(value))
    else:
        yield Record(value, where, split or within.split, None if split else str(key))


def _members(text: JsonText, split: str | None) -> Iterator[Record]:
    """Of an object too large to hold."""
    for key in text.parts():
        if text.next_mark() == "{" and (split_called(key) or key in vocabulary.WRAPPERS):
            yield from _members(text, split_called(key) or split)
            continue
        items = text.items()
        value = list(islice(items, CONVERSATION_TURNS)) if text.next_mark() == "[" else text.value()
        if isinstance(value, list) and len(value) == CONVERSATION_TURNS:
            numbered = enumerate(chain(value, items))
            yield from (Record(item, f"{key}[{at}]", split_called(key) or split) for at, item in numbered)
        else:
            yield from members_of(key, value, Record(None, "the top", split))


def records_in(document: Document, reading: Reading, number: Any = Number) -> Iterator[Record]:
    if is_json_lines(document):
        decoder = json.JSONDecoder(parse_int=number, parse_float=number, strict=False)
        for at, line in document.lines():
            if (values := line_values(line, decoder)) is None:
                reading.reject("lines that are not valid JSON", at)
            yield from (Record(value, at) for value in values or ())
        return
    with document.text() as stream:
        text, count = JsonText(stream, document.name, number), 0
        while mark := text.next_mark():
            if mark == "{" and document.size > RECORD_CHARACTERS:
                yield from _members(text, None)
                continue
            for count, item in enumerate(text.items() if mark == "[" else [text.value()], count + 1):  # noqa: B020
                yield Record(item, f"item {count}" if mark == "[" or count > 1 else 1)


def unwrapped(records: Iterator[Record], keys: Container[str] | None = None) -> Iterator[Record]:
    """The items of a file's one list, where that stands under a key, as in `{"data": [...]}`."""
    first, records = spy(records, 2)
    match [record.value for record in first]:
        case [dict() as wrapper] if [type(value) for value in wrapper.values()] == [list]:
            [(key, items)] = wrapper.items()
            if keys is None or key in keys:
                return (Record(item, f"item {at}") for at, item in enumerate(items, 1))
    return records
