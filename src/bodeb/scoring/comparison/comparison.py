"""What `compare` returns: its findings, which can write themselves in any format."""

import os
from pathlib import Path
from typing import Literal

from bodeb.scoring.comparison import report, tables
from bodeb.scoring.comparison.findings import Findings
from bodeb.support.errors import BodebError
from bodeb.support.files import write_text

Format = Literal["markdown", "latex", "csv", "json", "html"]
_SUFFIXES: dict[str, Format] = {
    ".html": "html",
    ".md": "markdown",
    ".tex": "latex",
    ".csv": "csv",
    ".json": "json",
}


class Comparison(Findings):
    def render(self, format: Format = "markdown") -> str:
        renderers = {"html": report.html, **tables.RENDERERS}
        if format not in renderers:
            raise BodebError(f"There is no format {format!r}. Choose among {', '.join(renderers)}.")
        return renderers[format](self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report (`.html`) or the table (`.md`, `.tex`, `.csv`, `.json`)."""
        write_text(Path(path), self.render(format_of(Path(path))))


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in _SUFFIXES:
        raise BodebError(f"{path}: its ending chooses the format. End it with one of {', '.join(_SUFFIXES)}.")
    return _SUFFIXES[path.suffix.lower()]
