"""A Hugging Face folder that transformers 4 and 5, vLLM, Ollama and llama.cpp's converter all read alike."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig
from transformers.pytorch_utils import Conv1D

from bodeb.engines.local.vocabulary import Vocabulary
from bodeb.jobs.export.sampling import SamplerDefaults
from bodeb.models.pretrained import name_and_revision, save_tokenizer
from bodeb.models.rendering import Renderer

_LONGEST_REPLY = 512


@contextmanager
def _editing(path: Path) -> Iterator[dict[str, Any]]:
    yield (stored := json.loads(path.read_bytes()))
    path.write_text(json.dumps(stored, indent=2) + "\n")


def write_network(folder: Path, stock: Any) -> None:
    stock.save_pretrained(folder)
    with _editing(folder / "config.json") as config:
        config["torch_dtype"] = config["dtype"]
        _add_older_rope_keys(config.get("text_config", config))


def _add_older_rope_keys(config: dict[str, Any]) -> None:
    """Readers that do not know `rope_parameters` would fall back on defaults, and say nothing."""
    by_layer = config.get("rope_parameters") or {}
    rope = dict(by_layer.get("full_attention", by_layer))
    if "rope_theta" not in rope:
        return
    config["rope_theta"] = rope.pop("rope_theta")
    if "partial_rotary_factor" in rope:
        config["partial_rotary_factor"] = rope.pop("partial_rotary_factor")
    if rope["rope_type"] != "default":
        config["rope_scaling"] = rope | {"type": rope["rope_type"]}
    if "sliding_attention" in by_layer:
        config["rope_local_base_freq"] = by_layer["sliding_attention"]["rope_theta"]


def write_adapter(folder: Path, factors: Path, base: str, stock: Any) -> None:
    from peft import LoraConfig

    stored, (name, revision) = load_file(factors), name_and_revision(base)
    ranks = {key: len(factor) for key, factor in stored.items() if key.endswith(".lora_A.weight")}
    rank = max(ranks.values())
    layers = [key.removeprefix("base_model.model.").removesuffix(".lora_A.weight") for key in ranks]
    LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=name,
        revision=revision,
        r=rank,
        lora_alpha=rank,
        target_modules=layers,
        fan_in_fan_out=isinstance(stock.get_submodule(layers[0]), Conv1D),
    ).save_pretrained(str(folder))
    save_file(stored, folder / "adapter_model.safetensors", {"format": "pt"})


def write_tokenizer(folder: Path, tokenizer: Any, base: str) -> None:
    save_tokenizer(tokenizer, folder, base)
    with _editing(folder / "tokenizer_config.json") as config:
        config["chat_template"] = tokenizer.chat_template
        if config.get("tokenizer_class") == "TokenizersBackend":
            config["tokenizer_class"] = "PreTrainedTokenizerFast"
        if isinstance(config.get("extra_special_tokens"), list):
            config["additional_special_tokens"] = config.pop("extra_special_tokens")


def generation_config(
    stock: Any, renderer: Renderer, ends: list[int], sampling: SamplerDefaults, window: int
) -> GenerationConfig:
    """In place of the base model's, whose sampling settings and penalties bodeb ignores."""
    size = len(stock.get_output_embeddings().weight)
    unfit = Vocabulary.of(renderer.token_texts(), set(ends), size, torch.device("cpu")).unfit_to_open
    return GenerationConfig(
        # vLLM ignores `do_sample`, and transformers will not save a temperature of 0. Both take a top-k of 1.
        do_sample=True,
        temperature=sampling.temperature or 1.0,
        top_k=sampling.top_k if sampling.temperature else 1,
        top_p=sampling.top_p,
        min_p=sampling.min_p,
        repetition_penalty=sampling.repeat_penalty,
        max_new_tokens=min(_LONGEST_REPLY, window // 2),
        eos_token_id=ends,
        pad_token_id=ends[0],
        begin_suppress_tokens=unfit.nonzero()[:, 0].tolist(),
    )
