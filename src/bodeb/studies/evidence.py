"""One table's measurements over all its seeds, and intervals for any figure that is computed from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from bodeb.scoring.catalog import METRICS
from bodeb.scoring.comparison.cells import best_of
from bodeb.scoring.comparison.comparison import Comparison
from bodeb.scoring.comparison.findings import Cell
from bodeb.scoring.comparison.marks import baseline_of, difference
from bodeb.scoring.measurement import Measurement, Rows
from bodeb.scoring.significance import margin

Score = Callable[[str, str], float]
"""From a metric and a row to a score."""


@dataclass(frozen=True)
class Estimate:
    value: float
    margin: float
    """Half the width of the 95% interval."""


def score_of(metric: str, row: str) -> Callable[[Score], float]:
    return lambda score: score(metric, row)


def margin_of_mean(values: Sequence[float]) -> float:
    """Student's, at 95%. One value has no spread to add."""
    if len(values) < 2:
        return 0.0
    return float(stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(len(values)))


@dataclass(frozen=True)
class Evidence:
    name: str
    corpus: str
    seeds: list[Comparison]
    """The same rows and contexts in each."""

    def has(self, metric: str, row: str) -> bool:
        return all(
            metric in each.metrics and each.systems[row].scores[metric].value is not None
            for each in self.seeds
        )

    def mean(self, figure: Callable[[Score], float]) -> float:
        everything = np.ones(self.seeds[0].dialogues, bool)
        return float(np.mean([figure(_score_on(comparison, everything)) for comparison in self.seeds]))

    def estimate(self, figure: Callable[[Score], float]) -> Estimate:
        """The mean over seeds. Its interval adds, in quadrature, those over dialogues and over seeds.

        Every score in the figure is taken on the same dialogues, so a difference is a paired one.
        """
        dialogues = np.arange(self.seeds[0].dialogues)

        def by_seed(some: Rows) -> list[float]:
            kept = np.isin(dialogues, some)
            return [figure(_score_on(comparison, kept)) for comparison in self.seeds]

        mean = Measurement(lambda some: float(np.mean(by_seed(some))), "")
        over_dialogues = margin(mean, dialogues, dialogues, self.seeds[0].options.seed)
        return Estimate(mean.on(dialogues), math.hypot(over_dialogues, margin_of_mean(by_seed(dialogues))))

    def summary(self) -> Comparison:
        """The first seed's comparison, with the mean over seeds for its scores."""
        first = self.seeds[0]
        if len(self.seeds) == 1:
            return first
        columns = {metric: self._mean_cells(metric) for metric in first.metrics}
        systems = {
            name: replace(system, scores={metric: cells[name] for metric, cells in columns.items()})
            for name, system in first.systems.items()
        }
        note = (
            f"Scores are means over {len(self.seeds)} seeds, whose spread is in the intervals. A mark needs "
            "the same significant difference under every seed. The replies are those of the first seed."
        )
        return replace(first, systems=systems, top_two={}, notes=[*first.notes, note])

    def _mean_cells(self, metric: str) -> dict[str, Cell]:
        systems = self.seeds[0].systems
        found = {name: self.estimate(score_of(metric, name)) for name in systems if self.has(metric, name)}
        rivals = {name: each.value for name, each in found.items() if not systems[name].is_control}
        best = best_of(METRICS[metric], rivals)
        cells = dict.fromkeys(systems, Cell(None))
        for name, each in found.items():
            cell = Cell.of(METRICS[metric], each.value, each.margin, name in best and len(best) < len(rivals))
            cells[name] = replace(cell, significant=self._always_differs(metric, name))
        return cells

    def _always_differs(self, metric: str, name: str) -> bool:
        sides = {(baseline_of(each, metric), difference(each, metric, name)) for each in self.seeds}
        return len(sides) == 1 and all(mark for _, mark in sides)


def _score_on(comparison: Comparison, kept: NDArray[np.bool_]) -> Score:
    def score(metric: str, row: str) -> float:
        column = comparison.columns[metric]
        return column.measurement.on(column.rows[row][kept[column.dialogue]])

    return score
