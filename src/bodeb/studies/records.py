"""What a job leaves beside its output. A model's record outlives the model."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from bodeb.support.files import write_text

R = TypeVar("R", bound=BaseModel)


class CurvePoint(BaseModel):
    tokens: int
    epochs: float
    perplexity: float
    phase: str | None = None


class JobRecord(BaseModel):
    """Each kind of job fills its own part."""

    label: str = ""
    seconds: float = 0.0
    corpus_fingerprint: str = ""
    ran_until_level: bool = False
    curve: list[CurvePoint] = []
    calibration: dict[str, object] | None = None
    metrics: dict[str, float | None] = {}
    signature: str = ""
    versions: dict[str, str] = {}


class FailedAttempt(BaseModel):
    error: str
    attempt: str
    """Tells this failure from an earlier one in the same words."""
    traceback: str


def read_record(path: Path, kind: type[R]) -> R | None:
    """A damaged record is as good as none: the work is done again."""
    try:
        return kind.model_validate(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return None


def write_record(path: Path, record: BaseModel) -> None:
    write_text(path, json.dumps(record.model_dump(exclude_unset=True), indent=1) + "\n")
