"""Tiny random models and a tokenizer, made on the spot so that no test needs the network."""

from functools import cache
from importlib.resources import files

import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SAMPLE = files("bodeb") / "sample"
VOCABULARY = 400
NLI_LABELS = ("NEUTRAL", "entailment", "Contradiction")
EOS, TURN, END = "<|endoftext|>", "<|turn|>", "<|end|>"
TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)

_COMMON = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
}
_LLAMA = {**_COMMON, "intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_MAMBA = {
    "layer_types": ["mamba", "attention", "mamba"],
    "mamba_n_heads": 4,
    "mamba_d_state": 4,
    "mamba_chunk_size": 8,
}
_YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e3,
    "factor": 8.0,
    "original_max_position_embeddings": 16,
    "llama_4_scaling_beta": 0.1,
}
_TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 5, "num_attention_heads": 2}
ARCHITECTURES = {
    "gpt2": ("gpt2", _COMMON),
    "llama": ("llama", {**_LLAMA, "tie_word_embeddings": True}),
    "qwen2": ("qwen2", _LLAMA),
    "qwen3": ("qwen3", _LLAMA),
    "mistral": ("mistral", {**_LLAMA, "sliding_window": 9}),
    "gemma": ("gemma", _LLAMA),
    "gemma2": ("gemma2", {**_LLAMA, "sliding_window": 9, "attn_logit_softcapping": 0.5}),
    "gemma3": ("gemma3_text", {**_LLAMA, "sliding_window": 9, "sliding_window_pattern": 2}),
    "gpt_neox": ("gpt_neox", {**_COMMON, "intermediate_size": 48}),
    "falcon": ("falcon", _COMMON),
    "opt": ("opt", {**_COMMON, "ffn_dim": 48, "word_embed_proj_dim": 32}),
    "smollm3": ("smollm3", {**_LLAMA, "no_rope_layer_interval": 2}),
    "phi3": ("phi3", {**_LLAMA, "sliding_window": 9}),
    "granite": ("granite", {**_LLAMA, "attention_multiplier": 0.2, "logits_scaling": 0.5}),
    "olmo2": ("olmo2", _LLAMA),
    "olmo3": ("olmo3", {**_LLAMA, "sliding_window": 9}),
    "ministral3": ("ministral3", {**_LLAMA, "rope_parameters": _YARN}),
    "qwen3_moe": ("qwen3_moe", {**_LLAMA, **_EXPERTS, "num_experts": 4, "moe_intermediate_size": 16}),
    "falcon_alibi": ("falcon", {**_COMMON, "alibi": True}),
    "lfm2": ("lfm2", {**_LLAMA, "layer_types": ["conv", "full_attention", "conv"], "block_multiple_of": 16}),
    "granite4": ("granitemoehybrid", {**_LLAMA, **_MAMBA, **_EXPERTS, "shared_intermediate_size": 16}),
}
UNPACKED = ("falcon_alibi", "lfm2", "granite4")
# Each is that language model, with a tower that reads images.
SEEING = {"gemma3_vision": ("gemma3", "gemma3"), "mistral3": ("mistral3", "ministral3")}


def dialogues(split="train"):
    return [line.split("\t") for line in (SAMPLE / f"{split}.tsv").read_text().splitlines()]


@cache
def _trained_tokenizer():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[EOS, TURN, END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([turn for turns in dialogues() for turn in turns], trainer)
    return backend.to_str()


def tokenizer(template=None):
    backend = Tokenizer.from_str(_trained_tokenizer())
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=EOS, chat_template=template)


def _auto(config):
    return (
        transformers.AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM
    )


def network(architecture, **changes):
    """Weights large enough for noise to change a reply, and biases that are not zero."""
    whole, architecture = SEEING.get(architecture, (None, architecture))
    kind, sizes = ARCHITECTURES[architecture]
    ends = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    config = AutoConfig.for_model(kind, **{"vocab_size": VOCABULARY, **ends, **sizes, **changes})
    if whole:
        config = AutoConfig.for_model(whole, text_config=config.to_dict(), vision_config=dict(_TOWER))
    torch.manual_seed(0)
    stock = _auto(config).from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for name, parameter in stock.named_parameters():
            if parameter.ndim > 1 or name.endswith("bias"):
                parameter.normal_(0, 0.2)
    return stock


def save(folder, architecture, **changes):
    network(architecture, **changes).save_pretrained(folder)
    tokenizer(TEMPLATE if architecture == "llama" else None).save_pretrained(folder)
    return folder


def plain(folder):
    """As transformers opens it, with none of bodeb's changes."""
    auto = _auto(AutoConfig.from_pretrained(folder))
    return auto.from_pretrained(folder, attn_implementation="eager", use_kernels=False).eval()


def stored(folder):
    return {name: t for path in sorted(folder.glob("*.safetensors")) for name, t in load_file(path).items()}


def assert_same_weights(one, other):
    torch.testing.assert_close(stored(one), stored(other), rtol=0, atol=0)


def save_scorer(folder, labels):
    """A classifier with these labels, or a T5 if there are none."""
    words = tokenizer()
    words.pad_token = words.eos_token
    torch.manual_seed(0)
    if labels:
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.BertConfig(**sizes, initializer_range=1.0, id2label=dict(enumerate(labels)))
        scorer = transformers.BertForSequenceClassification(config)
    else:
        sizes = {"vocab_size": len(words), "d_model": 16, "d_ff": 16, "num_layers": 1}
        config = transformers.T5Config(**sizes, feed_forward_proj="gated-gelu", decoder_start_token_id=0)
        scorer = transformers.T5ForConditionalGeneration(config)
    scorer.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder
