"""What a comparison is asked for, and what it finds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import Field

from bodeb.scoring.catalog import Metric
from bodeb.scoring.measurement import Measurement, Rows, defined
from bodeb.scoring.reply import Reply
from bodeb.support.settings import Settings


class CompareOptions(Settings):
    """How systems are compared."""

    baseline: str | None = None
    """The system that the others are tested against, by default the first; or `best`, for each metric's."""
    test: Literal["permutation", "t"] = "permutation"
    """The paired test: a permutation test, or the t-test that the BODEB paper uses."""
    alpha: float = Field(default=0.05, ge=0.0001, lt=1)
    """A difference needs a p-value under this, after Holm's correction over the whole table."""
    resamples: int | None = Field(default=None, ge=1)
    """Permutations a test. By default 2,000, or more if the corrected p-values could not reach alpha."""
    controls: tuple[str, ...] = ()
    """Extra rows, with commas between: `human`, `shuffled`, `echo`, `parrot`, `constant`, `loop`, or `all`."""
    shared_only: bool = False
    """Compare on the contexts that every file has, instead of refusing files that differ."""
    seed: int = Field(default=0, ge=0)
    """Fixes the resampling and the random controls."""


@dataclass(frozen=True)
class Column:
    """One metric, measured once on all the systems' replies pooled, so that any mixture can be scored."""

    measurement: Measurement
    rows: dict[str, Rows]
    dialogue: Rows

    def values(self) -> dict[str, float]:
        scores = {name: self.measurement.on(rows) for name, rows in self.rows.items()}
        return {name: score for name, score in scores.items() if not math.isnan(score)}


@dataclass(frozen=True)
class Cell:
    value: float | None
    margin: float | None = None
    """Half the width of the 95% interval; `low` and `high` are its ends, kept within the metric's range."""
    low: float | None = None
    high: float | None = None
    p: float | None = None
    p_holm: float | None = None
    significant: bool = False
    best: bool = False

    @staticmethod
    def of(metric: Metric, value: float, margin: float, best: bool) -> "Cell":
        low, high = map(defined, np.clip([value - margin, value + margin], *metric.bounds))
        return Cell(value, defined(margin), low, high, best=best)


@dataclass(frozen=True)
class Lead:
    """Whether one metric's best system is ahead of every other. `p` is the largest of its tests against them."""

    best: str
    runner_up: str
    p: float | None
    p_holm: float | None
    significant: bool


@dataclass(frozen=True)
class System:
    name: str
    is_control: bool
    scores: dict[str, Cell]
    replies: list[Reply] = field(repr=False)
    """One for each context, in the same order for every system."""
    coherence: list[float | None] = field(repr=False)
    """Each reply's, if that metric was computed."""
    published: dict[str, float] = field(default_factory=dict)
    """A paper's figures for this system, by metric."""


@dataclass(frozen=True)
class Findings:
    systems: dict[str, System]
    metrics: list[str]
    contexts: int
    dialogues: int
    baseline: str | None
    """None when each metric's best system is the baseline."""
    top_two: dict[str, Lead]
    """By metric, for those in which one value is better than another."""
    options: CompareOptions
    """As given, with `resamples` filled in."""
    signature: str
    notes: list[str]
    columns: dict[str, Column] = field(repr=False, compare=False)
    catalog: Mapping[str, Metric] = field(repr=False, compare=False)

    @property
    def defined_metrics(self) -> list[str]:
        systems = self.systems.values()
        return [name for name in self.metrics if any(each.scores[name].value is not None for each in systems)]
