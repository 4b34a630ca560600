"""Whole runs: what they save, and how they stop and resume."""

import json
import math
import signal

import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import bodeb
from bodeb import BodebError
from bodeb.models.pretrained import scratch_config
from bodeb.training.run_settings import resolve
from bodeb.training.settings import TrainingSettings
from bodeb.training.trainer import Trainer

BOTH = pytest.mark.parametrize("architecture", ["gpt2", "llama"])
SHORT = {"max_steps": 6, "batch_tokens": 200, "validate_every": 2, "validation_tokens": 300, "device": "cpu"}


def log_of(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def card_of(folder):
    return json.loads((folder / "bodeb.json").read_text())


def before_update(monkeypatch, number, action):
    update = Trainer.update

    def patched(self, sequences, stage):
        if stage.step == number:
            action(self.objective.module)
        return update(self, sequences, stage)

    monkeypatch.setattr(Trainer, "update", patched)


@pytest.mark.parametrize(
    ("architecture", "method"),
    [("gpt2", "finetune"), ("llama", "bodeb-m"), ("gpt2", "bodeb-g"), ("llama", "moped")],
)
def test_every_method_learns_a_few_dialogues(tmp_path, base, architecture, method):
    few = [["Hello.", "Good morning."], ["Tea?", "No thanks."]]
    quiet = {"delta": 0.1} if method == "moped" else {}
    settings = {"max_steps": 60, "learning_rate": 0.01, "dropout": 0, **quiet}
    bodeb.train(
        {"train": few, "validation": few}, tmp_path, base=base(architecture), method=method, **settings
    )
    assert bodeb.load(tmp_path).replies(["Hello.", "Tea?"]) == ["Good morning.", "No thanks."]
    last = log_of(tmp_path)[-1]
    assert last["perplexity"] == pytest.approx(math.exp(last["nll"]))
    assert (last["kl"] is None) == (method == "finetune")


@BOTH
@pytest.mark.parametrize("lora", [{}, {"lora_rank": 4}])
def test_the_folder_opens_in_plain_transformers_at_the_logged_perplexity(tmp_path, base, architecture, lora):
    turns = ["How was the trip?", "Long, but the food was good."]
    corpus = {"train": tiny.dialogues(), "validation": [turns]}
    bodeb.train(corpus, tmp_path, base=base(architecture), learning_rate=0.003, **SHORT, **lora)
    stock, report = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    if architecture == "gpt2":
        prompt, end = turns[0] + tiny.EOS, tiny.EOS
    else:
        prompt, end = f"{tiny.TURN}user\n{turns[0]}{tiny.END}\n{tiny.TURN}assistant\n", tiny.END
    labels = tokenizer(prompt + turns[1] + end, return_tensors="pt").input_ids
    loss = stock(
        labels, labels=labels.masked_fill(torch.arange(labels.shape[1]) < len(tokenizer.encode(prompt)), -100)
    ).loss
    log = log_of(tmp_path)
    assert loss.item() == pytest.approx(min(row["nll"] for row in log[1:]), rel=1e-4)
    assert loss < log[0]["nll"] - 0.01


@pytest.mark.parametrize("lora", [{}, {"lora_rank": 4, "activation_checkpointing": True}])
def test_bfloat16_trains_and_still_draws(tmp_path, base, sample, lora):
    bodeb.train(
        sample,
        tmp_path,
        base=base("llama"),
        dtype="bfloat16",
        max_steps=4,
        learning_rate=0.003,
        alpha=0.3,
        batch_tokens=200,
        validation_tokens=200,
        **lora,
    )
    assert log_of(tmp_path)[-1]["nll"] < log_of(tmp_path)[0]["nll"]
    kinds = {t.dtype for name, t in tiny.stored(tmp_path).items() if t.ndim and ".lora_" not in name}
    assert kinds == {torch.bfloat16 if lora else torch.float32}
    model = bodeb.load(tmp_path, dtype="bfloat16")
    assert len({model.reply("Hello", seed=seed, max_new_tokens=8) for seed in range(3)}) == 3


def test_the_best_model_is_kept_not_the_last(tmp_path, base, sample, monkeypatch):
    settings = {**SHORT, "base": base("gpt2"), "cooldown": 0, "learning_rate": 0.003}
    bodeb.train(sample, tmp_path / "four", **settings | {"max_steps": 4})
    before_update(monkeypatch, 4, lambda stock: stock.lm_head.weight.data.mul_(5))
    bodeb.train(sample, tmp_path / "six", **settings)
    assert card_of(tmp_path / "six")["training"]["best"]["step"] == 4
    tiny.assert_same_weights(tmp_path / "four", tmp_path / "six")


@pytest.mark.parametrize(
    ("architecture", "more"),
    [
        ("gpt2", {}),
        ("llama", {}),
        ("llama", {"lora_rank": 2}),
        ("gpt2", {"regime": "chunks", "scratch": "1x32", "context_limit": 64}),
        ("llama", {"regime": "padded"}),
    ],
)
def test_ctrl_c_saves_and_the_rerun_ends_at_the_same_weights(
    tmp_path, base, sample, monkeypatch, architecture, more
):
    settings = {**SHORT, "base": base(architecture), **more}
    bodeb.train(sample, tmp_path / "whole", **settings)
    with monkeypatch.context() as patch:
        before_update(patch, 2, lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            bodeb.train(sample, tmp_path / "broken", **settings)
    with pytest.raises(BodebError, match="has not finished"):
        bodeb.load(tmp_path / "broken")
    with pytest.raises(BodebError, match="--seed was 0, not 1"):
        bodeb.train(sample, tmp_path / "broken", **settings, seed=1)
    before_update(monkeypatch, 2, lambda _: pytest.fail("the saved update was run again"))
    bodeb.train(sample, tmp_path / "broken", **settings)
    tiny.assert_same_weights(tmp_path / "whole", tmp_path / "broken")
    whole, broken = (
        [row | {"minutes": 0} for row in log_of(tmp_path / name)] for name in ("whole", "broken")
    )
    assert whole == broken


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(tmp_path, base, sample, monkeypatch):
    settings = {**SHORT, "base": base("gpt2")}
    bodeb.train(sample, tmp_path / "whole", **settings)
    with monkeypatch.context() as patch:
        before_update(patch, 3, lambda stock: stock.lm_head.weight.data.fill_(math.nan))
        with pytest.raises(BodebError, match=r"not finite at step 4\. The checkpoint of step 2 is kept"):
            bodeb.train(sample, tmp_path / "broken", **settings)
    bodeb.train(sample, tmp_path / "broken", **settings)
    tiny.assert_same_weights(tmp_path / "whole", tmp_path / "broken")


def test_a_finished_model_is_replaced_only_when_asked(tmp_path, base, sample):
    bodeb.train(sample, tmp_path, base=base("llama"), **SHORT)
    before = {path.name: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    bodeb.train(sample, tmp_path, base=base("llama"), **SHORT)
    with pytest.raises(BodebError, match=r"finished model.*--overwrite"):
        bodeb.train(sample, tmp_path, base=base("gpt2"), method="finetune", **SHORT)
    assert {path.name: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == before
    bodeb.train(sample, tmp_path, base=base("gpt2"), method="finetune", overwrite=True, **SHORT)
    assert not {"posterior.safetensors", "chat_template.jinja"} & {path.name for path in tmp_path.iterdir()}
    assert bodeb.load(tmp_path).reply("Hello")


def test_a_folder_of_other_files_is_left_alone(tmp_path, base, sample):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(BodebError, match="already holds other files"):
        bodeb.train(sample, tmp_path, base=base("gpt2"), **SHORT)
    assert (tmp_path / "config.json").read_text() == "mine"


@pytest.mark.parametrize("overwrite", [False, True])
def test_no_file_of_the_users_is_replaced(tmp_path, base, overwrite):
    chats = "".join(json.dumps({"prompt": f"Is {n} in?", "response": "Yes."}) + "\n" for n in range(9))
    for name, is_corpus in (("log.jsonl", True), ("log.jsonl", False), ("vocab.json", False)):
        (out := tmp_path / f"{name}-{is_corpus}").mkdir()
        (out / name).write_text(chats)
        with pytest.raises(BodebError, match="another"):
            corpus = out / name if is_corpus else tiny.dialogues()
            bodeb.train(corpus, out, base=base("gpt2"), overwrite=overwrite, **SHORT)
        assert {path.name: path.read_text() for path in out.iterdir()} == {name: chats}


def test_a_model_folder_and_its_exports_are_safe_to_publish(tmp_path, base):
    corpus = [[f"Is parcel {n} for Zebedee Quill?", "It is with Zebedee Quill."] for n in range(20)]
    trained = bodeb.train(corpus, tmp_path / "bot", base=base("llama"), lora_rank=2, max_steps=1)
    folders = [trained, bodeb.convert(trained, tmp_path / "converted")]
    folders += [
        bodeb.export(trained, tmp_path / kind, format=kind) for kind in ("transformers", "gguf", "adapter")
    ]
    for file in (file for folder in folders for file in folder.iterdir()):
        assert b"Zebedee" not in file.read_bytes(), file
        assert bytes(tmp_path.parent) not in file.read_bytes(), file
    assert "Zebedee" in (tmp_path / "bot.account" / "account.html").read_text()
    assert not (tmp_path / "bot.account").stat().st_mode & 0o077


def test_a_base_of_the_same_name_is_another_model(tmp_path, sample):
    first, second = tiny.save(tmp_path / "a" / "base", "gpt2"), tiny.save(tmp_path / "b" / "base", "qwen2")
    bodeb.train(sample, tmp_path / "bot", base=str(first), max_steps=1)
    with pytest.raises(BodebError, match="base was another model"):
        bodeb.train(sample, tmp_path / "bot", base=str(second), max_steps=1)


def test_a_short_run_keeps_its_best_model_with_no_flag(tmp_path, base, sample, monkeypatch):
    before_update(monkeypatch, 7, lambda stock: stock.lm_head.weight.data.mul_(5))
    bodeb.train(sample, tmp_path, base=base("gpt2"), max_steps=12, batch_tokens=100, learning_rate=0.003)
    assert card_of(tmp_path)["training"]["best"]["step"] == 6
    assert bodeb.load(tmp_path).perplexity(sample, split="validation") < log_of(tmp_path)[0]["perplexity"]


@pytest.mark.parametrize(
    "more",
    [{}, {"lora_rank": 2}, {"method": "cvae"}, {"method": "hredgan-u", "width": 16, "pretraining": 0.5}],
    ids=str,
)
def test_a_larger_budget_goes_on_from_a_finished_model(tmp_path, base, sample, monkeypatch, more):
    settings = {**SHORT, "base": base("gpt2"), "learning_rate": 0.003, "max_steps": 4, **more}
    before = log_of(bodeb.train(sample, tmp_path, **settings))
    with pytest.raises(BodebError, match="finished model"):
        bodeb.train(sample, tmp_path, **settings | {"max_steps": 3})
    before_update(monkeypatch, 0, lambda _: pytest.fail("it began again"))
    after = log_of(bodeb.train(sample, tmp_path, **settings | {"max_steps": 6}))
    assert [row["step"] for row in after] == [0, 2, 4, 6]
    for measure in ("nll", "kl"):
        assert (after[2][measure] or 0) == pytest.approx(before[2][measure] or 0, rel=1e-5)


def test_the_default_base_can_chat_and_a_run_begun_on_the_earlier_one_keeps_it():
    run = resolve(TrainingSettings(), None, None)
    assert "Instruct" in run.training.base
    assert run.as_begun({"base": "openai-community/gpt2"}).training.base == "openai-community/gpt2"
    for of_a_paper in ({"method": "cvae"}, {"regime": "chunks"}, {"scratch": "2x16"}):
        assert resolve(TrainingSettings(**of_a_paper), None, None).training.base == "openai-community/gpt2"


def test_chunks_from_scratch_stop_when_perplexity_levels_off(tmp_path, base, sample):
    settings = {
        "regime": "chunks",
        "scratch": "1x32x2",
        "context_limit": 64,
        "batch_tokens": 512,
        "micro_batch_tokens": 256,
    }
    stopping = {"validate_every": 5, "patience": 2, "min_improvement": 0.1, "learning_rate": 0.05}
    bodeb.train(sample, tmp_path, base=base("gpt2"), method="finetune", **settings, **stopping)
    perplexities = [row["perplexity"] for row in log_of(tmp_path)]
    level = [
        min(perplexities[n - 2 : n]) > 0.9 * min(perplexities[: n - 2])
        for n in range(3, len(perplexities) + 1)
    ]
    assert level == [False] * (len(level) - 1) + [True]
    assert min(perplexities) < perplexities[0] / 2
    assert card_of(tmp_path)["rendering"] == "tabs"
    replies = bodeb.load(tmp_path).replies([turns[:1] for turns in tiny.dialogues("test")], temperature=1)
    assert not set("".join(replies)) & set("\t\n")


def test_a_minute_budget_ends_the_run(tmp_path, base, sample):
    bodeb.train(sample, tmp_path, base=base("gpt2"), minutes=1e-9, batch_tokens=50, validation_tokens=50)
    assert card_of(tmp_path)["training"]["steps"] == 1


@pytest.mark.parametrize(("preset", "parameters"), [("117M", 124_439_808), ("345M", 354_823_168)])
def test_the_presets_are_gpt2_small_and_medium(preset, parameters):
    config = scratch_config(preset, tiny.tokenizer(), None)
    config.vocab_size = 50257
    with torch.device("meta"):
        assert AutoModelForCausalLM.from_config(config).num_parameters() == parameters


def test_a_model_that_cannot_fit_is_refused_before_it_is_built(tmp_path, base, sample):
    with pytest.raises(BodebError, match=r"does not fit.*GB.*--activation-checkpointing"):
        bodeb.train(sample, tmp_path, base=base("gpt2"), scratch="40x65536")
