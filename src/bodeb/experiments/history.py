"""How a model was trained, and whether its validation perplexity had levelled off."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bodeb.experiments.recipe import Table
from bodeb.models.folder import read_card
from bodeb.training.destination import LOG

_BUDGETS = ("max_steps", "minutes", "epochs")


def model_record(folder: Path) -> Table:
    """Empty for a model that bodeb did not make."""
    if (card := read_card(folder)) is None:
        return {}
    lines = (folder / LOG).read_text().splitlines() if (folder / LOG).is_file() else []
    return {
        "method": card.method,
        "corpus_fingerprint": card.corpus_fingerprint,
        "ran_until_level": bool(card.settings.get("patience")) and not any(map(card.settings.get, _BUDGETS)),
        "curve": [
            {key: json.loads(line)[key] for key in ("tokens", "epochs", "perplexity")} for line in lines
        ],
    }


@dataclass(frozen=True)
class Plateau:
    tokens: int
    epochs: float
    perplexity: float
    late_gain: float | None
    """The share by which the second half of the tokens lowered the best perplexity so far."""
    reached: bool


def plateau_of(record: Table, threshold: float) -> Plateau | None:
    """A short run also flattens as its learning rate falls, so it takes a whole pass to count as level."""
    if len(curve := record.get("curve", [])) < 2:
        return None
    tokens = [point["tokens"] for point in curve]
    # The untrained model is left out: a line drawn from it would pass far above the real curve.
    best = np.minimum.accumulate([point["perplexity"] for point in curve[1:]])
    halfway = np.interp(tokens[-1] / 2, tokens[1:], best, left=np.nan)
    gain = None if np.isnan(halfway) else float(1 - best[-1] / halfway)
    is_level = gain is not None and gain <= threshold and curve[-1]["epochs"] >= 1
    return Plateau(
        tokens[-1], curve[-1]["epochs"], float(best[-1]), gain, is_level or record["ran_until_level"]
    )
