"""The whole path on the bundled sample: train, reply in three ways, and compare them in a report."""

from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

from bodeb import api
from bodeb.scoring.comparison.comparison import Comparison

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


def run_demo(out: Path, base: str | None = None) -> Comparison:
    """Writes a model, a replies file for each system and the report under `out`. Run again, it reuses them."""
    files_of = {}
    with as_file(files("bodeb") / "sample") as sample:
        folder = api.train(sample, out / "model", base=base or BASE, system=_PERSONA, **_TRAINING)
        model = api.load(folder)
        for name, decoding in _DECODINGS.items():
            files_of[name.capitalize()] = api.generate(
                model, sample, out / f"{name}.jsonl", limit=_CONTEXTS, max_new_tokens=32, **decoding
            )
    comparison = api.compare(files_of, METRICS)
    comparison.save(out / REPORT)
    return comparison
