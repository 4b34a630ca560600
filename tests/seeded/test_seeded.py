"""A seed gives the losses and the replies that it gave in the first release, through the public API alone.

The answers are in recorded.json. `SEEDED_RECORD=1 pytest tests/seeded` adds those of new cases, and changes no other.
The CVAEs and DAIM did not work in that release, so theirs are of the mended methods.
"""

import json
import os
from functools import cache
from pathlib import Path

import pytest
import tiny

import bodeb
from bodeb.models.methods import METHODS

RECORDED = Path(__file__).with_name("recorded.json")
# Another processor rounds otherwise, and Adam's first steps enlarge that.
TOLERANCE = {"rel": 1e-3, "abs": 1e-4}

NO_LONGER_MEASURED = {"genericness"}

CONTEXTS = ["Hello.", ["Do you want some tea?", "No, thanks.", "What would you like to drink, then?"]]
SHORT = {"seed": 3, "max_new_tokens": 8}

# The first release's uncalibrated default.
FIRST_DEFAULT = {"mean": True, "temperature": 0.4, "contrast": 0.8, "phrase_penalty": 2, "length_bonus": 0.5}

SAMPLED = {"paper": True, "temperature": 1, "top_k": 2**30}
"""From the whole vocabulary, whatever top-k the method has."""

ON_A_BASE = ["finetune", "bodeb-m", "bodeb-g", "moped", "cvae", "ua-cvae"]
ONE_PHASE = ["transformer", "rl-transformer", "hred"]
TWO_PHASES = ["gvt", "svt", "vhred", "hredgan-u", "hredgan-w", "daim", "aboots-u", "aboots-w"]
RUNS = {
    **{method: {"method": method, "base": "gpt2"} for method in ON_A_BASE},
    **{method: {"method": method, "width": 32} for method in ONE_PHASE},
    **{method: {"method": method, "width": 32, "pretraining": 0.5} for method in TWO_PHASES},
    "svt": {"method": "svt", "width": 32, "pretraining": 0.5, "annealing": 0.5},
    "vhred": {"method": "vhred", "width": 32, "pretraining": 0.5, "annealing": 0.5, "latent_kl_weight": 1},
    "ua-cvae c": {"method": "ua-cvae", "base": "gpt2", "variant": "c"},
    "chat template": {"base": "llama", "system": "Be kind.", "rehearsal": 0},
    "adapters": {"base": "llama", "lora_rank": 2, "rehearsal": 0},
    "several passes": {"base": "gpt2", "micro_batch_tokens": 30},
    "scratch": {"base": "gpt2", "scratch": "2x16x2", "context_limit": 64},
    **{
        regime: {"base": "gpt2", "regime": regime, "batch_replies": None, "batch_tokens": 200}
        for regime in ("chunks", "padded")
    },
}
for run in RUNS.values():  # the defaults with which they were recorded
    if "shortcuts" in METHODS[run.get("method", "bodeb-m")].takes:
        run["shortcuts"] = False
        run |= {"latent_kl_weight": 1} if "base" in run else {"weight_decay": 0}

# A chat template, a sliding window, and one that cannot be packed.
ARCHITECTURES = ["gpt2", "llama", "mistral", "opt"]
DECODERS = {
    "default": FIRST_DEFAULT,
    "variety 0": {"variety": 0},
    "variety 0.25": FIRST_DEFAULT | {"temperature": 0.2, "contrast": 0.4, "length_bonus": 0.25},
    "paper": {"paper": True},
    "mean": {"mean": True},
    "noise": {"paper": True, "noise": 2},
    "temperature": {"paper": True, "temperature": 0.7},
    "top-k": {"mean": True, "top_k": 5},
    "top-p": {"mean": True, "top_p": 0.5},
    "min-p": {"mean": True, "min_p": 0.3},
    "contrast": {"paper": True, "contrast": 1},
    "repeat penalty": {"mean": True, "phrase_penalty": 3},
    "length bonus": {"paper": True, "length_bonus": -3},
    "candidates": {"paper": True, "temperature": 1, "candidates": 3},
    "fixed draw": {"paper": True, "fixed_draw": 5},
    "independent": {"paper": True, "independent": True},
    "noise seed": {"paper": True, "noise_seed": 9},
    "persona": {"paper": True, "system": "Be kind."},
}


