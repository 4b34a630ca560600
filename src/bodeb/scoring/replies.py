"""Replies from a file or from Python. A record that cannot be read stops the run: skipping it would
change every corpus-level score and put `--per-reply` out of step with its input."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bodeb.corpus import CorpusOptions
from bodeb.corpus.encoding import Document
from bodeb.corpus.json_text import is_json, json_records
from bodeb.corpus.reading import describe_place
from bodeb.corpus.spreadsheets import is_parquet, is_workbook
from bodeb.corpus.table import Table, column_key, read_tables
from bodeb.scoring.records import RecordReader
from bodeb.scoring.reply import ListedLayout, Reply, ReplyLayout
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

Replies = str | os.PathLike[str] | Iterable[Reply | Mapping[str, Any] | str]
Records = Iterator[tuple[str, Any]]
"""Each record with its place, for messages."""


def as_replies(replies: Replies, layout: ReplyLayout | None = None) -> list[Reply]:
    if isinstance(replies, str | os.PathLike):
        return read_replies(replies, layout)
    if isinstance(replies, Mapping):
        raise BodebError("Give a list of replies, each a dict with `context` and `response`, not one dict.")
    if hasattr(replies, "to_dict") and hasattr(replies, "iloc"):  # a DataFrame iterates over its header
        replies = replies.to_dict("records") if hasattr(replies, "columns") else list(replies)
    layout = layout or ReplyLayout()
    reader = RecordReader(layout)
    found = [
        each if isinstance(each, Reply) else reader.read(each, f"Reply {number}")
        for number, each in enumerate(replies, 1)
    ]
    if not found:
        raise BodebError("There are no replies to score.")
    return _completed(found, "the list", reader, layout)


def read_replies(path: str | os.PathLike[str], layout: ReplyLayout | None = None) -> list[Reply]:
    """Read JSON Lines, a JSON list, a table, or plain text with one reply a line."""
    layout = layout or ReplyLayout()
    reader = RecordReader(layout)
    document = _document(Path(path), layout)
    replies = [reader.read(record, place) for place, record in _records(document, reader, layout)]
    if not replies:
        raise BodebError(f"{document.name} holds no replies. `bodeb generate` writes a file to score.")
    encoding = "" if is_parquet(document) or is_workbook(document) else f"{document.encoding}; "
    log.info(f"Read {document.name} as {len(replies):,} replies ({encoding}{reader.describe()}).")
    return _completed(replies, document.name, reader, layout)


def _document(path: Path, layout: ReplyLayout) -> Document:
    if not path.exists() or path.is_dir():
        raise BodebError(
            f"{path} {'is a folder' if path.is_dir() else 'does not exist'}. Give the path of a file."
        )
    return Document(path, options=CorpusOptions(encoding=layout.encoding))


def _records(document: Document, reader: RecordReader, layout: ReplyLayout) -> Records:
    suffix = Path(document.name).suffix.lower()
    is_binary = is_parquet(document) or is_workbook(document)
    if not is_binary and not document.head:
        return iter(())
    if not is_binary and is_json(document):
        return _json_records(document)
    must_be_table = is_binary or suffix in (".csv", ".tsv") or bool(layout.response_column)

    def is_header(keys: list[str]) -> bool:
        # In a text file, a line that says only "Answer" is a reply.
        others = reader.candidates(keys, "context") or reader.candidates(keys, "reference")
        return bool(reader.candidates(keys, "response") and (others or must_be_table))

    tables = [(table, list(table.rows)) for table in read_tables(document, is_header)]
    if len(tables) > 1:
        raise BodebError(
            f"{document.name} has replies on {len(tables)} sheets. Save each as a file of its own."
        )
    if tables:
        return _table_records(document.name, *tables[0], reader)
    if must_be_table:
        raise BodebError(
            f"{document.name} has no {layout.response_column or 'response'!r} column. Add a header row "
            "such as context,response,reference, or name the column with --response-column."
        )
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _json_records(document)
    lines = [line for _, line in document.lines()]
    if not layout.side_files and (blanks := len(lines) - len(_without_last_blanks(lines))):
        log.warning(
            f"{document.name} ends in blank lines ({blanks}), which are not counted as empty replies."
        )
        del lines[-blanks:]
    return ((f"{document.name}, line {number}", line) for number, line in enumerate(lines, 1))


def _json_records(document: Document) -> Records:
    def refuse(_: str, line: int) -> None:
        raise BodebError(
            f"{document.name}, line {line}: not valid JSON. Mend or delete that line; "
            "if `bodeb generate` was interrupted, run it again to finish the file."
        )

    records = [record[:2] for record in json_records(document, refuse, json.loads)]
    match records:
        case [(dict() as wrapper, _)] if [type(value) for value in wrapper.values()] == [list]:
            records = [(item, f"item {at}") for at, item in enumerate(wrapper.popitem()[1], 1)]
    for value, place in records:
        # Bare text among objects is a damaged record, not a reply with no context.
        is_stray = isinstance(value, str) and isinstance(records[0][0], dict)
        yield describe_place(document.name, place), None if is_stray else value


def _table_records(
    name: str, table: Table, rows: list[tuple[int, list[Any]]], reader: RecordReader
) -> Records:
    choices = reader.candidates(table.header, "response")
    choices = reader.predictions(choices) or choices
    if len(choices) > 1:
        raise BodebError(
            f"{name}: the replies could be in {' or '.join(map(repr, choices))}. "
            "Choose with --response-column."
        )
    # Several columns may all be headed `reference`.
    header = [
        f"{title} {at}" if column_key(title) == "reference" and title in table.header[:at] else title
        for at, title in enumerate(table.header)
    ]
    needed = header.index(choices[0]) + 1 if table.delimiter else 0
    for number, cells in rows:
        place = f"{name}, {'line' if table.delimiter else 'row'} {number}"
        if len(cells) < needed or any(str(cell).strip() for cell in cells[len(header) :]):
            raise BodebError(
                f"{place} has {len(cells)} cells, but the header has {len(header)}. "
                "Put text that holds the delimiter in double quotes, and delete rows that are not replies."
            )
        yield place, dict(zip(header, cells + [""] * len(header), strict=False))


def _completed(replies: list[Reply], name: str, reader: RecordReader, layout: ReplyLayout) -> list[Reply]:
    """With the contexts and references that were given beside them."""
    for role in reader.idle_columns():
        log.warning(f"--{role}-column changes nothing, as {name} holds only text.")
    replies = _with_side_files(replies, name, reader, layout)
    for role, listed in layout.lists.items() if isinstance(layout, ListedLayout) else ():
        if len(listed) != len(replies):
            raise BodebError(
                f"There are {len(listed):,} {role}, and {name} has {len(replies):,} replies. Give one for each "
                "reply, in the same order. Several references to one reply go in a list of their own."
            )
        read: Any = reader.turns if role == "contexts" else reader.references
        key = "context" if role == "contexts" else role
        replies = [
            replace(reply, **{key: tuple(read(each, f"Item {number} of {role}"))})  # type: ignore[arg-type]
            for number, (reply, each) in enumerate(zip(replies, listed, strict=True), 1)
        ]
    return replies


def _with_side_files(
    replies: list[Reply], name: str, reader: RecordReader, layout: ReplyLayout
) -> list[Reply]:
    if not layout.side_files:
        return replies
    files = {path: [line for _, line in _document(path, layout).lines()] for path in layout.side_files}
    # Blank lines at the end are an editor's, unless the other files have as many lines.
    count = max(
        len(_without_last_blanks(lines)) for lines in [*files.values(), [r.response for r in replies]]
    )
    spare = [reply for reply in replies[count:] if reply.context]
    if spare or len(replies) < count or any(len(lines) < count for lines in files.values()):
        counts = "; ".join(f"{path} has {len(lines):,} lines" for path, lines in files.items())
        raise BodebError(
            f"The files do not line up: {name} has {len(replies):,} replies; {counts}. "
            "Each needs one line a reply, in the same order, with a blank line for an empty reply."
        )
    joined = []
    for row, reply in enumerate(replies[:count]):
        if layout.contexts:
            turns = reader.turns(files[layout.contexts][row], f"{layout.contexts}, line {row + 1}")
            reply = replace(reply, context=tuple(turns))
        if layout.references:
            references = (files[path][row].strip() for path in layout.references)
            reply = replace(reply, references=tuple(filter(None, references)))
        joined.append(reply)
    return joined


def _without_last_blanks(lines: list[str]) -> list[str]:
    end = len(lines)
    while end and not lines[end - 1].strip():
        end -= 1
    return lines[:end]
