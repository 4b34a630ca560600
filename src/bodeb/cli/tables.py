"""The commands' tables."""

from collections.abc import Iterable

from rich import box
from rich.table import Column, Table
from rich.text import Text

from bodeb.support.terminal import printable, stdout


def numbers(*titles: str) -> list[Column]:
    return [Column(title, justify="right", no_wrap=True) for title in titles]


def print_table(columns: Iterable[str | Column], rows: Iterable[Iterable[str | Text]]) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*(printable(cell) if isinstance(cell, str) else cell for cell in row))
    stdout.print(table)
