"""Writes one small file or folder of each stored format, and what they gave when written.

Run it once for each release, as `PYTHONPATH=tests python tests/stored/make.py tests/stored/NAME`, and never change
what it wrote. The dialogues are model-written.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import tiny

import bodeb
from bodeb.rating.plan import CRITERIA, Showing, make_plan
from bodeb.rating.settings import SampleSettings
from bodeb.rating.store import RatingStore
from bodeb.scoring import paraphrase
from bodeb.scoring.metrics import coherence
from bodeb.scoring.replies import read_replies
from bodeb.training.trainer import Trainer

SHORT = {"max_steps": 3, "validate_every": 1, "device": "cpu"}
TRAINING = {**SHORT, "base": "base", "batch_tokens": 100, "alpha": 0.4}
CONTEXT = ["Hello.", "How was the trip?"]
DECODINGS = [{}, {"paper": True, "seed": 3}, {"mean": True}]
RECIPE = """corpora.chats = "chats"
metrics = ["dist1", "nasl"]
generate = { max_new_tokens = 5 }
systems.plain.train = { base = "base", method = "finetune", max_steps = 1 }
systems.warm = { like = "plain", generate = { mean = true, temperature = 1.0 } }
"""


def write_a_fitted_model():
    """With a threshold for an accuracy. Every other question's answer is what the model says to it."""
    model, lines = bodeb.load(bodeb.convert("base", "fitted", alpha=0.4)), []
    for number in range(30):
        question = f"What is in box {number}?"
        answer = model.reply(question, max_new_tokens=3) if number % 2 else "nothing at all"
        lines.append(json.dumps({"question": question, "answers": [answer]}) + "\n")
    Path("questions.jsonl").write_text("".join(lines))
    bodeb.calibrate("fitted", "questions.jsonl", accuracy=0.5, max_new_tokens=3)
    Path("fitted/confidence.svg").unlink()


def write_models():
    bodeb.train("chats", "trained", **TRAINING)
    bodeb.train("chats", "baseline", method="vhred", width=8, **SHORT)
    bodeb.convert("base", "calibrated", alpha=0.4)
    with tempfile.TemporaryDirectory() as scratch:
        judges = {
            "LANGUAGE_MODEL": str(tiny.save(Path(scratch, "a"), "gpt2")),
            "YES_NO_MODEL": str(tiny.save_scorer(Path(scratch, "b"), ())),
            "ENCODER": str(tiny.save_scorer(Path(scratch, "c"), tiny.NLI_LABELS)),
        }
        with (
            patch.multiple(coherence, **judges),
            patch.multiple(paraphrase, ENCODER=judges["ENCODER"], CLASSIFIER=judges["ENCODER"]),
        ):
            bodeb.calibrate("calibrated", "chats", limit=6, trials=2, max_new_tokens=5)
    Path("calibrated/calibration.svg").unlink()
    write_a_fitted_model()
    update = Trainer.update

    def fail_at_the_third(self, sequences, stage):
        if stage.step == 2:
            raise KeyboardInterrupt
        return update(self, sequences, stage)

    with patch.object(Trainer, "update", fail_at_the_third), contextlib.suppress(KeyboardInterrupt):
        bodeb.train("chats", "unfinished", **TRAINING)


def write_everything():
    tiny.save(Path("base"), "gpt2", hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
    Path("chats").mkdir()
    for split in ("train", "validation", "test"):
        Path("chats", f"{split}.tsv").write_text(
            "".join("\t".join(d[:3]) + "\n" for d in tiny.dialogues(split)[:3])
        )
    write_models()
    bodeb.generate("trained", "chats", "varied.jsonl", max_new_tokens=5, uncertainty=True)
    bodeb.generate("trained", "chats", "greedy.jsonl", max_new_tokens=5, mean=True)
    bodeb.generate("trained", "chats", "paper.jsonl", max_new_tokens=5, paper=True, draws=2)
    Path("private").mkdir()
    Path("private/test.tsv").write_text("".join(f"Write to {name}@example.org.\tI will.\n" for name in "abc"))
    bodeb.generate("trained", "private", "private.jsonl", max_new_tokens=5, mean=True)
    plan = make_plan(
        {name: read_replies(f"{name}.jsonl") for name in ("varied", "greedy")}, SampleSettings(limit=2)
    )
    store = RatingStore(Path("ratings.sqlite"), plan)
    for rater, verdicts in (("first", ("win", "loss")), ("second", ("win", "tie"))):
        for pair, verdict in enumerate(verdicts):
            store.record(rater, Showing(pair, False), dict.fromkeys(CRITERIA, verdict))
    Path("recipe.toml").write_text(RECIPE)
    bodeb.study("recipe.toml", "study")
    # A study's models name their base by its full path, and may be deleted once they have replied.
    for folder in [Path("study/reports"), *(path for path in Path("study/work").iterdir() if path.is_dir())]:
        shutil.rmtree(folder)
    expected = [
        {
            "model": name,
            "context": CONTEXT,
            "settings": settings,
            "reply": bodeb.load(name).reply(CONTEXT, **settings),
        }
        for name in ("trained", "calibrated", "baseline")
        for settings in ({**decoding, "max_new_tokens": 5} for decoding in DECODINGS)
    ]
    record = {
        "training": TRAINING,
        "replies": expected,
        "dist1": bodeb.evaluate("varied.jsonl", ["dist1"]).metrics,
    }
    Path("expected.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with contextlib.chdir(sys.argv[1]):
        write_everything()
