"""How a model was trained, and whether its validation perplexity had levelled off."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bodeb.models.folder import read_card
from bodeb.studies.records import CurvePoint, JobRecord
from bodeb.training.progress import read_log

_BUDGETS = (("max_steps", "step"), ("minutes", "minutes"), ("epochs", "epochs"))


def model_record(folder: Path) -> JobRecord:
    """Empty for a model that bodeb did not make."""
    if (card := read_card(folder)) is None:
        return JobRecord()
    lines = read_log(folder)
    spent = [
        getattr(lines[-1], key) >= (card.settings.get(flag) or math.inf) for flag, key in _BUDGETS if lines
    ]
    return JobRecord(
        corpus_fingerprint=card.corpus_fingerprint,
        ran_until_level=bool(card.settings.get("patience")) and not any(spent),
        curve=[CurvePoint(**line.model_dump()) for line in lines],
    )


@dataclass(frozen=True)
class Plateau:
    tokens: int
    epochs: float
    perplexity: float
    late_gain: float | None
    """The share by which the second half of the tokens lowered the best perplexity so far."""
    reached: bool


def plateau_of(record: JobRecord, threshold: float) -> Plateau | None:
    """A short run also flattens as its learning rate falls, so it takes a whole pass to count as level."""
    if len(curve := record.curve) < 2:
        return None
    # Only the last phase makes the model that is kept. The untrained model is left out too: a line drawn
    # from it would pass far above the real curve.
    points = [point for point in curve[1:] if point.phase == curve[-1].phase]
    tokens = [point.tokens for point in points]
    best = np.minimum.accumulate([point.perplexity for point in points])
    follows_a_phase = 1 < len(points) < len(curve) - 1
    halfway = np.interp(tokens[-1] / 2, tokens, best, left=best[0] if follows_a_phase else np.nan)
    gain = None if np.isnan(halfway) else float(1 - best[-1] / halfway)
    is_level = gain is not None and gain <= threshold and curve[-1].epochs >= 1
    return Plateau(tokens[-1], curve[-1].epochs, float(best[-1]), gain, is_level or record.ran_until_level)
