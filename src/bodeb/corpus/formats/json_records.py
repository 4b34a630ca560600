"""JSON in any layout."""

from collections.abc import Iterator

from bodeb.corpus.encoding import Document
from bodeb.corpus.json_text import is_json, json_records
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import Draft, Reading
from bodeb.corpus.records import read_records


def matches(document: Document, options: CorpusOptions) -> bool:
    return is_json(document)


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    return read_records(json_records(document, reading.reject), reading)
