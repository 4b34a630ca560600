"""Rows from the two binary kinds of table: xlsx workbooks and Parquet."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from bodeb.corpus.sources.document import Document, check_expansion, refusing_damage
from bodeb.support.errors import BodebError

TableRow = tuple[int, list[Any]]
"""The line on which a row starts, and its cells. Only Parquet's cells can be other than text."""


def _as_typed(cell: Any) -> str:
    """What the user saw in a cell that the spreadsheet took for a number, date or truth value."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float):
        if cell.number_format.endswith("%"):
            return f"{value * 100:.12g}%"
        digits = f"{value:.15g}" if isinstance(value, float) else str(value)
        return digits.zfill(len(cell.number_format)) if set(cell.number_format) == {"0"} else digits
    return str(value)


def _sheet_rows(sheet: Any, name: str) -> Iterator[TableRow]:
    from openpyxl.utils.escape import unescape

    with refusing_damage(name, "xlsx"):
        sheet.reset_dimensions()  # Some writers state a wrong size, which would cut the sheet short.
        for number, cells in enumerate(sheet.iter_rows(), 1):
            texts = [unescape(_as_typed(cell)) for cell in cells]
            if any(text.strip() for text in texts):
                yield number, texts


def sheets(document: Document) -> Iterator[tuple[str, Iterator[TableRow]]]:
    """Each sheet's name and its rows that are not blank."""
    import openpyxl  # slow to import

    with document.open() as stream:
        with refusing_damage(document.name, "xlsx"), warnings.catch_warnings(action="ignore"):
            check_expansion(document, sum(member.file_size for member in zipfile.ZipFile(stream).infolist()))
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        with closing(workbook):
            for sheet in workbook.worksheets:
                yield sheet.title, _sheet_rows(sheet, document.name)


def parquet_rows(document: Document) -> Iterator[TableRow]:
    """The columns' names, as row 0, and then the rows."""
    try:
        from pyarrow import parquet
    except ImportError:
        raise BodebError(f"Reading {document.name} needs pyarrow. Run: pip install pyarrow") from None
    with refusing_damage(document.name, "Parquet"), document.open() as stream:
        file = parquet.ParquetFile(stream)
        yield 0, file.schema_arrow.names
        batches = file.iter_batches(1024, use_threads=False)
        columns = ([column.to_pylist() for column in batch.columns] for batch in batches)
        yield from enumerate((list(row) for batch in columns for row in zip(*batch, strict=True)), 1)
