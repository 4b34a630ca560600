"""`bodeb compare`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from more_itertools import chunked
from rich.table import Column
from rich.text import Text

from bodeb.cli.tables import print_table
from bodeb.scoring.comparison import comparing, marks
from bodeb.scoring.comparison.comparison import Comparison, format_of
from bodeb.scoring.comparison.findings import CompareOptions
from bodeb.scoring.comparison.tables import replies_csv
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import ReplyLayout
from bodeb.support.errors import BodebError
from bodeb.support.files import outputs, write_text
from bodeb.support.terminal import log, printable, stdout

_HEADING_WIDTH, _COLUMN_WIDTH = 20, 18


def compare(
    *files: Path,
    out: list[Path] | None = None,
    metrics: list[str] | None = None,
    names: list[str] | None = None,
    format: Literal["table", "markdown", "latex", "csv", "json"] = "table",
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
    side_by_side: Path | None = None,
    caption: str | None = None,
    label: str | None = None,
    options: Annotated[CompareOptions | None, Parameter(name="*", group="Comparing")] = None,
    layout: Annotated[ReplyLayout | None, Parameter(name="*", group="Reading")] = None,
    scoring: Annotated[ScoreOptions | None, Parameter(name="*", group="Scoring")] = None,
) -> None:
    """Compare systems, with intervals, significance and a report.

    Parameters
    ----------
    files
        Each system's replies to the same contexts, in any form that `bodeb evaluate` reads.
    out
        Write the report (`.html`) or the table (`.md`, `.tex`, `.csv`, `.json`). May be repeated.
    metrics
        Names with commas between, or a set, as for `bodeb evaluate`. `words` needs no model.
    names
        The systems' names, with commas between; by default the files'. Names such as `temp=0.5,temp=0.8`
        are drawn as one curve.
    format
        How the table is printed.
    as_json
        The same as `--format json`.
    side_by_side
        Write every system's reply to every context to this CSV file.
    caption
        For LaTeX: text to open the caption with.
    label
        For LaTeX: the table's label, such as `tab:main`.
    """
    layout, format = layout or ReplyLayout(), "json" if as_json else format
    formats = [format, *map(format_of, out or [])]
    if (caption or label) and "latex" not in formats:
        raise BodebError("--caption and --label are for LaTeX. Add --format latex, or --out table.tex.")
    titles = {"latex": {"caption": caption, "label": label}}
    with outputs(*out or [], side_by_side, reads=[*files, *layout.side_files]):
        comparison = comparing.compare(comparing.named_files(files, names), metrics, options, scoring, layout)

        for target in out or []:
            comparison.save(target, **titles.get(format_of(target), {}))
            log.info(f"Wrote {target}")
        if side_by_side:
            write_text(side_by_side, replies_csv(comparison))
            log.info(f"Wrote {side_by_side}")
    if format != "table":
        print(comparison.render(format, **titles.get(format, {})), end="")
        return
    if verdict := marks.verdict(comparison):
        stdout.print(printable(verdict))
    _print_scores(comparison)
    stdout.print(printable(marks.caption(comparison)), style="dim")


def _print_scores(comparison: Comparison) -> None:
    """A metric to a row, and as many systems to a table as the terminal has room for."""

    def column(name: str) -> Column:
        title = Text(printable(name), "italic not bold" if comparison.systems[name].is_control else "")
        return Column(title, justify="right", overflow="fold", max_width=_COLUMN_WIDTH - 2)

    def cell(metric: str, name: str) -> Text:
        value, is_bold, mark, margin, _ = marks.shown(comparison, metric, name)
        return Text.assemble((value, "bold" * is_bold), mark or " ", (margin and f"±{margin}", "dim"))

    headings = {name: Text(printable(marks.heading(each))) for name, each in comparison.catalog.items()}
    for names in chunked(comparison.systems, max((stdout.width - _HEADING_WIDTH) // _COLUMN_WIDTH, 1)):
        rows = (
            [headings[each], *(cell(each, name) for name in names)] for each in comparison.defined_metrics
        )
        print_table(["Metric", *map(column, names)], rows)
