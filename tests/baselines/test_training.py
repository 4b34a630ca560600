"""The baselines' flags, vocabularies, folders and updates."""

import json
import logging
import shutil

import numpy as np
import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM

import bodeb
from bodeb import BodebError
from bodeb.baselines import class_of
from bodeb.baselines.batch import replies
from bodeb.baselines.vocabulary import END, UNKNOWN, corpus_tokenizer
from bodeb.corpus import open_corpus
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.methods import METHODS
from bodeb.models.rendering import Renderer
from bodeb.training.baseline_objective import BaselineObjective
from bodeb.training.hardware import Hardware
from bodeb.training.objective import Stage
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import Sequence, tokenise
from bodeb.training.trainer import Trainer

BRIEF = {"width": 16, "max_steps": 2, "batch_replies": 4, "validation_tokens": 50}


def trainer(network, **settings):
    settings = TrainingSettings(weight_decay=0, device="cpu", **settings)
    hardware = Hardware(settings)
    return Trainer(BaselineObjective(network, hardware), settings, hardware)


def sequences():
    ids = [[5, 6, 0, 7, 8, 0, 9, 0], [10, 0, 11, 12, 13, 0], [14, 0, 15, 0]]
    return [Sequence(np.array(row), np.arange(len(row)) > row.index(0)) for row in ids]


@pytest.fixture(scope="module")
def hred(sample, tmp_path_factory):
    return bodeb.train(sample, tmp_path_factory.mktemp("hred"), method="hred", **BRIEF)


@pytest.mark.parametrize(
    ("method", "flag", "value"),
    [
        ("bodeb-m", "size", "paper"),
        ("hred", "pretraining", 0.5),
        ("hred", "alpha", 0.1),
        ("hred", "scratch", "2x32"),
        ("cvae", "variant", "c"),
        ("cvae", "vocabulary", "word"),
        ("cvae", "lora_rank", 4),
        ("daim", "regime", "padded"),
    ],
)
def test_a_flag_that_the_method_ignores_is_an_error(tmp_path, sample, method, flag, value):
    with pytest.raises(BodebError, match=f"{method} does not use --{flag.replace('_', '-')}"):
        bodeb.train(sample, tmp_path, method=method, **{flag: value})


def test_a_base_that_is_not_used_gets_a_warning(tmp_path, sample, hred, caplog):
    with caplog.at_level(logging.WARNING, "bodeb"):
        bodeb.train(sample, tmp_path, method="hred", base="nobody/nothing", **BRIEF)
    assert "--base is not used" in caplog.text
    tiny.assert_same_weights(hred, tmp_path)


def test_a_finished_baseline_can_be_trained_further_but_is_no_language_model(tmp_path, sample, hred):
    bodeb.train(sample, tmp_path / "more", method="hred", base=str(hred), max_steps=1, validation_tokens=50)
    before, after = ((folder / "log.jsonl").read_text().splitlines() for folder in (hred, tmp_path / "more"))
    assert json.loads(after[0])["nll"] == json.loads(before[-1])["nll"]
    with pytest.raises(BodebError, match="--width is 16, and cannot become 32"):
        bodeb.train(sample, tmp_path / "wider", method="hred", base=str(hred), width=32)
    with pytest.raises(BodebError, match="hred is not a causal language model"):
        bodeb.train(sample, tmp_path / "tuned", method="finetune", base=str(hred))


