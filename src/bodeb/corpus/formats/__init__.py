"""Records to dialogues: the table of formats, each with `matches(document)` and `read(document, reading)`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from bodeb.corpus.formats import generated, subtitles, tables, transcripts
from bodeb.corpus.formats import turn_lines as lines
from bodeb.corpus.formats.chat_logs import CHAT_LOGS
from bodeb.corpus.formats.containers import records_in
from bodeb.corpus.formats.messengers import MESSENGERS
from bodeb.corpus.formats.records import RecordParser
from bodeb.corpus.formats.shapes import CHATBOTS
from bodeb.corpus.reading import RawDialogue, Reading
from bodeb.corpus.sources.document import Document, UnknownFormat
from bodeb.corpus.sources.json_values import is_json
from bodeb.support.errors import BodebError


class Format(NamedTuple):
    matches: Callable[[Document], bool]
    read: Callable[[Document, Reading], Iterator[RawDialogue]]


# The first that matches reads the file, so the more particular come first.
FORMATS: dict[str, Any] = {
    "generated": generated,
    **MESSENGERS,
    "json": Format(is_json, lambda file, reading: RecordParser(reading).read(records_in(file, reading))),
    **CHAT_LOGS,
    "subtitles": subtitles,
    "dialogpt": Format(lines.is_dialogpt, lines.read_dialogpt),
    "cornell": Format(partial(lines.has_lines, pattern=lines.CORNELL), lines.read_cornell),
    "ubuntu": Format(lines.is_ubuntu, lines.read_ubuntu),
    "table": tables,
    "dailydialog": Format(partial(lines.has_lines, pattern=lines.DAILYDIALOG), lines.read_dailydialog),
    "parlai": Format(lines.is_parlai, lines.read_parlai),
    "transcript": transcripts,
    "tabs": Format(lines.is_tabs, lines.read_tabs),
    "lines": Format(lambda document: False, lines.read_lines),  # Any text at all would match.
}
_ALIASES = {
    **dict.fromkeys(("jsonl", "chatgpt", "claude", "openassistant"), "json"),
    **dict.fromkeys(("csv", "xlsx", "parquet", "empatheticdialogues"), "table"),
    "personachat": "parlai",
    "instagram": "messenger",
}


def is_an_apps_chat(document: Document) -> bool:
    """Whether it is known to be conversation by the app that wrote it, and not guessed to be."""
    try:
        is_chatbots = any(document.has_keys(shape.keys) for shape in CHATBOTS)
        apps = (FORMATS[name] for name in (*MESSENGERS, *CHAT_LOGS))
        return is_chatbots or (bool(document.head) and any(app.matches(document) for app in apps))
    except BodebError:  # An attachment need not be text.
        return False


def name_of(document: Document) -> str | None:
    """The format that the flags name, or else the first that matches."""
    options = document.options
    name = options.format and _ALIASES.get(options.format.lower(), options.format.lower())
    if name and name not in FORMATS:
        raise BodebError(f"There is no format called {options.format!r}. Choose from {', '.join(FORMATS)}.")
    if name in (None, "json", "table") and not options.names_columns and generated.matches(document):
        return "generated"
    if document.is_spreadsheet:
        return "table"
    if not name and document.head[0].lower().startswith(("<!doctype html", "<html")):
        raise UnknownFormat(f"{document.name} is a web page. Export the chat again, choosing JSON.")
    candidates = ("json", "table") if options.names_columns else list(FORMATS)[1:]
    return name or next((name for name in candidates if FORMATS[name].matches(document)), None)


def read(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    if not (document.is_spreadsheet or document.head):
        reading.skip("empty files")
        return
    if (name := name_of(document)) is None:
        raise tables.explain_refusal(document)
    if not document.is_spreadsheet:
        reading.encodings[document.encoding] += 1
    reading.formats[name] += 1
    yield from FORMATS[name].read(document, reading)
