"""One prompt answered several times; then the whole path on the bundled sample, from training to a report."""

from collections.abc import Iterator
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
    "rehearsal": 0,  # preparing for it would take much of so short a run
}
_PERSONA = "Chat casually."
_CONTEXTS = 32
_DECODINGS: dict[str, dict[str, Any]] = {"greedy": {"mean": True}, "bayesian": {"paper": True}, "varied": {}}
QUESTION = "Write a one-sentence review of a toaster."
_FIRST_MODEL, _SIBLINGS = "HuggingFaceTB/SmolLM2-360M-Instruct", 6
_FIRST_LOOK: dict[str, dict[str, Any]] = {"Temperature 0.7": {"mean": True, "temperature": 0.7}, "bodeb": {}}
REPORT = "report.html"


def first_look(base: str | None = None) -> Iterator[tuple[str, list[str]]]:
    """Before any training: replies to `QUESTION`, by plain sampling and by the default decoder."""
    model = api.load(base or _FIRST_MODEL)
    for name, decoding in _FIRST_LOOK.items():
        replies = model.answers(QUESTION, _SIBLINGS, max_new_tokens=48, **decoding)
        yield name, [each.text + "…" * (each.finish_reason == "length") for each in replies]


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
