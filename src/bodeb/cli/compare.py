"""`bodeb compare`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from rich import box
from rich.table import Table
from rich.text import Text

from bodeb.scoring.catalog import Metric
from bodeb.scoring.comparison import comparing, tables
from bodeb.scoring.comparison.comparison import Comparison, format_of
from bodeb.scoring.comparison.findings import Cell, CompareOptions
from bodeb.scoring.comparison.tables import heading, replies_csv
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.outputs import check_output
from bodeb.scoring.reply import ReplyLayout
from bodeb.support.errors import BodebError
from bodeb.support.files import write_text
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
    layout = layout or ReplyLayout()
    for target in [*(out or []), *filter(None, [side_by_side])]:
        check_output(target, [*files, *layout.side_files])
    formats = ["json" if as_json else format, *map(format_of, out or [])]
    if (caption or label) and "latex" not in formats:
        raise BodebError("--caption and --label are for LaTeX. Add --format latex, or --out table.tex.")
    titles = {"latex": {"caption": caption, "label": label}}
    comparison = comparing.compare(comparing.named_files(files, names), metrics, options, scoring, layout)

    for target in out or []:
        comparison.save(target, **titles.get(format_of(target), {}))
        log.info(f"Wrote {target}")
    if side_by_side:
        write_text(side_by_side, replies_csv(comparison))
        log.info(f"Wrote {side_by_side}")
    format = "json" if as_json else format
    if format != "table":
        print(comparison.render(format, **titles.get(format, {})), end="")
        return
    for table in _tables(comparison):
        stdout.print(table)
    stdout.print(printable(tables.caption(comparison)), style="dim")


def _tables(comparison: Comparison) -> Iterator[Table]:
    """A metric to a row, and as many systems to a table as the terminal has room for."""
    systems = list(comparison.systems.values())
    room = max((stdout.width - _HEADING_WIDTH) // _COLUMN_WIDTH, 1)
    for start in range(0, len(systems), room):
        some = systems[start : start + room]
        table = Table("Metric", box=box.SIMPLE_HEAD, pad_edge=False)
        for system in some:
            title = Text(printable(system.name), style="italic not bold" if system.is_control else "")
            table.add_column(title, justify="right", overflow="fold", max_width=_COLUMN_WIDTH - 2)
        for name in comparison.defined_metrics:
            metric = comparison.catalog[name]
            table.add_row(
                Text(printable(heading(metric))), *(_cell(metric, system.scores[name]) for system in some)
            )
        yield table


def _cell(metric: Metric, cell: Cell) -> Text:
    return Text.assemble(
        (metric.format(cell.value), "bold" if cell.best else ""),
        "*" if cell.significant else " ",
        ("" if cell.margin is None else f"±{metric.format(cell.margin)}", "dim"),
    )
