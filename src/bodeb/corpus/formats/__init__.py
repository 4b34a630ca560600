"""The table of formats. Each has `matches(document)` and `read(document, reading)`."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from bodeb.corpus.encoding import Document, UnknownFormat
from bodeb.corpus.formats import (
    cornell,
    dailydialog,
    dialogpt,
    discord_text,
    empathetic,
    line,
    lines,
    parlai,
    subtitles,
    tables,
    tabs,
    transcript,
    ubuntu,
    whatsapp,
)
from bodeb.corpus.formats.messengers import MESSENGERS
from bodeb.corpus.json_text import is_json, read_json
from bodeb.corpus.reading import Draft, Reading
from bodeb.corpus.spreadsheets import is_parquet, is_workbook
from bodeb.support.errors import BodebError

# The first that matches reads the file, so the more particular come first.
FORMATS: dict[str, Any] = {
    **MESSENGERS,
    "json": SimpleNamespace(matches=is_json, read=read_json),
    "whatsapp": whatsapp,
    "line": line,
    "discord-text": discord_text,
    "subtitles": subtitles,
    "dialogpt": dialogpt,
    "cornell": cornell,
    "ubuntu": ubuntu,
    "empatheticdialogues": empathetic,
    "table": tables,
    "dailydialog": dailydialog,
    "parlai": parlai,
    "transcript": transcript,
    "tabs": tabs,
    "lines": lines,
}
_WITH_COLUMNS = ("json", "empatheticdialogues", "table")
_ALIASES = {
    **dict.fromkeys(("jsonl", "chatgpt", "claude", "openassistant"), "json"),
    **dict.fromkeys(("csv", "xlsx", "parquet"), "table"),
    "personachat": "parlai",
    "instagram": "messenger",
}


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    options = document.options
    name = options.format and _ALIASES.get(options.format.lower(), options.format.lower())
    if name and name not in FORMATS:
        raise BodebError(f"There is no format called {options.format!r}. Choose from {', '.join(FORMATS)}.")
    if is_parquet(document) or is_workbook(document):
        name = "table"
    elif not document.head:
        reading.skip("empty files", None)
        return
    elif not name and document.head[0].lower().startswith(("<!doctype html", "<html")):
        raise UnknownFormat(f"{document.name} is a web page. Export the chat again, choosing JSON.")
    else:
        candidates = _WITH_COLUMNS if options.names_columns else FORMATS
        name = name or next((name for name in candidates if FORMATS[name].matches(document)), None)
        if name is None:
            raise tables.explain_refusal(document)
        reading.encodings[document.encoding] += 1
    reading.formats[name] += 1
    yield from FORMATS[name].read(document, reading)
