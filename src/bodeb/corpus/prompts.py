"""A source that holds prompts alone, for `generate` to answer: in order, unmasked and never cached."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

from more_itertools import peekable

from bodeb.corpus import formats
from bodeb.corpus.formats import tables, vocabulary
from bodeb.corpus.formats.containers import object_records, records_in, unwrapped
from bodeb.corpus.formats.generated import is_data_set
from bodeb.corpus.formats.layouts import Layout, choose_layout
from bodeb.corpus.formats.shapes import shape_of
from bodeb.corpus.formats.sides import ROLES
from bodeb.corpus.formats.transcripts import is_surely_talk
from bodeb.corpus.formats.turns import context_turns, turns_of
from bodeb.corpus.formats.values import Unreadable, as_text, find_key, parsed_list
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import SIDES, Reading, Record
from bodeb.corpus.sources.document import Document, UnknownFormat
from bodeb.corpus.sources.files import FileSource, resolve
from bodeb.corpus.sources.json_values import is_json
from bodeb.corpus.sources.table import column_key, header_delimiter, read_tables
from bodeb.support.text import encodable

_CHATS = ("messages", "conversations", "conversation")
_PLAIN = "prompt prompts instruction instructions question questions query queries input inputs"
_GENERAL = "usermessage userinput inputtext text message utterance content sentence"
_NAMES = (*_PLAIN.split(), *_CHATS, *_GENERAL.split())


class Asked(NamedTuple):
    turns: tuple[str, ...]
    """They alternate, and the last is the user's."""
    system: str | None
    carried: dict[str, Any]
    """The record's other columns, as they were."""


class _NotPrompts(Exception):
    """The source is a corpus, or nothing that we know."""


def _prompt_key(keys: Any, options: CorpusOptions) -> Any:
    flagged = options.prompt_column or options.text_column
    return find_key(keys, [column_key(flagged)] if flagged else _NAMES)


def _records(document: Document, reading: Reading, certain: bool) -> Iterator[Record]:
    def is_header(keys: list[str]) -> bool:
        return _prompt_key(keys, options) is not None and max(map(len, keys)) < 40

    options, name = document.options, formats.name_of(document)
    if is_json(document):
        if name not in ("json", "generated"):
            raise _NotPrompts
        return unwrapped(records_in(document, reading, json.loads), (*vocabulary.WRAPPERS, *_PLAIN.split()))
    is_table = document.is_spreadsheet or options.names_columns or tables.SUFFIX.search(document.name)
    # In a text file, and in one that looks like turns, only a plain first line is a header.
    is_bare = any(map(tables.BARE.fullmatch, document.head[:1]))
    has_plain_header = is_bare and header_delimiter(document, is_header, within=1)
    if has_plain_header or (is_table and name in (None, "table", "generated")):
        # A title such as `Prompts` may stand above a wider header.
        wide = peekable(read_tables(document, lambda keys: is_header(keys) and len({*keys} - {""}) > 1))
        found = wide or read_tables(document, is_header)
        rows = (tables.table_records(each, reading, _prompt_key(each.header, options)) for each in found)
        return chain.from_iterable(rows)
    # Prompts have commas and colons too: `Hello, where is my order?` and `Translate: good morning`.
    is_prose = name == "table" and not (is_table or "\t" in document.head[0])
    is_doubtful = is_prose and not tables.has_header(document, surely=not is_bare)
    is_doubtful |= name == "transcript" and not is_surely_talk(document)
    if is_table or (not certain and (options.format or (name and not is_doubtful))):
        raise _NotPrompts
    return (Record(line.strip(), number) for number, line in document.lines() if line.strip())


def _from_messages(messages: Any, certain: bool) -> tuple[list[str], str]:
    """The turns up to the user's last, and the system prompt. Turns that name no one end with the user's."""
    turns = [turn for turn in turns_of(messages) or () if not turn.aside and turn.text.strip()]
    speakers = (turn.role or turn.speaker or SIDES[at % 2] for at, turn in enumerate(turns, 1 - len(turns)))
    said = [(ROLES.get(column_key(name)), turn.text) for name, turn in zip(speakers, turns, strict=True)]
    spoken = [each for each in said if each[0] in SIDES]
    while certain and spoken and spoken[-1][0] != "user":
        spoken.pop()
    if not spoken or spoken[-1][0] != "user":
        raise _NotPrompts
    runs = groupby(spoken, lambda each: each[0])
    system = "\n".join(text for role, text in said if role == "system")
    return ["\n\n".join(text for _, text in run) for _, run in runs], system