def recorded(case, found):
    """The answer to compare `found` with."""
    answers = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    if os.environ.get("SEEDED_RECORD") and case not in answers:
        answers[case] = found
        lines = [f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in sorted(answers.items())]
        RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return answers[case]


def assert_numbers_hold(case, found):
    rounded = [{name: float(f"{value:.6g}") for name, value in row.items()} for row in found]
    answers = [
        {name: row[name] for name in row.keys() - NO_LONGER_MEASURED} for row in recorded(case, rounded)
    ]
    assert found == [pytest.approx(row, **TOLERANCE) for row in answers]


@pytest.mark.parametrize("run", RUNS)
def test_a_run_gives_the_recorded_losses_and_replies(run, base, tmp_path):
    settings = {"max_steps": 4, "validate_every": 2, "batch_replies": 3, "learning_rate": 0.003, **RUNS[run]}
    if "base" in settings:
        settings["base"] = base(settings["base"])
    corpus = {"train": tiny.dialogues()[:12], "validation": tiny.dialogues("validation")[:2]}
    bodeb.train(corpus, tmp_path, seed=1, dropout=0.1, device="cpu", **settings)

    log = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    ignored = ("minutes", "phase", "perplexity", "context_gain", "head_noise")
    losses = [{k: v for k, v in row.items() if k not in ignored and v is not None} for row in log]
    assert_numbers_hold(f"{run}: losses", losses)
    model = bodeb.load(tmp_path, device="cpu")
    default = FIRST_DEFAULT if settings.get("method", "bodeb-m").startswith("bodeb") else {"paper": True}
    as_trained = [own | {"noise": 1} for own in ({"paper": True}, SAMPLED)]
    replies = [model.replies(CONTEXTS, **SHORT, **own) for own in (default, *as_trained)]
    assert replies == recorded(f"{run}: replies", replies)


@pytest.fixture(scope="module")
def converted(base, tmp_path_factory):
    """No training goes into these, so the replies depend on decoding alone."""

    def load(architecture):
        folder = bodeb.convert(base(architecture), tmp_path_factory.mktemp("converted"), alpha=0.4)
        return bodeb.load(folder, device="cpu")

    return cache(load)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_decoder_gives_the_recorded_replies(architecture, decoder, converted):
    replies = converted(architecture).replies(CONTEXTS, **SHORT, **DECODERS[decoder])
    assert replies == recorded(f"{architecture}, {decoder}", replies)


@pytest.mark.parametrize("architecture", ["gpt2", "mistral", "opt"])
def test_with_no_setting_a_model_that_cannot_chat_gives_the_recorded_replies(architecture, converted):
    model = converted(architecture)
    assert model.replies(CONTEXTS, **SHORT) == recorded(f"{architecture}, default", None)
    assert model.replies(CONTEXTS, variety=1, **SHORT) == recorded(f"{architecture}, variety 1", None)
    siblings = [[one.text, one.decoder, one.repeat] for one in model.answers(CONTEXTS[1], 3, **SHORT)]
    assert siblings == recorded(f"{architecture}, varied siblings", siblings)


@pytest.mark.parametrize("decoder", ["default", "paper"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_several_draws_give_the_recorded_replies_and_uncertainty(architecture, decoder, converted):
    answers = converted(architecture).answers(
        CONTEXTS[1], draws=3, uncertainty=True, **SHORT, **DECODERS[decoder]
    )
    case, replies = f"{architecture}, {decoder}, draws", [[one.text, one.finish_reason] for one in answers]
    assert replies == recorded(case, replies)
    doubts = [
        {part: getattr(one.uncertainty, part) for part in ("total", "aleatoric", "epistemic")}
        | {"context": one.context_uncertainty.total}
        for one in answers
    ]
    assert_numbers_hold(f"{case}: uncertainty", doubts)
