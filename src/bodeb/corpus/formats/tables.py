"""CSV, TSV, xlsx and Parquet, with a turn, a pair or a whole conversation in each row."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import islice, pairwise

from more_itertools import peekable, rstrip

from bodeb.corpus.formats import vocabulary
from bodeb.corpus.formats.layouts import HOW_TO_NAME_COLUMNS, names_a_layout
from bodeb.corpus.formats.records import RecordParser
from bodeb.corpus.formats.transcripts import cell_turns
from bodeb.corpus.formats.values import find_key, is_number, looks_like_name
from bodeb.corpus.reading import RawDialogue, Reading, Record
from bodeb.corpus.sources.document import Document, UnknownFormat
from bodeb.corpus.sources.spreadsheets import sheets
from bodeb.corpus.sources.table import (
    HeaderTest,
    Table,
    column_key,
    head_rows,
    header_delimiter,
    read_tables,
    regular_rows,
)
from bodeb.corpus.splits import split_called

SUFFIX = re.compile(r"(?i)\.[ct]sv(?:\.\w+)?$")
BARE = re.compile(r'[\w ,;\t|"]+')
"""A line with no punctuation but delimiters, as a header is."""
_STAMP = re.compile(r":|\d[-/.]\d+[-/.]\d")


def _first_rows(document: Document) -> Iterator[list[list[str]]]:
    """Of each sheet, or by each delimiter."""
    if document.is_workbook:
        return ([cells for _, cells in islice(rows, 10)] for _, rows in sheets(document))
    return (head_rows(document, mark)[:10] for mark in document.options.delimiters)


def _header_tests(document: Document) -> list[HeaderTest]:
    """A header with one known name is tried second, since a title can be that one word too."""

    def names_a_text(keys: list[str]) -> bool:
        top = ([*map(column_key, row)] for rows in _first_rows(document) for row in rows[:3])
        return bool({*keys} & {*vocabulary.TEXT, *vocabulary.CONVERSATION}) and (not head or keys in top)

    options, head = document.options, document.head
    tests: list[HeaderTest] = [lambda keys: document.is_parquet or names_a_layout(keys, options)]
    is_quoted = any(line.startswith('"') for line in head[1:3])
    is_bare = not head or (BARE.fullmatch(head[0]) and re.search("[,;\t|]", head[0]))
    is_declared = options.format or SUFFIX.search(document.name)
    return [*tests, names_a_text] if is_declared or is_quoted or is_bare else tests


def is_speaker_column(cells: Sequence[str]) -> bool:
    return len(cells) > 3 and all(map(looks_like_name, cells)) and 1 < len(set(cells)) <= len(cells) / 2


def _is_names_and_lines(document: Document) -> bool:
    _, rows = regular_rows(document, document.options.delimiters)
    names = [row[0] for row in rows if len(row) == 2]
    has_figures = names and (any(map(is_number, names + rows[0])) or any(map(_STAMP.search, names)))
    return is_speaker_column(names) and names[0] in names[1:] and not has_figures


def _transcript_column(document: Document) -> str | None:
    """Under a header that says nothing, a column of transcripts is the text column."""
    tests = _header_tests(document)
    for rows in [] if document.options.names_columns else _first_rows(document):
        for header, row in pairwise(rows):
            if any(test([*map(column_key, header)]) for test in tests) or "\n" in "".join(header):
                break
            cells = zip(header, row, strict=False)
            if len(found := [name for name, cell in cells if "\n" in cell and cell_turns(cell)]) > 1:
                names = " and ".join(found)
                raise UnknownFormat(f"{document.name} has transcripts in {names}. Choose with --text-column.")
            if found:
                return found[0]
    return None


def has_header(document: Document, *, surely: bool = False) -> bool:
    tests = _header_tests(document)[: 1 if surely else None]
    return bool(_transcript_column(document)) or any(header_delimiter(document, test) for test in tests)


def matches(document: Document) -> bool:
    return bool(document.options.columns) or has_header(document) or _is_names_and_lines(document)


def table_records(table: Table, reading: Reading, last_needed: str | None = None) -> Iterator[Record]:
    """A row must reach the column `last_needed`: by default its reply or text."""
    names = list(rstrip(table.header, lambda name: not name.strip())) or [""]
    header = [
        name if name and name not in names[:at] else f"{name} (column {at + 1})".strip()
        for at, name in enumerate(names)
    ]
    text_column = reading.options.text_column
    text = find_key(header, [column_key(text_column)] if text_column else vocabulary.TEXT)
    reply = last_needed or find_key(header, vocabulary.RESPONSE)
    ends_in_text = len(header) == 1 or (text == header[-1] and not reply)
    spare_cells = header[-1] == "tags" and "utterance_idx" in header  # EmpatheticDialogues' candidates
    needed = header.index(reply or text) + 1 if (reply or text) and table.delimiter else 0
    split, sheet = split_called(table.sheet), f"sheet {table.sheet}, " if table.sheet else ""
    for number, cells in table.rows:
        place = number if table.delimiter else f"{sheet}row {number}"
        width = len(table.header) if table.delimiter else len(cells)
        has_more = any(str(cell).strip() for cell in cells[width + spare_cells :])
        if has_more and ends_in_text and table.delimiter:
            # Typed by hand, with no quotes around a line that has commas.
            reading.note("rows whose last cell had an unquoted delimiter", place)
            cells = [*cells[: len(header) - 1], table.delimiter.join(cells[len(header) - 1 :])]
        if len(cells) < needed:
            reading.reject("rows with too few cells", place)
        elif has_more and not ends_in_text:
            reading.reject("rows with more cells than the header (quote those with a delimiter)", place)
        else:
            yield Record(dict(zip(header, cells + [""] * len(header), strict=False)), place, split)


def read(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    document, options = copy(document), document.options
    if column := _transcript_column(document):
        document.options = options.model_copy(update={"text_column": column})
    elif not (options.columns or has_header(document)) and _is_names_and_lines(document):
        document.options = options.model_copy(update={"columns": "speaker,text"})
    unread = [name for name, _ in sheets(document)] if document.is_workbook else []
    if unread and options.sheet and options.sheet not in unread:
        raise UnknownFormat(f"{document.name} has no sheet {options.sheet!r}; it has {', '.join(unread)}.")
    found = (peekable(read_tables(document, test)) for test in _header_tests(document))
    if (tables := next(filter(None, found), None)) is None:
        raise explain_refusal(document)
    for table in tables:
        unread = [name for name in unread if name != table.sheet and not options.sheet]
        yield from RecordParser(reading, document.options).read(table_records(table, reading))
    for name in unread:
        reading.skip("sheets with no known columns", f"sheet {name}")


def explain_refusal(document: Document) -> UnknownFormat:
    """Why no format took the file, and the flags that would settle it."""
    regular = regular_rows(document, document.options.delimiters)[1]
    rows = (row for each in _first_rows(document) for row in each) if document.is_workbook else regular
    if first := next((row for row in rows if len(row) > 1), None):
        cells = " | ".join(cell.strip()[:30] for cell in first[:12])
        return UnknownFormat(
            f"{document.name} looks like a table, but its first row ({cells}) does not name the columns "
            f"needed. Name them with {HOW_TO_NAME_COLUMNS}. If it has no header, use --columns, as in "
            "--columns prompt,response; if each row is a conversation, --format tabs with its --delimiter."
        )
    return UnknownFormat(
        f"{document.name} is in no known format. Use JSON, a table with a header, `Name: text` lines, or a "
        "conversation a line with tabs between turns (for another separator, --format tabs --delimiter). "
        "For a bare turn on each line, pass --format lines."
    )
