"""The rows that `bodeb generate` writes. Their columns are known, so none of the user's own is taken for one."""

import csv
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from bodeb.corpus.formats.containers import records_in
from bodeb.corpus.formats.tables import table_records
from bodeb.corpus.formats.values import as_text, parsed_list
from bodeb.corpus.reading import SIDES, RawDialogue, Reading, Record, Turn
from bodeb.corpus.sources.document import Document
from bodeb.corpus.sources.table import read_tables
from bodeb.support.spreadsheet import unescaped

_OURS = {"response", "draw", "decoder", "run"}


def is_data_set(keys: Collection[Any]) -> bool:
    """Replies to prompts alone. Those to a corpus have a `context` and no `prompt`."""
    return all(key in keys for key in (*_OURS, "prompt"))


def _exact_rows(document: Document, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Nothing is mended here, as it is in a table typed by hand: a cell keeps its spaces and its line ends."""
    with document.text(newline="") as stream:
        rows = csv.reader(stream, delimiter=delimiter, skipinitialspace=f"{delimiter} " in document.head[0])
        yield from ((rows.line_num, cells) for cells in rows if "".join(cells).strip())


def generated_rows(document: Document, reading: Reading) -> Iterator[Record]:
    """There are none unless `generate` wrote it. A table may have been saved again by a spreadsheet."""
    if document.opening.lstrip().startswith("{"):
        yield from records_in(document, reading) if document.has_keys(_OURS) else ()
        return
    for table in read_tables(document, _OURS.issubset, _exact_rows):
        rows = table_records(table, reading, table.header[-1]) if _OURS.issubset(table.header) else ()
        for row, place, *_ in rows:
            cells = row if document.is_parquet else {unescaped(key): unescaped(row[key]) for key in row}
            yield Record(cells, place)


def turns_asked(row: Mapping[str, Any]) -> list[str]:
    """A `context` that does not end in the prompt is a column of the user's."""
    prompt, context = as_text(row["prompt"]), parsed_list(row.get("context"))
    return [*map(as_text, context)] if isinstance(context, list) and context[-1:] == [prompt] else [prompt]


def promised_rows(last: Mapping[str, Any]) -> int:
    """Each row says how many the run then expected to write, so only the last one's word counts."""
    return int(lines) if (lines := as_text(last.get("lines"))).isdecimal() else 0


def matches(document: Document) -> bool:
    may_be_ours = document.is_spreadsheet or "decoder" in document.opening
    first = may_be_ours and next(generated_rows(document, Reading(document.options)), None)
    return bool(first and is_data_set(first.value))


def read(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    count = promised = 0
    for row, place, *_ in generated_rows(document, reading):
        if not (isinstance(row, dict) and is_data_set(row)):
            reading.reject("records that `generate` did not write", place)
            continue
        count, promised, asked = count + 1, promised_rows(row), turns_asked(row)
        # The turns of a prompt recur in each of its rows, and would outweigh the replies.
        turns = [Turn(SIDES[at % 2], text, False) for at, text in enumerate(asked, 1 - len(asked))]
        turns.append(Turn("assistant", as_text(row["response"])))
        yield RawDialogue(turns, place, system=as_text(row.get("system")), is_exact=True)
    if count < promised:
        reading.skip("the missing rows of a half-written file (run `bodeb generate` again to finish it)")