def _asked(value: Any, options: CorpusOptions, certain: bool) -> Asked:
    if not isinstance(value, Mapping):
        value = {"prompt" if isinstance(value, str) else "messages": value}
        options = CorpusOptions()
    key, system_key = _prompt_key(value, options), find_key(value, vocabulary.SYSTEM[:4])
    if key is None:
        raise _NotPrompts
    name, given = column_key(str(key)), value[key]
    if name in _CHATS or not isinstance(given, str):
        given = parsed_list(given)
    if name in _CHATS and not isinstance(given, str | list | tuple | Mapping):
        raise _NotPrompts
    if isinstance(given, list | tuple | Mapping):
        is_bare = not (isinstance(given, Mapping) or any(isinstance(item, Mapping) for item in given))
        if is_bare and name in _CHATS and not certain:  # Nothing says whose the last turn is.
            raise _NotPrompts
        turns, system = _from_messages(given, certain)
    else:
        addition = as_text(value.get("input")) if name == "instruction" else ""  # Alpaca's
        turns, system = ["\n\n".join(filter(None, (as_text(given), addition)))], ""
    system = "\n".join(filter(str.strip, (as_text(value.get(system_key)), system)))
    carried = {str(column): each for column, each in value.items() if column not in (key, system_key)}
    return Asked(tuple(map(encodable, turns)), encodable(system) or None, carried)


def _is_a_corpus(first: list[Any], options: CorpusOptions) -> bool:
    """Whether these records have replies, or are turns of conversations or whole transcripts."""
    if all(isinstance(value, str) and "\n" in value.strip() and context_turns(value) for value in first):
        return True
    if not (records := [value for value in first if isinstance(value, Mapping)]):
        return False
    if shape_of(tuple(records[0])) or is_data_set(records[0]):
        return True
    layout, key = choose_layout(records, options) or Layout(), _prompt_key(records[0], options)
    if layout.conversation is not None and layout.response is None:
        return layout.conversation != key or isinstance(parsed_list(records[0][key]), str)
    if layout.text is not None:  # EmpatheticDialogues' turns have a `prompt` beside them.
        return layout.text == key or bool(layout.group or layout.parts or layout.order)
    return any(as_text(record.get(layout.response)).strip() for record in records)


def _all_asked(records: Iterator[Record], reading: Reading, certain: bool) -> Iterator[Asked]:
    first = list(islice(records, 200))
    if not first or (not certain and _is_a_corpus([record.value for record in first], reading.options)):
        raise _NotPrompts
    for value, place, *_ in chain(first, records):
        yield (asked := _asked(value, reading.options, certain))
        if not asked.turns[-1].strip():
            reading.reject("a blank prompt", place)
    # Only now is it known not to be a corpus, in which a bad record is passed over.
    reading.insist("Mend or delete it, so that no prompt is lost.")


def read_prompts(given: Any, options: CorpusOptions, *, certain: bool = False) -> list[Asked] | None:
    """None for a corpus of conversations, or of questions with answers. With `certain`, whatever can be a prompt is."""
    source = resolve(given)
    reading = Reading(options, source.name)
    if isinstance(source, FileSource):
        files = () if source.is_known else source.documents(reading)
        parts = (_records(file, reading, certain) for _, file in files if file.is_spreadsheet or file.head)
    else:  # A look at an iterator would use it up.
        may_look = isinstance(source.items, Iterable) and (certain or not isinstance(source.items, Iterator))
        parts = (object_records(items) for items in [source.items] if may_look)
    with suppress(_NotPrompts, UnknownFormat, Unreadable, RecursionError):
        return [asked for records in parts for asked in _all_asked(records, reading, certain)] or None
    return None
