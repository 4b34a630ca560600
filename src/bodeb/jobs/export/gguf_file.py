"""A GGUF file for llama.cpp and Ollama, through llama.cpp's own `gguf` package."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import torch
from gguf import GGMLQuantizationType, TokenType
from torch import Tensor

from bodeb.bayes.linear import in_by_out, is_linear
from bodeb.jobs.export.sampling import SamplerDefaults
from bodeb.models.chat_template import TODAY
from bodeb.models.folder import Rendering
from bodeb.support.errors import BodebError

_ARCHITECTURES = {
    "gpt2": gguf.MODEL_ARCH.GPT2,
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
_TYPES = {
    "float32": (GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    "float16": (GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "bfloat16": (GGMLQuantizationType.BF16, gguf.LlamaFileType.MOSTLY_BF16),
    "int8": (GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}
# llama.cpp has a name for each way of cutting text into words. Each is known here by where it cuts this text.
_UNCUT = "I'M 1234 (so).\n\naB"
_CUTS = {
    ("I", "'", "M", " 1234", " (", "so", ").", "\n", "\n", "aB"): "gpt-2",
    ("I", "'", "M", " ", "1", "2", "3", "4", " (", "so", ").", "\n", "\n", "aB"): "smollm",
    ("I", "'M", " ", "123", "4", " (", "so", ").\n\n", "aB"): "llama-bpe",
    ("I", "'M", " ", "1", "2", "3", "4", " (", "so", ").\n\n", "aB"): "qwen2",
}


def _not_covered(what: str) -> BodebError:
    return BodebError(
        f"--format gguf does not cover {what}. Export with no --format, and give that folder to llama.cpp's "
        "convert_hf_to_gguf.py."
    )


def check_covered(config: Any) -> None:
    if config.model_type not in _ARCHITECTURES:
        raise _not_covered(f"{config.model_type} models, only GPT-2, Llama, Qwen2 and Qwen3")
    # llama.cpp takes these for granted, and would run any other value wrongly without a word.
    assumed = {
        "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
        "hidden_act": ("silu",),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "use_sliding_window": (False,),
        "rope_type": ("default", "linear", "llama3"),
    }
    given = config.to_dict() | (getattr(config, "rope_parameters", None) or {})
    for name, values in assumed.items():
        if name in given and given[name] not in values:
            raise _not_covered(f"a model whose {name} is {given[name]}")


def settle_spaces(tokenizer: Any, style: Rendering) -> bool:
    """Whether llama.cpp is to put SentencePiece's space before the text, and with that after every control token.

    Many tokenizers put it before the text alone. Then the chat template is given that one space to write.
    """
    if not tokenizer.tokenize("a")[0].startswith("▁"):
        return False
    # Without a chat template each turn is encoded alone, and so has the space.
    if style != "chat" or tokenizer.tokenize(f"{tokenizer.eos_token}a")[-1].startswith("▁"):
        return True
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False)
    if not prompt.startswith((" ", *tokenizer.get_added_vocab())):
        tokenizer.chat_template = "{{ ' ' }}" + tokenizer.chat_template
    return False


def write_gguf(
    path: Path,
    name: str,
    stock: Any,
    tokenizer: Any,
    ends: list[int],
    sampling: SamplerDefaults,
    dtype: str,
    spaced: bool,
) -> None:
    """The first of `ends` is the token that closes a turn. `spaced` is from `settle_spaces`."""
    architecture, (matrix_type, file_type) = _ARCHITECTURES[stock.config.model_type], _TYPES[dtype]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_name(name)
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, stock.config)
    _add_vocabulary(writer, tokenizer, stock.config.vocab_size, ends, spaced)
    writer.add_sampling_temp(sampling.temperature)
    writer.add_sampling_top_k(sampling.top_k)
    writer.add_sampling_top_p(sampling.top_p)
    writer.add_sampling_min_p(sampling.min_p)
    writer.add_sampling_penalty_repeat(sampling.repeat_penalty)
    for key, tensor in _tensors(stock, architecture):
        kind = matrix_type if tensor.ndim == 2 and key != "position_embd.weight" else GGMLQuantizationType.F32
        if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:  # a row must be a whole number of blocks
            kind = GGMLQuantizationType.F16
        values = tensor.detach().float().contiguous().numpy()
        writer.add_tensor(key, gguf.quantize(values, kind), raw_dtype=kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(config.n_inner or 4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
        return
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_rope_dimension_count(head)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if config.rope_parameters["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config.rope_parameters["factor"])


def _tensors(stock: Any, architecture: gguf.MODEL_ARCH) -> Iterator[tuple[str, Tensor]]:
    """Under llama.cpp's names, with matrices as (out, in). A tied head is left out."""
    config = stock.config
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, tensor in stock.named_parameters():
        path, _, kind = name.rpartition(".")
        if is_linear(layer := stock.get_submodule(path)) and kind == "weight":
            tensor = in_by_out(layer, tensor).T
        if config.model_type == "llama" and path.endswith(("q_proj", "k_proj")):
            # transformers rotates a head's two halves against each other, and llama.cpp its adjacent pairs.
            tensor = tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        yield f"{names[path]}.{kind}", tensor
    if config.model_type != "gpt2" and config.rope_parameters["rope_type"] == "llama3":
        scaled = stock.model.rotary_emb.inv_freq
        unscaled = config.rope_parameters["rope_theta"] ** -(torch.arange(len(scaled)) / len(scaled))
        yield "rope_freqs.weight", unscaled / scaled


