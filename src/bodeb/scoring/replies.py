"""Replies from a file or from Python. A record that cannot be read stops the run: skipping it would
change every corpus-level score and put `--per-reply` out of step with its input."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from more_itertools import rstrip

from bodeb.corpus import CorpusOptions
from bodeb.corpus.formats.containers import records_in, unwrapped
from bodeb.corpus.formats.generated import generated_rows, promised_rows
from bodeb.corpus.formats.tables import table_records
from bodeb.corpus.reading import Reading, Record, describe_place
from bodeb.corpus.sources.document import Document
from bodeb.corpus.sources.json_values import is_json
from bodeb.corpus.sources.table import read_tables
from bodeb.scoring.records import RecordReader, is_generated
from bodeb.scoring.reply import ListedLayout, Reply, ReplyLayout
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

Replies = str | os.PathLike[str] | Iterable[Reply | Mapping[str, Any] | str]
_FINISH_IT = "run the same `bodeb generate` again to finish the file"


def as_replies(replies: Replies, layout: ReplyLayout | None = None) -> list[Reply]:
    if isinstance(replies, str | os.PathLike):
        return read_replies(replies, layout)
    if isinstance(replies, Mapping):
        raise BodebError("Give a list of replies, each a dict with `context` and `response`, not one dict.")
    if hasattr(replies, "to_dict") and hasattr(replies, "iloc"):  # a DataFrame iterates over its header
        replies = replies.to_dict("records") if hasattr(replies, "columns") else list(replies)
    reader = RecordReader(layout or ReplyLayout())
    numbered = enumerate(replies, 1)
    found = [each if isinstance(each, Reply) else reader.read(each, f"Reply {at}") for at, each in numbered]
    return _completed(found, "the list", reader)


def read_replies(path: str | os.PathLike[str], layout: ReplyLayout | None = None) -> list[Reply]:
    """Read JSON Lines, a JSON list, a table, or plain text with one reply a line."""
    reader = RecordReader(layout or ReplyLayout())
    document = _document(Path(path), reader.layout)
    name, reading = document.name, Reading(document.options, document.name)
    records = _records(document, reading, reader) if document.is_spreadsheet or document.head else []
    reading.insist(f"Mend or delete what is there. If it was being written, {_FINISH_IT}.")
    replies = [reader.read(value, describe_place(name, place)) for value, place, *_ in records]
    _require_whole(name, [record.value for record in records])
    replies, found = _completed(replies, name, reader), next(iter(reader.shapes.values()), {})
    taken = ", ".join(f"{role} = {' + '.join(found[role])}" for role in reader.given if found.get(role))
    encoding = "" if document.is_spreadsheet else f"{document.encoding}; "
    log.info(f"Read {name} as {len(replies):,} replies ({encoding}{taken or 'one a line'}).")
    return replies


def _document(path: Path, layout: ReplyLayout) -> Document:
    if fault := "is a folder" if path.is_dir() else "" if path.exists() else "does not exist":
        raise BodebError(f"{path} {fault}. Give the path of a file.")
    return Document(path, options=CorpusOptions(encoding=layout.encoding))


def _records(document: Document, reading: Reading, reader: RecordReader) -> list[Record]:
    name, layout, suffix = document.name, reader.layout, Path(document.name).suffix.lower()
    if is_json(document) or (document.head and suffix in (".json", ".jsonl", ".ndjson")):
        records = list(unwrapped(records_in(document, reading, json.loads)))
        for value, place, *_ in records:
            if isinstance(value, str) and isinstance(records[0].value, dict):
                reading.reject("bare text among its records", place)
        return records
    if records := list(generated_rows(document, reading)):
        return records
    must_be_table = document.is_spreadsheet or suffix in (".csv", ".tsv") or layout.response_column

    def is_header(keys: list[str]) -> bool:
        # In a text file, a line that says only "Answer" is a reply.
        others = reader.candidates(keys, "context") or reader.candidates(keys, "reference")
        return bool(reader.candidates(keys, "response") and (others or must_be_table))

    sheets = [
        list(table_records(table, reading, reader.response_column(table.header, name)))
        for table in read_tables(document, is_header)
    ]
    if len(sheets) > 1:
        raise BodebError(f"{name} has replies on {len(sheets)} sheets. Save each as a file of its own.")
    if sheets:
        return sheets[0]
    if must_be_table:
        raise BodebError(
            f"{name} has no {layout.response_column or 'response'!r} column. Add a header row "
            "such as context,response,reference, or name the column with --response-column."
        )
    lines = [Record(line.strip(), number) for number, line in document.lines()]
    spoken = lines if layout.side_files else list(rstrip(lines, lambda line: not line.value))
    if blanks := len(lines) - len(spoken):
        log.warning(f"{name} ends in blank lines ({blanks}), which are not counted as empty replies.")
    return spoken


def _require_whole(name: str, records: list[Any]) -> None:
    """`generate` says in each line how many there will be. Earlier releases show only a context's missing draws."""
    if not (records and is_generated(last := records[-1])):
        return
    if len(records) < (promised := promised_rows(last)):
        raise BodebError(
            f"{name} is half written: it has {len(records):,} of {promised:,} replies. To score it, {_FINISH_IT}. "
            "If you chose these replies on purpose, remove their `lines` field."
        )
    own = (each for each in records if is_generated(each) and each.get("run") == last.get("run"))
    draws = Counter(str(each.get("draw")) for each in own)
    if "lines" not in last and draws["0"] > min(draws.values()):
        raise BodebError(f"{name} is half written: a context has fewer draws. To score it, {_FINISH_IT}.")


def _completed(replies: list[Reply], name: str, reader: RecordReader) -> list[Reply]:
    """With the contexts and references that were given beside them, in files or in lists."""
    if not replies:
        raise BodebError(f"{name} holds no replies. `bodeb generate` writes a file to score.")
    for role in () if reader.shapes else filter(reader.given.get, reader.given):
        log.warning(f"--{role}-column changes nothing, as {name} holds only text.")
    layout = reader.layout
    beside = dict(layout.lists) if isinstance(layout, ListedLayout) else {}
    if paths := layout.side_files:
        files = [[line.strip() for _, line in _document(path, layout).lines()] for path in paths]
        # Blank lines at the end are an editor's, unless the other files have as many lines.
        every: list[list[Any]] = [[reply.response or reply.context for reply in replies], *files]
        count = max(len(list(rstrip(lines, lambda line: not line))) for lines in every)
        if min(map(len, every)) < count:
            counts = "; ".join(f"{path} has {len(files[at]):,} lines" for at, path in enumerate(paths))
            raise BodebError(
                f"The files do not line up: {name} has {len(replies):,} replies; {counts}. "
                "Each needs one line a reply, in the same order, with a blank line for an empty reply."
            )
        replies, files = replies[:count], [lines[:count] for lines in files]
        beside |= {"contexts": files.pop(0)} if layout.contexts else {}
        beside |= {"references": list(zip(*files, strict=True))} if files else {}
    for role, given in beside.items():
        if len(given) != len(replies):
            raise BodebError(
                f"There are {len(given):,} {role}, and {name} has {len(replies):,} replies. Give one for each "
                "reply, in the same order. Several references to one reply go in a list of their own."
            )
        key, read = ("context", reader.turns) if role == "contexts" else (role, reader.references)
        for at, each in enumerate(given):
            change: dict[str, Any] = {key: tuple(read(each, f"Item {at + 1} of {role}"))}
            replies[at] = replace(replies[at], **change)
    return replies
