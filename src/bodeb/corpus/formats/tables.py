"""CSV, TSV, xlsx and Parquet, with a turn, a pair or a whole conversation in each row."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

from more_itertools import peekable

from bodeb.corpus import vocabulary
from bodeb.corpus.encoding import Document, UnknownFormat
from bodeb.corpus.layouts import HOW_TO_NAME_COLUMNS, names_a_layout
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import Draft, Reading, Record
from bodeb.corpus.records import read_records
from bodeb.corpus.splits import split_called
from bodeb.corpus.spreadsheets import is_parquet, is_workbook, sheets
from bodeb.corpus.table import (
    HeaderTest,
    Table,
    column_key,
    delimited_rows,
    find_header,
    head_rows,
    read_tables,
)
from bodeb.corpus.transcripts import cell_turns
from bodeb.corpus.turns import find_key, is_number, looks_like_name

_TABLE_SUFFIX = re.compile(r"(?i)\.[ct]sv(?:\.\w+)?$")
_STAMP = re.compile(r":|\d[-/.]\d+[-/.]\d")


def _names_a_text(keys: list[str]) -> bool:
    return bool({*keys} & {*vocabulary.TEXT, *vocabulary.CONVERSATION})


def _header_tests(document: Document, options: CorpusOptions) -> list[HeaderTest]:
    """A header with one known name is tried second, since a title can be that one word too."""
    tests: list[HeaderTest] = [lambda keys: names_a_layout(keys, options)]
    if is_parquet(document):
        return [lambda keys: True]
    if is_workbook(document):
        return [*tests, _names_a_text]
    is_quoted = any(line.startswith('"') for line in document.head[1:3])
    is_bare = re.fullmatch(r'[\w ,;\t|"]+', document.head[0]) and re.search("[,;\t|]", document.head[0])
    if options.format or _TABLE_SUFFIX.search(document.name) or is_quoted or is_bare:
        top = {tuple(map(column_key, row)) for rows in _first_rows(document) for row in rows[:3]}
        tests.append(lambda keys: _names_a_text(keys) and tuple(keys) in top)
    return tests


def regular_rows(document: Document, delimiters: str) -> tuple[str, list[list[str]]] | None:
    """The delimiter that cuts the first rows into equal numbers of cells, and those rows."""
    for delimiter in sorted(delimiters, key=lambda mark: mark == ","):  # Commas also occur in prose.
        rows = head_rows(document, delimiter)
        for width, count in Counter(map(len, rows)).most_common(1):
            if width > 1 and count >= 0.8 * len(rows):
                return delimiter, [row for row in rows if len(row) == width]
    return None


def is_speaker_column(cells: list[str]) -> bool:
    return len(cells) > 3 and all(map(looks_like_name, cells)) and 1 < len(set(cells)) <= len(cells) / 2


def _headerless(document: Document) -> tuple[str, list[str]] | None:
    """The delimiter and column names of a table with no header: as flagged, or plainly names and lines."""
    options, regular = document.options, regular_rows(document, document.options.delimiters)
    if options.columns:
        return regular[0] if regular else options.delimiter or ",", options.columns.split(",")
    if regular and len(regular[1][0]) == 2:
        names, texts = (list(cells) for cells in zip(*regular[1], strict=True))
        has_figures = any(map(is_number, names + texts[:1])) or any(map(_STAMP.search, names))
        if is_speaker_column(names) and names[0] in names[1:] and not has_figures:
            return regular[0], ["speaker", "text"]
    return None


def _first_rows(document: Document) -> Iterator[list[list[str]]]:
    """Of each sheet, or by each delimiter."""
    if is_workbook(document):
        return ([cells for _, cells in islice(rows, 10)] for _, rows in sheets(document))
    return (
        head_rows(document, mark)[:10] for mark in document.options.delimiters if not is_parquet(document)
    )


def _with_transcript_column(document: Document) -> CorpusOptions:
    """Under a header that says nothing, a column of transcripts is the text column."""
    options = document.options
    tests = _header_tests(document, options)
    for rows in [] if options.names_columns else _first_rows(document):
        for header, row in pairwise(rows):
            if any(test([*map(column_key, header)]) for test in tests) or "\n" in "".join(header):
                break
            found = [
                name for name, cell in zip(header, row, strict=False) if "\n" in cell and cell_turns(cell)
            ]
            if len(found) > 1:
                raise UnknownFormat(
                    f"{document.name} has transcripts in {' and '.join(found)}. Choose with --text-column."
                )
            if found:
                return options.model_copy(update={"text_column": found[0]})
    return options


def matches(document: Document) -> bool:
    tests = _header_tests(document, _with_transcript_column(document))
    return any(find_header(document, test) for test in tests) or bool(_headerless(document))


def _tables(document: Document, options: CorpusOptions) -> Iterator[Table]:
    def is_wanted(table: Table) -> bool:
        return not (table.sheet and options.sheet) or table.sheet == options.sheet

    for test in [] if options.columns and not is_parquet(document) else _header_tests(document, options):
        if tables := peekable(filter(is_wanted, read_tables(document, test))):
            return tables
    if is_workbook(document) and options.columns:
        header = options.columns.split(",")
        return filter(is_wanted, (Table(header, rows, sheet=name) for name, rows in sheets(document)))
    if is_workbook(document) or not (headerless := _headerless(document)):
        raise explain_refusal(document)
    return iter([Table(headerless[1], delimited_rows(document, headerless[0]), headerless[0])])


def table_records(table: Table, reading: Reading, spare_cells: int = 0) -> Iterator[Record]:
    header = list(table.header)
    while not header[-1].strip() and len(header) > 1:
        header.pop()
    header = [
        name if name and name not in header[:at] else f"{name} (column {at + 1})".strip()
        for at, name in enumerate(header)
    ]
    text_column = reading.options.text_column
    text = find_key(header, [column_key(text_column)] if text_column else vocabulary.TEXT)
    ends_in_text = text == header[-1] and not find_key(header, vocabulary.RESPONSE)
    last_needed = find_key(header, vocabulary.RESPONSE) or text
    needed = header.index(last_needed) + 1 if last_needed and table.delimiter else 0
    split, sheet = split_called(table.sheet), f"sheet {table.sheet}, " if table.sheet else ""
    for number, cells in table.rows:
        place = number if table.delimiter else f"{sheet}row {number}"
        width = len(table.header) if table.delimiter else len(cells)
        if len(cells) < needed:
            reading.reject("rows with too few cells", place)
            continue
        if any(str(cell).strip() for cell in cells[width + spare_cells :]):
            if not (ends_in_text and table.delimiter):
                reading.reject(
                    "rows with more cells than the header (quote cells that hold the delimiter)", place
                )
                continue
            # Typed by hand, with no quotes around a line that has commas.
            reading.note("rows whose last cell had an unquoted delimiter", place)
            cells = [*cells[: len(header) - 1], table.delimiter.join(cells[len(header) - 1 :])]
        yield Record(dict(zip(header, cells + [""] * len(header), strict=False)), place, split)


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    options = _with_transcript_column(document)
    unread = [name for name, _ in sheets(document)] if is_workbook(document) else []
    if unread and options.sheet and options.sheet not in unread:
        raise UnknownFormat(f"{document.name} has no sheet {options.sheet!r}; it has {', '.join(unread)}.")
    for table in _tables(document, options):
        unread = [name for name in unread if name != table.sheet and not options.sheet]
        yield from read_records(table_records(table, reading), reading, options)
    for name in unread:
        reading.skip("sheets with no known columns", f"sheet {name}")


def explain_refusal(document: Document) -> UnknownFormat:
    """Why no format took the file, and the flags that would settle it."""
    if is_workbook(document):
        first = next((cells for _, rows in sheets(document) for _, cells in rows if len(cells) > 1), None)
    else:
        regular = regular_rows(document, document.options.delimiters)
        first = regular[1][0] if regular else None
    if first:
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
