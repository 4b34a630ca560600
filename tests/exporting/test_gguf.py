"""GGUF files, read back by transformers' own reader. benchmarks/exports.py runs them in llama.cpp."""

import json
from functools import partial

import gguf
import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, MinPLogitsWarper

import bodeb

IDS = torch.arange(3, 43)[None]


def fields(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


@pytest.mark.parametrize(
    ("architecture", "dtype", "error"),
    [
        ("gpt2", "float32", 1e-5),
        ("llama", None, 2e-3),
        ("llama", "int8", 4e-2),
        ("qwen2", "bfloat16", 2e-2),
        ("qwen3", "float32", 1e-5),
    ],
)
def test_the_file_holds_the_same_draw_as_a_folder(trained, tmp_path, architecture, dtype, error):
    plain = bodeb.export(trained(architecture), tmp_path / "plain", draw=3)
    out = bodeb.export(trained(architecture), tmp_path / "gguf", draw=3, format="gguf", dtype=dtype)
    network = tiny.plain(plain)
    # That reader takes its default for any size that it has no name for, so it is given the configuration.
    read = AutoModelForCausalLM.from_pretrained(
        out, gguf_file="model.gguf", config=network.config, dtype=torch.float32
    )
    theirs, ours = read.eval()(IDS).logits, network(IDS).logits
    assert (theirs - ours).norm() < error * ours.norm()
    kinds = {tensor.tensor_type.name for tensor in gguf.GGUFReader(out / "model.gguf").tensors}
    assert {"float32": "F32", None: "F16", "int8": "Q8_0", "bfloat16": "BF16"}[dtype] in kinds


def test_the_vocabulary_template_and_modelfile(base, tmp_path):
    persona = 'Say "hi" {{ .Prompt }}'
    model = bodeb.convert(base("llama"), tmp_path / "model", system=persona)
    out = bodeb.export(model, tmp_path / "out", format="gguf", variety=0)
    found, tokenizer = fields(out / "model.gguf"), AutoTokenizer.from_pretrained(model)
    assert found["tokenizer.ggml.tokens"] == tokenizer.convert_ids_to_tokens(range(tiny.VOCABULARY))
    assert (found["tokenizer.ggml.pre"], found["general.sampling.temp"]) == ("gpt-2", 0)
    assert found["tokenizer.ggml.eos_token_id"] == tokenizer.convert_tokens_to_ids(tiny.END)
    opening = f"{tiny.TURN}system\n{persona}{tiny.END}\n{tiny.TURN}user\n"
    shown = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Hi"}], chat_template=found["tokenizer.chat_template"], tokenize=False
    )
    assert shown == f"{opening}Hi{tiny.END}\n"
    source, template, *lines = (out / "Modelfile").read_text().splitlines()
    assert source == "FROM ./model.gguf" and json.dumps(opening) in template
    assert {f'SYSTEM """{persona}"""', f'PARAMETER stop "{tiny.END}"', "PARAMETER temperature 0"} < set(lines)


def test_every_runtime_samples_among_the_same_tokens(trained, tmp_path):
    found = fields(bodeb.export(trained("llama"), tmp_path / "gguf", format="gguf") / "model.gguf")
    temperature, min_p = found["general.sampling.temp"], found["general.sampling.min_p"]
    config = tiny.plain(bodeb.export(trained("llama"), tmp_path / "plain")).generation_config
    logits = torch.linspace(0, -5, 100)
    kept = logits.exp() >= min_p  # llama.cpp filters first
    assert temperature == config.temperature > 0 and 1 < kept.sum() < 100
    assert torch.equal(MinPLogitsWarper(config.min_p)(None, logits[None] / temperature)[0].isfinite(), kept)


def test_the_template_ignores_llama_cpps_own_date_and_reasoning(tmp_path):
    own = "{{ date_string | default('26 Jul 2024') }}" + tiny.TEMPLATE + "{{ 'Hm.' if enable_thinking }}"
    tokenizer = tiny.tokenizer(own)
    tokenizer.save_pretrained(tiny.save(tmp_path / "model", "llama"))
    out = bodeb.export(tmp_path / "model", tmp_path / "out", format="gguf")
    render = partial(tokenizer.apply_chat_template, [{"role": "user", "content": "Hi"}], tokenize=False)
    exported = fields(out / "model.gguf")["tokenizer.chat_template"]
    assert render(chat_template=exported, enable_thinking=True, date_string="1 May 2030") == render()


@pytest.mark.parametrize(("architecture", "changes"), [("gemma", {}), ("llama", {"hidden_act": "relu"})])
def test_other_models_are_pointed_to_the_converter(tmp_path, architecture, changes):
    with pytest.raises(bodeb.BodebError, match="convert_hf_to_gguf"):
        bodeb.export(tiny.save(tmp_path / "model", architecture, **changes), tmp_path / "out", format="gguf")
    assert not (tmp_path / "out").exists()
