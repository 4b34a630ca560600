"""Every baseline, through the commands that all methods share."""

import json
import signal

import pytest
import tiny
import torch

import bodeb
from bodeb.models.methods import METHODS
from bodeb.training.trainer import Trainer

BASELINES = [(name, {}) for name, method in METHODS.items() if method.baseline] + [
    ("ua-cvae", {"variant": "c"})
]
EVERY = pytest.mark.parametrize(
    ("method", "own"), BASELINES, ids=lambda v: v if isinstance(v, str) else "".join(v)
)
PHASES = {
    **dict.fromkeys(["transformer", "rl-transformer", "hred"], ("likelihood",)),
    **dict.fromkeys(["cvae", "ua-cvae"], ("latent",)),
    **dict.fromkeys(["gvt", "svt", "vhred"], ("pretraining", "latent")),
    **dict.fromkeys(
        ["hredgan-u", "hredgan-w", "daim", "aboots-u", "aboots-w"], ("pretraining", "adversarial")
    ),
}
FEW = [["hello.", "good morning."], ["tea?", "no thanks."], ["where is it?", "it's here, i think."]]


def log_of(folder):
    return [json.loads(line) | {"minutes": 0} for line in (folder / "log.jsonl").read_text().splitlines()]


def smallest(method, base):
    sized = {"width": 32} if METHODS[method].from_scratch else {"base": base("gpt2")}
    return {"method": method, "device": "cpu", **sized}


@EVERY
def test_an_interrupted_run_resumes_to_the_same_model_through_every_phase(
    tmp_path, base, monkeypatch, method, own
):
    corpus = {"train": tiny.dialogues()[:12], "validation": FEW}
    settings = smallest(method, base) | own | {"max_steps": 4, "batch_replies": 3, "dropout": 0.1}
    if "pretraining" in METHODS[method].takes:
        settings["pretraining"] = 0.5
    whole = bodeb.train(corpus, tmp_path / "whole", **settings)

    update, taken = Trainer.update, []

    def interrupted(self, sequences, stage):
        taken.append(stage.step)
        if stage.step in (1, 2):
            signal.raise_signal(signal.SIGINT)
        return update(self, sequences, stage)

    monkeypatch.setattr(Trainer, "update", interrupted)
    for _ in range(2):  # between the phases, and within the second
        with pytest.raises(KeyboardInterrupt):
            bodeb.train(corpus, tmp_path / "broken", **settings)
    broken = bodeb.train(corpus, tmp_path / "broken", **settings)
    assert taken == [0, 1, 2, 3]
    tiny.assert_same_weights(whole, broken)
    log = log_of(whole)
    assert log == log_of(broken)
    assert tuple(dict.fromkeys(row["phase"] for row in log)) == PHASES[method]
    assert (log[-1]["kl"] is not None) == ("active_units" in log[-1]) == (PHASES[method][-1] == "latent")
    assert ("discriminator_accuracy" in log[-1]) == (PHASES[method][-1] == "adversarial")

    contexts, short = [turns[:n] for n, turns in enumerate(tiny.dialogues()[:3], 1)], {"max_new_tokens": 5}
    together = bodeb.load(whole).replies(contexts, seed=1, temperature=1, **short)
    torch.manual_seed(123)
    model = bodeb.load(broken)
    assert together == model.replies(contexts, seed=1, temperature=1, batch_size=1, **short)
    assert together != model.replies(contexts, seed=2, temperature=1, **short)


@EVERY
def test_it_can_overfit_a_few_dialogues(tmp_path, base, method, own):
    settings = smallest(method, base) | own | {"max_steps": 60, "learning_rate": 0.01, "dropout": 0}
    model = bodeb.load(bodeb.train({"train": FEW, "validation": FEW}, tmp_path, **settings))
    assert model.replies([turns[0] for turns in FEW], mean=True, temperature=0) == [turns[1] for turns in FEW]
    assert log_of(tmp_path)[-1]["perplexity"] < 2  # a latent's KL counts in it


@EVERY
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_it_trains_on_a_gpu_and_replies_there_as_on_a_cpu(tmp_path, base, method, own):
    settings = smallest(method, base) | own | {"max_steps": 60, "learning_rate": 0.01, "device": "cuda"}
    bodeb.train({"train": FEW, "validation": FEW}, tmp_path, **settings)
    on_gpu, on_cpu = (
        bodeb.load(tmp_path, device=device).replies([turns[0] for turns in FEW], max_new_tokens=4)
        for device in ("cuda", "cpu")
    )
    assert on_gpu == on_cpu
