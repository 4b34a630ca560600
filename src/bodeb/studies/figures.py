"""A study's plots, as SVG files that are the same byte for byte when the results are."""

import re
import warnings
from collections.abc import Iterator, Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from bodeb.corpus.entropy import plot_entropy
from bodeb.scoring.catalog import METRICS
from bodeb.scoring.comparison.comparison import Comparison
from bodeb.scoring.comparison.plots import short_names, trade_off
from bodeb.scoring.comparison.report import COLOURS
from bodeb.studies.document import Results, RowResult
from bodeb.studies.plan import StudyPlan
from bodeb.support.files import atomic_path
from bodeb.support.terminal import printable

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bodeb",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": "small",
}
_MOST_PANELS = 9


def file_name(title: str) -> str:
    return re.sub(r"\W+", "-", title).strip("-")[:100] or "table"


def draw_all(
    plan: StudyPlan, document: Results, tables: Mapping[str, Comparison], folder: Path
) -> dict[str, Path]:
    """Each plot's file, by its title."""
    files = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's own fonts draw the text
        for title, figure in _figures(plan, document, tables):
            files[title] = folder / f"{file_name(title).lower()}.svg"
            figure.suptitle(printable(title))
            with atomic_path(files[title]) as scratch:
                figure.savefig(scratch, format="svg", metadata={"Date": None})
        for corpus, curves in document.entropy.items():
            title = f"Positional entropy of {corpus}"
            files[title] = folder / f"{file_name(title).lower()}.svg"
            plot_entropy(curves, files[title])
    return files


def _figures(
    plan: StudyPlan, document: Results, tables: Mapping[str, Comparison]
) -> Iterator[tuple[str, Figure]]:
    for name, comparison in tables.items():
        if len(comparison.systems) > 1 and (scatter := trade_off(comparison)):
            yield f"Trade-off on {name}", _trade_off(comparison, scatter.x.metric, scatter.y.metric)
        for key, sweeps in _numeric_sweeps(plan, comparison).items():
            yield f"Scores against {key} on {name}", _sweep(comparison, key, sweeps)
    for corpus, rows in document.systems.items():
        if curves := _training_curves(rows):
            up = "Validation perplexity, each in its own vocabulary"
            yield f"Training on {corpus}", _lines(curves, "Training tokens", up, log=True)
        curves = {
            name: [(trial.top_k, trial.bleu2 or 0) for trial in search.trials]
            for name, row in rows.items()
            if (search := row.seeds[0].top_k_search)
        }
        if curves:
            yield f"Top-k search on {corpus}", _lines(curves, "k (0 keeps every token)", "Validation BLEU-2")


def _training_curves(rows: Mapping[str, RowResult]) -> dict[str, list[tuple[float, float]]]:
    """Rows that share a model share its curve. It is named for the first that has no noise added."""
    curves: dict[str, tuple[str, list[tuple[float, float]]]] = {}
    for name in sorted(rows, key=lambda name: rows[name].seeds[0].is_converted):
        if len((first := rows[name].seeds[0]).curve) > 2:
            label = name + ", before its noise" * first.is_converted
            curves.setdefault(
                first.model, (label, [(point.tokens, point.perplexity) for point in first.curve[1:]])
            )
    return dict(curves.values())


def _looks() -> Iterator[dict[str, Any]]:
    return cycle({"color": colour, "marker": marker} for marker in "os^D" for colour in COLOURS)


def _figure(across: float, up: float, *, legend: bool) -> Figure:
    """With this many inches for the axes. The margins are fixed, since fitting them doubles the time to draw."""
    width, height = 0.9 + across + (2.5 if legend else 0.3), 0.6 + up + 0.5
    figure = Figure((width, height))
    figure.subplots_adjust(0.9 / width, 0.6 / height, (0.9 + across) / width, (0.6 + up) / height, 0.4, 0.32)
    return figure


def _legend(figure: Figure, axes: Any, names: list[str]) -> None:
    handles = axes.containers or axes.lines
    short = [printable(label) for label in short_names(names, 31).values()]
    figure.legend(handles, short, loc="center left", bbox_to_anchor=(figure.subplotpars.right, 0.5))


def _trade_off(comparison: Comparison, across: str, up: str) -> Figure:
    figure = _figure(5.6, 4.0, legend=True)
    axes, names = figure.subplots(), []
    for (name, system), look in zip(comparison.systems.items(), _looks(), strict=False):
        x, y = system.scores[across], system.scores[up]
        if x.value is not None and y.value is not None:
            axes.errorbar(x.value, y.value, y.margin, x.margin, linestyle="", elinewidth=0.7, **look)
            names.append(name)
    axes.set(xlabel=f"{METRICS[across].label} (bars are 95% intervals)", ylabel=METRICS[up].label)
    _legend(figure, axes, names)
    return figure


def _numeric_sweeps(plan: StudyPlan, comparison: Comparison) -> dict[str, dict[str, list[tuple[float, str]]]]:
    """By setting and system, the values and rows of each sweep of one number."""
    sweeps: dict[str, dict[str, list[tuple[float, str]]]] = {}
    for name, row in plan.rows.items():
        if name in comparison.systems and len(row.swept) == 1:
            ((key, value),) = row.swept.items()
            if type(value) in (int, float):
                sweeps.setdefault(key, {}).setdefault(row.system, []).append((value, name))
    return sweeps if comparison.defined_metrics else {}


def _sweep(comparison: Comparison, key: str, sweeps: Mapping[str, list[tuple[float, str]]]) -> Figure:
    metrics = comparison.defined_metrics[:_MOST_PANELS]
    columns = min(len(metrics), 3 if len(metrics) > 4 else 2)
    lines = -(-len(metrics) // columns)
    figure = _figure(3.3 * columns - 0.8, 2.5 * lines - 0.5, legend=len(sweeps) > 1)
    values = [value for points in sweeps.values() for value, _ in points]
    for number, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(lines, columns, number)
        for points, look in zip(map(sorted, sweeps.values()), _looks(), strict=False):
            cells = [(value, comparison.systems[name].scores[metric]) for value, name in points]
            # A missing figure becomes NaN.
            found = np.array([(value, cell.value, cell.margin) for value, cell in cells], float)
            axes.errorbar(found[:, 0], found[:, 1], found[:, 2], markersize=4, capsize=2, **look)
        axes.set(xlabel=key, ylabel=METRICS[metric].label)
        if min(values) > 0 and max(values) / min(values) > 20:
            axes.set_xscale("log")
            axes.set_xticks(sorted(set(values)), [f"{value:g}" for value in sorted(set(values))])
            axes.minorticks_off()
    if len(sweeps) > 1:
        _legend(figure, axes, list(sweeps))
    return figure


def _lines(
    curves: Mapping[str, list[tuple[float, float]]], across: str, up: str, log: bool = False
) -> Figure:
    figure = _figure(5.6, 4.0, legend=True)
    axes = figure.subplots()
    for points, look in zip(curves.values(), _looks(), strict=False):
        axes.plot(*zip(*points, strict=True), markersize=3, **look)
    axes.set(xlabel=across, ylabel=up)
    axes.locator_params(axis="x", integer=True, nbins=6)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    heights = [height for points in curves.values() for _, height in points]
    if log and max(heights) > 10 * min(heights):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
    _legend(figure, axes, list(curves))
    return figure
