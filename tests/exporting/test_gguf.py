"""GGUF files, read back by transformers' own reader. benchmarks/exports.py runs them in llama.cpp."""

import json
import shutil
import subprocess
from functools import partial

import gguf
import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaTokenizer, MinPLogitsWarper

import bodeb
from bodeb.models.pretrained import load_tokenizer
from bodeb.models.rendering import Conversation, Renderer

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


def parameters(folder):
    lines = [line.split() for line in (folder / "Modelfile").read_text().splitlines()]
    return {line[1]: float(line[2]) for line in lines if line[0] == "PARAMETER" and line[1] != "stop"}


def test_every_runtime_samples_among_the_same_tokens(trained, tmp_path):
    out = bodeb.export(trained("llama"), tmp_path / "gguf", format="gguf", variety=0.5)
    config = tiny.plain(bodeb.export(trained("llama"), tmp_path / "plain", variety=0.5)).generation_config
    logits = torch.linspace(0, -5, 100)
    kept = logits.exp() >= fields(out / "model.gguf")["general.sampling.min_p"]  # llama.cpp filters first
    assert 1 < kept.sum() < 100
    for temperature, min_p in (
        (config.temperature, config.min_p),
        map(parameters(out).get, ("temperature", "min_p")),
    ):
        assert torch.equal(MinPLogitsWarper(min_p)(None, logits[None] / temperature)[0].isfinite(), kept)


def test_the_default_is_greedy_whatever_temperature_ollama_puts_in(trained, tmp_path):
    out = bodeb.export(trained("llama"), tmp_path, format="gguf")
    assert fields(out / "model.gguf")["general.sampling.temp"] == 0
    assert parameters(out).items() >= {"temperature": 0, "top_k": 1, "num_ctx": 128}.items()


def test_a_long_window_is_left_to_ollama(tmp_path):
    model = tiny.save(tmp_path / "model", "llama", max_position_embeddings=131072)
    assert "num_ctx" not in parameters(bodeb.export(model, tmp_path / "out", format="gguf"))


def sentencepiece_model(folder, template, legacy, add_bos_token):
    """With tokenizer.json's post-processor writing a BOS whatever the configuration says, as many on the Hub do."""
    pieces = [
        "<unk>",
        "<s>",
        "</s>",
        *(f"<0x{byte:02X}>" for byte in range(256)),
        "▁",
        *"abHi",
        "▁a",
        "▁H",
        "▁Hi",
    ]
    merges = [("▁", "a"), ("▁", "H"), ("▁H", "i")]
    tokenizer = LlamaTokenizer(
        {piece: at for at, piece in enumerate(pieces)}, merges, legacy=legacy, add_bos_token=True
    )
    tokenizer.chat_template = template
    tiny.network("llama", bos_token_id=1, eos_token_id=2).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    file = folder / "tokenizer_config.json"
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"add_bos_token": add_bos_token, "legacy": legacy})
    )
    return folder


TURNS = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}</s>\n{% endfor %}<|assistant|>\n"


@pytest.mark.parametrize("add_bos_token", [False, True])
@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("template", [None, TURNS, "<s>" + TURNS], ids=["eos", "chat", "chat with bos"])
def test_llama_cpp_gives_a_sentencepiece_prompt_our_ids(tmp_path, template, legacy, add_bos_token):
    model = sentencepiece_model(tmp_path / "model", template, legacy, add_bos_token)
    file, turns = bodeb.export(model, tmp_path / "out", format="gguf") / "model.gguf", ["Hi a", "b", "Hi"]
    tokenizer = load_tokenizer(str(model))
    (ours,) = Renderer(tokenizer).render([Conversation(turns, None, awaits_reply=True)])
    assert (ours.ids[0] == 1) == (template.startswith("<s>") if template else add_bos_token)
    if not shutil.which("llama-tokenize"):
        pytest.skip("llama.cpp is not installed")
    messages = [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]
    prompt = tokenizer.apply_chat_template(
        messages,
        chat_template=fields(file)["tokenizer.chat_template"],
        tokenize=False,
        add_generation_prompt=True,
    )
    command = ["llama-tokenize", "--model", file, "--stdin", "--ids", "--log-disable"]
    theirs = subprocess.run(command, input=prompt, capture_output=True, text=True, check=True).stdout
    assert json.loads(theirs) == ours.ids.tolist()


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
