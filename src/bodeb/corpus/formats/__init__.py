"""The table of formats. Each is a module with `matches(document, options)` and `read(document, reading)`."""

from collections.abc import Iterator
from types import ModuleType

from bodeb.corpus.encoding import Document
from bodeb.corpus.formats import (
    cornell,
    dailydialog,
    empathetic,
    json_records,
    lines,
    parlai,
    tables,
    tabs,
    transcript,
    ubuntu,
)
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import Draft, Reading
from bodeb.corpus.spreadsheets import is_parquet, is_workbook
from bodeb.support.errors import BodebError

# The first that matches reads the file, so the more particular come first.
FORMATS: dict[str, ModuleType] = {
    "json": json_records,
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
_ALIASES = {"jsonl": "json", "csv": "table", "xlsx": "table", "parquet": "table", "personachat": "parlai"}


def _detect(document: Document, options: CorpusOptions) -> str | None:
    names_columns = any(value for flag, value in options if flag.endswith(("_column", "columns")))
    candidates = _WITH_COLUMNS if names_columns else FORMATS
    return next((name for name in candidates if FORMATS[name].matches(document, options)), None)


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    options = reading.options
    name = options.format and _ALIASES.get(options.format.lower(), options.format.lower())
    if name and name not in FORMATS:
        raise BodebError(f"There is no format called {options.format!r}. Choose from {', '.join(FORMATS)}.")
    if is_parquet(document) or is_workbook(document):
        name = "table"
    elif not document.head:
        reading.skip("empty files", None)
        return
    else:
        name = name or _detect(document, options)
        if name is None:
            raise tables.explain_refusal(document, options)
        reading.encodings[document.encoding] += 1
    reading.formats[name] += 1
    yield from FORMATS[name].read(document, reading)