def _add_vocabulary(
    writer: gguf.GGUFWriter, tokenizer: Any, size: int, ends: list[int], spaced: bool
) -> None:
    backend = tokenizer.backend_tokenizer
    model, added = json.loads(backend.to_str())["model"], backend.get_added_tokens_decoder()
    tokens = [backend.id_to_token(at) for at in range(size)]
    kinds = [TokenType.UNUSED if token is None else TokenType.NORMAL for token in tokens]
    for at, token in added.items():
        kinds[at] = TokenType.CONTROL if token.special else TokenType.USER_DEFINED
    if model.get("byte_fallback") and "merges" in model:  # SentencePiece, which merges the best score first
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(model["merges"])))}
        for byte in range(256):
            kinds[model["vocab"][f"<0x{byte:02X}>"]] = TokenType.BYTE
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(ranks.get(token, len(model["merges"]))) for token in tokens])
        writer.add_add_space_prefix(spaced)
    else:
        words = backend.pre_tokenizer.pre_tokenize_str(_UNCUT) if backend.pre_tokenizer else []
        cuts = tuple(word.replace("Ġ", " ").replace("Ċ", "\n") for word, _ in words)
        if cuts not in _CUTS or "merges" not in model:
            raise _not_covered("this model's kind of tokenizer")
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_CUTS[cuts])
        writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    writer.add_token_list([f"[PAD{at}]" if token is None else token for at, token in enumerate(tokens)])
    writer.add_token_types(kinds)
    adders = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, end in zip(adders, ends, strict=False):
        add(end)
    writer.add_bos_token_id(ends[0] if tokenizer.bos_token_id is None else tokenizer.bos_token_id)
    writer.add_add_bos_token(False)  # the template writes it
    # llama.cpp gives a template its own values for these: the first of `ends`, true, and today.
    fixed = {
        "eos_token": tokenizer.eos_token or "",
        "enable_thinking": False,
        "date_string": f"{TODAY:%d %b %Y}",
    }
    settings = [
        f"{{%- set {name} = {json.dumps(value, ensure_ascii=False)} -%}}\n"
        for name, value in fixed.items()
        if name in tokenizer.chat_template
    ]
    writer.add_chat_template("".join(settings) + tokenizer.chat_template)
