"""What `compare` returns: its findings, which can write themselves in any format."""

import os
from pathlib import Path
from typing import Any, Literal

from markdown_it import MarkdownIt

from bodeb.scoring.comparison import report
from bodeb.scoring.comparison.findings import Findings
from bodeb.scoring.comparison.latex import latex
from bodeb.scoring.comparison.tables import as_json, markdown, score_rows, scores_csv
from bodeb.support.errors import BodebError
from bodeb.support.files import write_text

TableFormat = Literal["markdown", "latex", "csv", "json", "html"]
_SUFFIXES: dict[str, TableFormat] = {
    ".html": "html",
    ".md": "markdown",
    ".tex": "latex",
    ".csv": "csv",
    ".json": "json",
}


class Comparison(Findings):
    def render(
        self, format: TableFormat = "markdown", *, caption: str | None = None, label: str | None = None
    ) -> str:
        if format == "latex":
            return latex(self, caption, label)
        renderers = {"html": report.html, "markdown": markdown, "csv": scores_csv, "json": as_json}
        if format not in renderers:
            raise BodebError(f"There is no format {format!r}. Choose among {', '.join(_SUFFIXES.values())}.")
        if caption is not None or label is not None:
            raise BodebError(f"A caption and a label are for LaTeX, and not for {format}. Leave them out.")
        return renderers[format](self)

    def save(
        self, path: str | os.PathLike[str], *, caption: str | None = None, label: str | None = None
    ) -> None:
        """Write the report (`.html`) or the table (`.md`, `.tex`, `.csv`, `.json`)."""
        write_text(Path(path), self.render(format_of(Path(path)), caption=caption, label=label))

    def to_dataframe(self) -> Any:
        """A pandas DataFrame, with a row for each system and metric."""
        try:
            import pandas
        except ImportError:
            raise BodebError("A DataFrame needs pandas. Run: pip install pandas") from None
        return pandas.DataFrame(score_rows(self))

    def _repr_html_(self) -> str:
        """A notebook reads what stands between dollars as mathematics."""
        return MarkdownIt("js-default").render(markdown(self)).replace("$", "<span>$</span>")


def format_of(path: Path) -> TableFormat:
    if path.suffix.lower() not in _SUFFIXES:
        raise BodebError(f"{path}: its ending chooses the format. End it with one of {', '.join(_SUFFIXES)}.")
    return _SUFFIXES[path.suffix.lower()]
