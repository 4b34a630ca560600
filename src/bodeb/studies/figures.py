"""A study's plots, as SVG files."""

import re
from collections.abc import Iterator, Mapping
from itertools import cycle
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bodeb.corpus.entropy import plot_entropy
from bodeb.scoring.catalog import METRICS
from bodeb.scoring.comparison.comparison import Comparison
from bodeb.scoring.comparison.plots import trade_off
from bodeb.studies.document import Results, RowResult
from bodeb.studies.plan import StudyPlan
from bodeb.support.files import write_text
from bodeb.support.plots import COLOURS, svg
from bodeb.support.terminal import printable

_INCHES = (9, 5)
_MOST_PANELS = 9


def file_name(title: str) -> str:
    return re.sub(r"\W+", "-", title).strip("-")[:100] or "table"


def draw_all(
    plan: StudyPlan, document: Results, tables: Mapping[str, Comparison], folder: Path
) -> dict[str, Path]:
    """Each plot's file, by its title."""
    files = {}
    for title, figure in _figures(plan, document, tables):
        files[title] = folder / f"{file_name(title).lower()}.svg"
        handles, names = figure.axes[0].get_legend_handles_labels()
        names = [fill(printable(name), 40) for name in names]
        figure.legend(handles, names, loc="outside right center", frameon=False, fontsize="small")
        figure.suptitle(printable(title))
        write_text(files[title], svg(figure))
    for corpus, curves in document.entropy.items():
        title = f"Positional entropy of {corpus}"
        files[title] = folder / f"{file_name(title).lower()}.svg"
        plot_entropy(curves, files[title])
    return files


def _figures(
    plan: StudyPlan, document: Results, tables: Mapping[str, Comparison]
) -> Iterator[tuple[str, Figure]]:
    for name, comparison in tables.items():
        if len(comparison.systems) > 1 and (figure := trade_off(comparison)):
            figure.set_size_inches(_INCHES)
            figure.supxlabel("Bars are 95% intervals", fontsize="small")
            yield f"Trade-off on {name}", figure
        for key, sweeps in _numeric_sweeps(plan, comparison).items():
            yield f"Scores against {key} on {name}", _sweep(comparison, key, sweeps)
    for corpus, rows in document.systems.items():
        if curves := _training_curves(rows):
            up = "Validation perplexity, each in its own vocabulary"
            yield f"Training on {corpus}", _lines(curves, "Training tokens", up, log=True)
        curves = {
            name: [(trial["top_k"], trial["bleu2"] or 0) for trial in search["trials"]]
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
    figure = Figure((3.3 * columns + 2, 2.5 * lines + 0.5), layout="constrained")
    values = [value for points in sweeps.values() for value, _ in points]
    for number, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(lines, columns, number)
        for (system, points), look in zip(sweeps.items(), _looks(), strict=False):
            cells = [(value, comparison.systems[name].scores[metric]) for value, name in sorted(points)]
            # A missing figure becomes NaN.
            found = np.array([(value, cell.value, cell.margin) for value, cell in cells], float)
            axes.errorbar(
                found[:, 0], found[:, 1], found[:, 2], markersize=4, capsize=2, label=system, **look
            )
        axes.set(xlabel=key, ylabel=METRICS[metric].label)
        if min(values) > 0 and max(values) / min(values) > 20:
            axes.set_xscale("log")
            axes.set_xticks(sorted(set(values)), [f"{value:g}" for value in sorted(set(values))])
            axes.minorticks_off()
    return figure


def _lines(
    curves: Mapping[str, list[tuple[float, float]]], across: str, up: str, log: bool = False
) -> Figure:
    figure = Figure(_INCHES, layout="constrained")
    axes = figure.subplots()
    for (name, points), look in zip(curves.items(), _looks(), strict=False):
        axes.plot(*zip(*points, strict=True), markersize=3, label=name, **look)
    axes.set(xlabel=across, ylabel=up)
    axes.locator_params(axis="x", integer=True, nbins=6)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    heights = [height for points in curves.values() for _, height in points]
    if log and max(heights) > 10 * min(heights):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
    return figure