def test_damaged_weights_are_reported(tmp_path, hred):
    shutil.copytree(hred, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").write_bytes((hred / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(BodebError, match=r"model\.safetensors: is missing, damaged"):
        bodeb.load(tmp_path)


def test_a_cvae_s_folder_opens_in_plain_transformers(tmp_path, sample, base):
    bodeb.train(sample, tmp_path, method="cvae", base=base("llama"), max_steps=1, validation_tokens=50)
    _, report = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert bodeb.load(tmp_path).reply("Hello", max_new_tokens=3)


def test_the_vocabularies_give_back_natural_text():
    text = "Well, I don't know: it's $5 (\"cheap\")... 你好。"
    corpus = open_corpus({"train": [[text, "Yes."]], "validation": [["Unseen.", "Zebra!"]]})
    words, subwords = (Renderer(corpus_tokenizer(corpus, kind, 300, None)) for kind in ("word", "subword"))
    assert words.decode(words.encode(text)) == text.lower()
    assert [words.decode([i]) for i in words.encode("I  don’t\nknow 你好")] == [
        "i",
        "don't",
        "know",
        "你",
        "好",
    ]
    assert words.encode("zebra") == [UNKNOWN]
    assert subwords.decode(subwords.encode("Zebra, naïve!")) == "Zebra, naïve!"
    assert END not in words.encode("<|endoftext|>") + subwords.encode("<|endoftext|>")


@pytest.mark.parametrize("method", ["hred", "transformer"])
def test_every_scored_token_is_read_once_even_where_windows_cut_turns(build, sample, method):
    store = tokenise(open_corpus(sample), "validation", Renderer(tiny.tokenizer()), 16, None)
    windows = [store[i] for i in range(len(store))]
    passes = trainer(build(method), micro_batch_tokens=300).objective.passes(windows)
    read = [token for one in passes for reply in replies(one.histories) for token in reply]
    assert sorted(read) == sorted(token for window in windows for token in window.ids[window.scored])


@pytest.mark.parametrize("method", ["hred", "transformer"])
def test_passes_add_up_to_the_whole_update_s_gradient(build, method):
    found = []
    for tokens in (1, 1000):
        one = trainer(build(method), micro_batch_tokens=tokens)
        measures = one.accumulate(sequences(), Stage(0, 0.0, "likelihood", 0, 0.0))
        found.append((measures["nll"], [p.grad for p in one.trained.values()]))
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("method", ["hredgan-u", "aboots-w", "daim"])
def test_the_discriminator_moves_only_in_its_own_phase(build, method):
    one = trainer(build(method))
    for phase in ("pretraining", "adversarial"):
        before = {name: weight.clone() for name, weight in one.weights().items()}
        one.update(sequences(), Stage(0, 0.01, phase, 0, 0.0))
        moved = {name for name, weight in one.weights().items() if not torch.equal(weight, before[name])}
        assert moved == {name for name in before if phase == "adversarial" or "discriminator" not in name}


@pytest.mark.parametrize("method", ["ua-cvae", "svt", "vhred", "aboots-u", "daim"])
def test_bfloat16_gives_nearly_the_same_loss(build, method):
    stage = Stage(0, 0.0, class_of(method).phase, 0, 0.0)
    half, full = (trainer(build(method), dtype=d).update(sequences(), stage) for d in ("bfloat16", "float32"))
    assert half["nll"] == pytest.approx(full["nll"], rel=0.02)
    assert half["nll"] != full["nll"]


def test_a_collapsed_latent_shows_in_the_log(build):
    network = build("vhred")
    network.posterior.out.weight.data[:3] *= 300
    network.posterior.out.weight.data[3:] = network.prior.out.weight.data[:] = 0
    assert trainer(network).objective.validate(sequences(), "latent")["active_units"] == 3
    network.posterior.out.weight.data[:] = 0
    measures = trainer(network).objective.validate(sequences(), "latent")
    assert measures["active_units"] == measures["kl"] == 0


@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if method.from_scratch])
def test_the_published_sizes_fit_together(method):
    """A forward and backward pass at the paper's layers and proportions."""
    kind = class_of(method)
    preset = kind.presets["paper"]
    widths = {name: 4 * (width // 40) for name, width in preset.shape.widths.items()}
    own = BaselineSettings(
        size="paper", **{k: v for k, v in preset.flags.items() if k in METHODS[method].takes}
    )
    one = trainer(kind(preset.shape.model_copy(update={"widths": widths, "vocabulary": 40}), own))
    stage = Stage(0, preset.flags["learning_rate"], kind.phase, 0, 0.0)
    assert one.update(sequences(), stage)["nll"] > one.update(sequences(), stage)["nll"]
