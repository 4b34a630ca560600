"""EmpatheticDialogues (Rashkin et al. 2019): CSV in name only.

As published it is split on commas with no quoting, and a row may have one more field than the header.
Copies saved again with standard quoting also circulate.
"""

from collections.abc import Iterator

from bodeb.corpus.encoding import Document
from bodeb.corpus.formats.tables import explain_refusal, table_records
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import Draft, Reading
from bodeb.corpus.records import read_records
from bodeb.corpus.table import find_header, quotes_are_syntax, read_tables


def _is_header(keys: list[str]) -> bool:
    return {"convid", "utteranceidx", "utterance"} <= set(keys)


def matches(document: Document, options: CorpusOptions) -> bool:
    return find_header(document, _is_header, options.delimiter) is not None


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    found = find_header(document, _is_header, reading.options.delimiter)
    if found is None:
        raise explain_refusal(document, reading.options)
    delimiter, header = found
    quoted = quotes_are_syntax(document, delimiter)
    candidates = 1 if header[-1].strip().lower() == "tags" else 0
    for table in read_tables(document, _is_header, delimiter=delimiter, quoted=quoted):
        yield from read_records(table_records(table, reading, spare_cells=candidates), reading)
