"""Exported folders, opened by transformers alone."""

import json
import shutil

import pytest
import tiny
import torch
import yaml
from transformers import AutoTokenizer

import bodeb
from bodeb.cli.main import main
from bodeb.jobs.export.template import chat_template
from bodeb.models.rendering import Conversation, Renderer
from bodeb.studies.recipe import merged
from bodeb.support.errors import BodebError

CONTEXTS = [turns[: 1 + 2 * (at % 2)] for at, turns in enumerate(tiny.dialogues("test")[:6])]
CONTEXTS = [[turn[:30] for turn in turns] for turns in CONTEXTS]
WIDENED = {"training": {"widening": 3.0}}
PERSONA = 'Say "{{ 1 }}" \\n `é` 🙂'


def as_messages(turns):
    return [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]


def plain_replies(folder):
    network, tokenizer = tiny.plain(folder), AutoTokenizer.from_pretrained(folder)
    replies = []
    for turns in CONTEXTS:
        prompt = tokenizer.apply_chat_template(
            as_messages(turns), add_generation_prompt=True, return_tensors="pt"
        )
        ids = network.generate(**prompt, max_new_tokens=12)[0, prompt["input_ids"].shape[1] :]
        replies.append(tokenizer.decode(ids, skip_special_tokens=True).strip())
    return replies


def edited(folder, copy, **changes):
    shutil.copytree(folder, copy)
    card = json.loads((copy / "bodeb.json").read_text())
    (copy / "bodeb.json").write_text(json.dumps(merged(card, changes)))
    return copy


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("gpt2", {}),
        ("gpt2", {"rendering": "tabs"}),
        ("gpt2", WIDENED),
        ("llama", {"system": PERSONA}),
    ],
)
def test_a_draw_and_the_mean_reply_as_they_do_here(trained, tmp_path, architecture, changes):
    folder, out = edited(trained(architecture), tmp_path / "model", **changes), tmp_path / "out"
    model = bodeb.load(folder)
    main(["export", str(folder), "--out", str(out), "--draw", "7"])
    drawn = plain_replies(out)
    assert drawn == model.replies(CONTEXTS, paper=True, fixed_draw=7, max_new_tokens=12)
    embeddings = (tiny.plain(each).get_input_embeddings().weight for each in (out, folder))
    assert torch.equal(*embeddings)

    bodeb.export(folder, out, overwrite=True)
    assert plain_replies(out) == model.replies(CONTEXTS, mean=True, max_new_tokens=12) != drawn
    readme = (out / "README.md").read_text()
    assert yaml.safe_load(readme.split("---")[1])["library_name"] == "transformers"
    assert str(tmp_path.parent) not in readme
    assert not {"bodeb.json", "posterior.safetensors"} & {path.name for path in out.iterdir()}


NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + tiny.TEMPLATE


@pytest.mark.parametrize(
    ("style", "own"), [("eos", None), ("tabs", None), ("chat", tiny.TEMPLATE), ("chat", NO_SYSTEM)]
)
@pytest.mark.parametrize("system", [None, "Be brief."])
def test_the_template_gives_the_renderers_ids(style, own, system):
    tokenizer = tiny.tokenizer(own)
    renderer = Renderer(tokenizer, style)
    turns = ["One  two \t\r\n three", " Yes. ", "Né? 🙂"]
    messages = [{"role": "system", "content": system}] * bool(system) + as_messages(turns)
    template = chat_template(tokenizer, renderer, PERSONA)
    theirs = tokenizer.apply_chat_template(messages, chat_template=template, add_generation_prompt=True)
    (ours,) = renderer.render([Conversation(turns, system or PERSONA, awaits_reply=True)])
    assert theirs["input_ids"] == ours.ids.tolist()


def test_refusals_leave_everything_as_it_was(trained, base, tmp_path):
    model = edited(trained("gpt2"), tmp_path / "model")
    baseline = edited(model, tmp_path / "baseline", method="hred")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "README.md").write_text("Mine.")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    for source, out, options, message in [
        (model, "model", {"overwrite": True}, "would destroy"),
        (model, "baseline", {"overwrite": True}, "would destroy"),
        (model, "notes", {}, "--overwrite"),
        (model, "notes", {"overwrite": True}, "did not write this file"),
        (model, "notes/README.md", {"overwrite": True}, "is a file"),
        (baseline, "out", {}, "hred model cannot be exported"),
        (base("gpt2"), "out", {"draw": 0}, "no weight noise"),
        (tmp_path / "missing", "out", {}, "no such model"),
    ]:
        with pytest.raises(BodebError, match=message):
            bodeb.export(source, tmp_path / out, **options)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_older_readers_find_the_rope_the_tokenizer_and_greedy_decoding(tmp_path):
    scaling = {"rope_type": "linear", "factor": 2.0}
    base = tiny.save(tmp_path / "base", "llama", rope_parameters={"rope_theta": 5e5, **scaling})
    (base / "tokenizer.model").write_text("pieces")
    out = bodeb.export(
        bodeb.convert(str(base), tmp_path / "model"), tmp_path / "out", dtype="bfloat16", variety=0
    )
    config, words, decoding = (
        json.loads((out / f"{name}config.json").read_text()) for name in ("", "tokenizer_", "generation_")
    )
    assert (config["rope_theta"], config["torch_dtype"]) == (5e5, "bfloat16")
    assert config["rope_scaling"].items() >= scaling.items()
    assert tiny.plain(out).config.rope_parameters.items() >= {"rope_theta": 5e5, **scaling}.items()
    assert {tensor.dtype for tensor in tiny.stored(out).values()} == {torch.bfloat16}
    assert (words["tokenizer_class"], words["chat_template"]) == ("PreTrainedTokenizerFast", tiny.TEMPLATE)
    assert ((out / "tokenizer.model").read_text(), decoding["top_k"]) == ("pieces", 1)


@pytest.mark.parametrize("architecture", ["gpt2", "qwen3_moe"])
def test_peft_adds_the_adapter_to_the_base(base, sample, tmp_path, architecture):
    from peft import PeftModel

    settings = {"max_steps": 1, "batch_tokens": 100, "validation_tokens": 100, "learning_rate": 0.05}
    folder = bodeb.train(sample, tmp_path / "model", base=base(architecture), lora_rank=2, **settings)
    out, ids = bodeb.export(folder, tmp_path / "out", format="adapter"), torch.arange(3, 20)[None]
    stock = tiny.plain(base(architecture))
    before = stock(ids).logits
    after = PeftModel.from_pretrained(stock, out)(ids).logits
    torch.testing.assert_close(after, tiny.plain(folder)(ids).logits, atol=1e-4, rtol=0)
    assert (after - before).abs().max() > 0.01
    with pytest.raises(bodeb.BodebError, match="--lora-rank"):
        bodeb.export(base(architecture), tmp_path / "none", format="adapter")


def test_a_draw_is_widened_unless_the_noise_is_given(trained, tmp_path):
    as_trained = bodeb.load(trained("gpt2"))
    widened = bodeb.load(edited(trained("gpt2"), tmp_path / "model", **WIDENED))

    def replies(model, **given):
        return model.replies(CONTEXTS, paper=True, max_new_tokens=12, **given)

    assert (
        replies(widened) == replies(as_trained, noise=3) != replies(as_trained) == replies(widened, noise=1)
    )
