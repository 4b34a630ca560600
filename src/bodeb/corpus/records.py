"""Records from Python or JSON -> drafts."""

from collections.abc import Iterator, Mapping
from typing import Any

from bodeb.corpus.reading import Draft, Reading, Turn
from bodeb.corpus.splits import split_called


def draft_of(record: Any, place: int, split: str | None = None) -> Draft:
    items, name = (record["messages"], record.get("id")) if isinstance(record, Mapping) else (record, None)
    turns = [
        Turn(None, item) if isinstance(item, str) else Turn(item["role"], item["content"]) for item in items
    ]
    return Draft(turns, place, name and str(name), split=split)


def read_objects(source: Any, reading: Reading) -> Iterator[Draft]:
    for split, records in source.items() if isinstance(source, Mapping) else [("", source)]:
        for number, record in enumerate(records, 1):
            yield draft_of(record, number, split_called(split))
