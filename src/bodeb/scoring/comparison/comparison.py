"""What a comparison is asked for, and what it finds."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import Field

from bodeb.scoring.measurement import Measurement, Rows
from bodeb.scoring.reply import Reply
from bodeb.support.errors import BodebError
from bodeb.support.files import write_text
from bodeb.support.settings import Settings

Format = Literal["markdown", "latex", "csv", "json", "html"]
_SUFFIXES: dict[str, Format] = {
    ".html": "html",
    ".md": "markdown",
    ".tex": "latex",
    ".csv": "csv",
    ".json": "json",
}


class CompareOptions(Settings):
    """How systems are compared."""

    baseline: str | None = None
    """The system that the others are tested against, by default the first; or `best`, for each metric's."""
    test: Literal["permutation", "t"] = "permutation"
    """The paired test: a permutation test, or the t-test that the BODEB paper uses."""
    alpha: float = Field(default=0.05, ge=0.0001, lt=1)
    """A star needs a p-value under this, after Holm's correction over the whole table."""
    resamples: int | None = Field(default=None, ge=1)
    """Permutations a test. By default 2,000, or more if the corrected p-values could not reach alpha."""
    controls: tuple[str, ...] = ()
    """Extra rows, with commas between: `human`, `shuffled`, `echo`, `constant`, `loop`, or `all`."""
    shared_only: bool = False
    """Compare on the contexts that every file has, instead of refusing files that differ."""
    seed: int = Field(default=0, ge=0)
    """Fixes the resampling and the shuffled control."""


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
class Comparison:
    systems: dict[str, System]
    metrics: list[str]
    contexts: int
    dialogues: int
    baseline: str | None
    """None when each metric's best system is the baseline."""
    options: CompareOptions
    """As given, with `resamples` filled in."""
    signature: str
    notes: list[str]
    columns: dict[str, Column] = field(repr=False, compare=False)

    @property
    def defined_metrics(self) -> list[str]:
        systems = self.systems.values()
        return [name for name in self.metrics if any(each.scores[name].value is not None for each in systems)]

    def render(self, format: Format = "markdown") -> str:
        from bodeb.scoring.comparison import report, tables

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
