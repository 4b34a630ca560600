"""Each score's interval, and the paired tests between systems, corrected over the whole table."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from bodeb.scoring.catalog import Metric
from bodeb.scoring.comparison.findings import Cell, Column, CompareOptions, Lead
from bodeb.scoring.measurement import defined
from bodeb.support.terminal import log, progress_bar

_FEWEST_RESAMPLES = 2000

Test = tuple[str, frozenset[str]]
"""A metric, and two systems."""


def best_of(metric: Metric, values: Mapping[str, float]) -> list[str]:
    direction = metric.best
    if direction is None or not values:
        return []
    merit = {
        name: {"high": value, "low": -value, "one": -abs(value - 1)}[direction]
        for name, value in values.items()
    }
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
    against: dict[tuple[str, str], Test] = {}
    top_two: dict[str, tuple[str, str]] = {}
    family: set[Test] = set()
    with progress_bar() as bar:
        for metric, column in bar.track(columns.items(), description="Intervals"):
            values = column.values()
            contenders = {name: value for name, value in values.items() if name in rivals}
            best = best_of(catalog[metric], contenders)
            for name, value in values.items():
                is_best = name in best and len(best) < len(contenders)
                cells[metric, name] = replace(
                    _interval(catalog[metric], column, name, value, options.seed), best=is_best
                )
            other = baseline if baseline is not None else next(iter(best), None)
            if other is not None and other in values:
                against |= {(metric, name): _test(metric, name, other) for name in values if name != other}
            if best and len(contenders) > 1:
                others = {name: value for name, value in contenders.items() if name != best[0]}
                top_two[metric] = best[0], best_of(catalog[metric], others)[0]
            # Picking systems by their scores is picking among all pairs, so all of them are corrected for.
            among = (contenders if baseline is not None else values) if best else {}
            family |= {_test(metric, *pair) for pair in combinations(among, 2)}

        family.update(against.values())
        options = _with_resamples(options, len(family))
        wanted = dict.fromkeys(
            [*against.values(), *(_test(metric, *pair) for metric, pair in top_two.items())]
        )
        p_values = {
            (metric, pair): _p_value(columns[metric], min(pair), max(pair), options)
            for metric, pair in bar.track(wanted, description="Tests")
        }
    verdicts = _corrected(p_values, len(family), options.alpha)
    for key, test in against.items():
        p, p_holm, significant = verdicts[test]
        cells[key] = replace(cells[key], p=p, p_holm=p_holm, significant=significant)
    leads = {
        metric: Lead(first, second, *verdicts[_test(metric, first, second)])
        for metric, (first, second) in top_two.items()
    }
    return cells, leads, options


def _test(metric: str, one: str, other: str) -> Test:
    return metric, frozenset((one, other))


def _interval(metric: Metric, column: Column, name: str, value: float, seed: int) -> Cell:
    from bodeb.scoring.significance import margin

    spread = margin(column.measurement, column.rows[name], column.dialogue, seed)
    low, high = map(defined, np.clip([value - spread, value + spread], *metric.bounds))
    return Cell(value, defined(spread), low, high)


def _corrected(
    p_values: Mapping[Test, float], family: int, alpha: float
) -> dict[Test, tuple[float | None, float | None, bool]]:
    """Each test's p, its p after Holm's correction, and whether that is significant."""
    from bodeb.scoring.significance import holm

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
            f"With {family} tests, no star is possible under {needed:,} resamples. Raise --resamples."
        )
    return options


def _p_value(column: Column, name: str, other: str, options: CompareOptions) -> float:
    from bodeb.scoring.significance import permutation_test, t_test

    pair = (column.measurement, column.rows[name], column.rows[other], column.dialogue, options.seed)
    return t_test(*pair) if options.test == "t" else permutation_test(*pair, options.resamples or 0)
