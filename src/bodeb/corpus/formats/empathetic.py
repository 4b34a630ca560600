"""EmpatheticDialogues (Rashkin et al. 2019): CSV in name only.

As published it is split on commas with no quoting, and a row may have one more field than the header.
Copies saved again with standard quoting also circulate.
"""

from collections.abc import Iterator

from bodeb.corpus.encoding import Document
from bodeb.corpus.formats.tables import explain_refusal, table_records
from bodeb.corpus.reading import Draft, Reading
from bodeb.corpus.records import read_records
from bodeb.corpus.table import find_header, quotes_are_syntax, read_tables


def _is_header(keys: list[str]) -> bool:
    return {"convid", "utteranceidx", "utterance"} <= set(keys)


def matches(document: Document) -> bool:
    return find_header(document, _is_header) is not None


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    if not (found := find_header(document, _is_header)):
        raise explain_refusal(document)
    for table in read_tables(document, _is_header, quoted=quotes_are_syntax(document, found[0])):
        candidates = int(table.header[-1].lower() == "tags")
        yield from read_records(table_records(table, reading, spare_cells=candidates), reading)
