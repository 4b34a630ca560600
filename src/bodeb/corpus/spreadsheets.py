"""Rows from the two binary kinds of table: xlsx workbooks and Parquet."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from bodeb.corpus.encoding import Document
from bodeb.corpus.extras import require
from bodeb.corpus.limits import check_expansion
from bodeb.support.errors import BodebError

SheetRows = Iterator[tuple[int, list[Any]]]


@contextmanager
def refusing_damage(name: str, kind: str) -> Iterator[None]:
    """Binary parsers report a damaged file with whichever exception their code happens to meet."""
    try:
        yield
    except BodebError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        detail = str(error) or type(error).__name__
        raise BodebError(f"{name} cannot be read as {kind} ({detail}). Save or download it again.") from None


def is_parquet(document: Document) -> bool:
    return document.first_bytes.startswith(b"PAR1\x15")


def is_workbook(document: Document) -> bool:
    if not document.first_bytes.startswith(b"PK\x03\x04"):
        return False
    with refusing_damage(document.name, "a zip file"), document.open() as stream:
        return "xl/workbook.xml" in zipfile.ZipFile(stream).namelist()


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


def _sheet_rows(sheet: Any, name: str) -> SheetRows:
    from openpyxl.utils.escape import unescape

    with refusing_damage(name, "xlsx"):
        sheet.reset_dimensions()  # Some writers state a wrong size, which would cut the sheet short.
        for number, cells in enumerate(sheet.iter_rows(), 1):
            texts = [unescape(_as_typed(cell)) for cell in cells]
            if any(text.strip() for text in texts):
                yield number, texts


def sheets(document: Document) -> Iterator[tuple[str, SheetRows]]:
    """Each sheet's name and its rows that are not blank."""
    import openpyxl  # slow to import

    with document.open() as stream:
        with refusing_damage(document.name, "xlsx"), warnings.catch_warnings(action="ignore"):
            unpacked = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            check_expansion(document.name, document.size, unpacked)
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        with closing(workbook):
            for sheet in workbook.worksheets:
                yield sheet.title, _sheet_rows(sheet, document.name)


def parquet_rows(document: Document) -> SheetRows:
    """The columns' names, as row 0, and then the rows."""
    parquet = require("pyarrow.parquet", f"Reading {document.name}")
    with refusing_damage(document.name, "Parquet"), document.open() as stream:
        file = parquet.ParquetFile(stream)
        yield 0, file.schema_arrow.names
        batches = file.iter_batches(1024, use_threads=False)
        columns = ([column.to_pylist() for column in batch.columns] for batch in batches)
        yield from enumerate((list(row) for batch in columns for row in zip(*batch, strict=True)), 1)
