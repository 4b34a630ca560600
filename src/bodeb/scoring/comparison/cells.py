"""Each score's interval, and the paired tests between systems, corrected over the whole table."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np

from bodeb.scoring.catalog import Metric
from bodeb.scoring.comparison.findings import Cell, Column, CompareOptions, Lead
from bodeb.scoring.significance import holm, margin, permutation_test, t_test
from bodeb.support.terminal import log, progress_bar

_FEWEST_RESAMPLES = 2000

Key = TypeVar("Key")
Test = Callable[[str, str, str], float]
"""From a metric and two systems to a p-value."""


def _merit(metric: Metric, value: float) -> float:
    return -abs(value - 1) if metric.best == "one" else -value if metric.best == "low" else value


def best_of(metric: Metric, values: Mapping[str, float]) -> list[str]:
    merit = {name: _merit(metric, value) for name, value in values.items() if metric.best}
    return [name for name in merit if math.isclose(merit[name], max(merit.values()), abs_tol=1e-12)]


def cells_and_leads(
    columns: Mapping[str, Column],
    catalog: Mapping[str, Metric],
    rivals: list[str],
    baseline: str | None,
    options: CompareOptions,
) -> tuple[dict[tuple[str, str], Cell], dict[str, Lead], CompareOptions]:
    """Every defined cell by metric and system, each metric's lead, and the options with `resamples` settled."""
    cells: dict[tuple[str, str], Cell] = {}
    against: dict[tuple[str, str], str] = {}
    family = 0
    with progress_bar() as bar:
        for metric, column in bar.track(columns.items(), description="Intervals"):
            values = column.values()
            contenders = {name: value for name, value in values.items() if name in rivals}
            best = best_of(catalog[metric], contenders)
            for name, value in values.items():
                is_best = name in best and len(best) < len(contenders)
                spread = margin(column.measurement, column.rows[name], column.dialogue, options.seed)
                cells[metric, name] = Cell.of(catalog[metric], value, spread, is_best)
            other = baseline if baseline is not None else next(iter(best), None)
            if other is not None and other in values:
                against |= {(metric, name): other for name in values if name != other}
                # Picking a baseline by its score is picking among all pairs, so all are corrected for.
                family += len(values) - 1 if baseline is not None else math.comb(len(values), 2)

        options = _with_resamples(options, family)
        test = _paired_test(columns, options)
        p_values = {key: test(*key, other) for key, other in bar.track(against.items(), description="Tests")}
    for key, (p, p_holm, significant) in _corrected(p_values, family, options.alpha).items():
        cells[key] = replace(cells[key], p=p, p_holm=p_holm, significant=significant)
    return cells, _leads(cells, catalog, rivals, test, options.alpha), options


def _leads(
    cells: Mapping[tuple[str, str], Cell],
    catalog: Mapping[str, Metric],
    rivals: list[str],
    test: Test,
    alpha: float,
) -> dict[str, Lead]:
    """Corrected apart from the tests against the baseline, so that the choice of that plays no part."""
    top_two, p_values, family = {}, {}, 0
    for name, metric in catalog.items():
        own = {rival: cells[name, rival] for rival in sorted(rivals) if (name, rival) in cells}
        if metric.best is None or len(own) < 2:
            continue
        best, *others = sorted(own, key=lambda rival: -_merit(metric, own[rival].value or 0))
        top_two[name] = best, others[0]
        # A lead is as weak as its weakest test, and any of the others might have come first by chance.
        p_values[name] = float(np.max([test(name, best, other) for other in others]))
        family += len(others)
        if metric.best == "one" and any(_may_be_as_near_one(own[best], own[other]) for other in others):
            p_values[name] = max(p_values[name], 1.0)
    verdicts = _corrected(p_values, family, alpha)
    return {name: Lead(best, runner_up, *verdicts[name]) for name, (best, runner_up) in top_two.items()}


def _may_be_as_near_one(best: Cell, other: Cell) -> bool:
    """Scores on either side of 1 differ even when they are equally far from it."""
    ours, theirs = (best.value or 0) - 1, (other.value or 0) - 1
    return ours * theirs < 0 and abs(theirs) - abs(ours) <= (best.margin or 0) + (other.margin or 0)


def _corrected(
    p_values: Mapping[Key, float], family: int, alpha: float
) -> dict[Key, tuple[float | None, float | None, bool]]:
    """Each test's p, its p after Holm's correction, and whether that is significant."""
    known = {test: p for test, p in p_values.items() if not math.isnan(p)}
    adjusted = dict(zip(known, holm(list(known.values()), family), strict=True))
    return {test: (known.get(test), adjusted.get(test), adjusted.get(test, 1) < alpha) for test in p_values}


def _with_resamples(options: CompareOptions, family: int) -> CompareOptions:
    """The smallest corrected p-value is family / (resamples + 1), which has to be under alpha."""
    needed = math.ceil(family / options.alpha)
    if options.resamples is None:
        return options.model_copy(update={"resamples": max(_FEWEST_RESAMPLES, 2 * needed)})
    if options.test == "permutation" and options.resamples < needed:
        log.warning(
            f"With {family} tests, no difference can be significant under {needed:,} resamples. Raise --resamples."
        )
    return options


def _paired_test(columns: Mapping[str, Column], options: CompareOptions) -> Test:
    @cache
    def test(metric: str, name: str, other: str) -> float:
        if other < name:
            return test(metric, other, name)
        column = columns[metric]
        pair = (column.measurement, column.rows[name], column.rows[other], column.dialogue, options.seed)
        return t_test(*pair) if options.test == "t" else permutation_test(*pair, options.resamples or 0)

    return test
