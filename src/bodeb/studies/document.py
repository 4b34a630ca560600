"""What `results.json` holds. The tables, the plots and the write-up are made from it."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from bodeb.studies.claims import ClaimVerdict
from bodeb.studies.history import Plateau
from bodeb.studies.records import CurvePoint


class SeedResult(BaseModel):
    """The model behind one row under one seed."""

    seed: int
    made: str
    model: str
    steps: list[dict[str, object]]
    """Each job's `step`, `key` and flags."""
    plateau: Plateau | None
    curve: list[CurvePoint]
    calibration: dict[str, object] | None

    @property
    def is_converted(self) -> bool:
        return any(step["step"] == "convert" for step in self.steps)

    @property
    def top_k_search(self) -> dict[str, Any] | None:
        """If its replies were decoded with the k that a search chose."""
        searched = self.calibration and self.calibration.get("search") == "top-k"
        return self.calibration if searched and "top_k" not in self.steps[-2] else None


class RowResult(BaseModel):
    note: str | None
    published: dict[str, float]
    seeds: list[SeedResult]

    @property
    def is_level(self) -> bool:
        return all(seed.plateau and seed.plateau.reached for seed in self.seeds)


class CorpusSummary(BaseModel):
    fingerprint: str
    source: str
    reading: dict[str, object]
    dialogues: dict[str, int]


@dataclass(frozen=True)
class RowFailure:
    corpus: str
    system: str
    step: str
    error: str


class Results(BaseModel):
    format_version: int
    key: str
    recipe: str
    scale: str | None
    title: str | None
    paper: str | None
    note: str | None
    plateau: float
    seeds: list[int]
    versions: dict[str, list[str]]
    corpora: dict[str, CorpusSummary]
    claims: list[ClaimVerdict]
    not_run: dict[str, list[str]]
    systems: dict[str, dict[str, RowResult]]
    """By corpus and row."""
    entropy: dict[str, dict[str, list[int | float | None]]]
    tables: dict[str, object]
    """Each as `bodeb compare --json` gives it."""
    failures: list[RowFailure]
    files: list[str] = []
