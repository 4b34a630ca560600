"""The whole path on the bundled sample: train, reply in three ways, and compare them in a report."""

from dataclasses import dataclass
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

from bodeb import api
from bodeb.scoring.evaluate import Scores
from bodeb.scoring.replies import read_replies
from bodeb.scoring.reply import Reply

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
METRICS = ("dist1", "dist2", "mattr", "mtld", "hdd", "bleu2", "rouge2", "nasl", "loops")
# The time limit is for slow machines; two cores reach the step limit first.
_TRAINING: dict[str, Any] = {
    "max_steps": 12,
    "minutes": 2,
    "batch_tokens": 512,
    "validation_tokens": 512,
    "alpha": 0.1,
}
_PERSONA = "Chat casually."
_CONTEXTS = 32
_DECODINGS: dict[str, dict[str, Any]] = {"greedy": {"mean": True}, "bayesian": {"paper": True}, "varied": {}}
REPORT = "report.html"


@dataclass(frozen=True)
class System:
    name: str
    replies: list[Reply]
    scores: Scores


def run_demo(out: Path, base: str | None = None) -> list[System]:
    """Writes a model, a replies file for each system and the report under `out`. Run again, it reuses them."""
    systems = []
    with as_file(files("bodeb") / "sample") as sample:
        folder = api.train(sample, out / "model", base=base or BASE, system=_PERSONA, **_TRAINING)
        model = api.load(folder)
        for name, decoding in _DECODINGS.items():
            path = api.generate(
                model, sample, out / f"{name}.jsonl", limit=_CONTEXTS, max_new_tokens=32, **decoding
            )
            replies = read_replies(path)
            systems.append(System(name.capitalize(), replies, api.evaluate(replies, METRICS)))
    api.compare({system.name: system.replies for system in systems}, METRICS).save(out / REPORT)
    return systems
