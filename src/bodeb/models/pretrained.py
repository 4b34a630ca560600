"""Opening Hugging Face models and tokenizers, with errors that say what to do."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GPT2Config, PreTrainedModel
from transformers.utils import cached_file

from bodeb.models.folder import check_window, read_card
from bodeb.models.methods import METHODS
from bodeb.support.errors import BodebError
from bodeb.support.networks import NO_HUB_KERNELS, quietly

DEFAULT_CONTEXT_LIMIT = 1024
_SIZES = {"117M": "12x768x12", "345M": "24x1024x16"}


@contextmanager
def _opening(source: str) -> Iterator[None]:
    folder = Path(source)
    if folder.exists() and not (folder / "config.json").is_file():
        raise BodebError(
            f"{source}: not a model folder, as it has no config.json. Give the folder that does."
        )
    if not folder.exists() and (folder.is_absolute() or source.startswith(".") or _inside_a_folder(folder)):
        raise BodebError(f"{source}: there is no such model folder. Check the path.")
    try:
        with quietly():
            yield
    except BodebError:
        raise
    except Exception as error:  # the hub client, safetensors and tokenizers each raise their own
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        fix = "Copy the whole folder again." if folder.exists() else "Check the name and the connection."
        raise BodebError(f"{source}: cannot be opened as a causal language model ({cause}). {fix}") from None


def _inside_a_folder(path: Path) -> bool:
    """Hub names have one slash at the most."""
    return len(path.parts) > 2


def load_tokenizer(source: str) -> Any:
    with _opening(source):
        tokenizer = AutoTokenizer.from_pretrained(source)
        if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise BodebError(f"{source}: no usable tokenizer was found. The model needs a tokenizer.json.")
    return tokenizer


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    """With the files that transformers no longer writes, and that llama.cpp's converter and Ollama still read."""
    tokenizer.save_pretrained(folder)
    for name in (
        "tokenizer.model",
        "vocab.json",
        "merges.txt",
        "special_tokens_map.json",
        "added_tokens.json",
    ):
        with suppress(OSError):
            if tokenizer.name_or_path and (
                found := cached_file(tokenizer.name_or_path, name, local_files_only=True)
            ):
                shutil.copyfile(found, folder / name)


def _refuse_own_network(source: str) -> None:
    card = read_card(Path(source))
    if card and card.method in METHODS and METHODS[card.method].from_scratch:
        raise BodebError(f"{source}: {card.method} is not a causal language model. Give a model that is one.")


def load_config(source: str) -> Any:
    _refuse_own_network(source)
    with _opening(source):
        return AutoConfig.from_pretrained(source)


def load_network(source: str, dtype: torch.dtype | str) -> PreTrainedModel:
    _refuse_own_network(source)
    with _opening(source):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            source, dtype=dtype, output_loading_info=True, **NO_HUB_KERNELS
        )
        network, report = loaded
        # transformers would carry on with random values in their place.
        if missing := sorted(report["missing_keys"]):
            raise BodebError(f"{source}: the weights lack {missing[0]}. Give a whole causal language model.")
    check_window(Path(source), getattr(network.config, "max_position_embeddings", None))
    return network


def scratch_config(size: str, tokenizer: Any, positions: int | None) -> GPT2Config:
    """A GPT-2 of a preset size, or of LAYERSxWIDTH[xHEADS]."""
    found = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)(?:x([1-9]\d*))?", _SIZES.get(size.upper(), size))
    if not found:
        raise BodebError(f"--scratch {size}: give 117M, 345M or LAYERSxWIDTH[xHEADS], such as 4x256.")
    layers, width = int(found[1]), int(found[2])
    heads = int(found[3] or max(1, width // 64))
    if width % heads:
        raise BodebError(
            f"--scratch {size}: a width of {width} cannot be shared among {heads} heads. Change one."
        )
    end = tokenizer.eos_token_id
    sizes = {
        "n_layer": layers,
        "n_embd": width,
        "n_head": heads,
        "n_positions": positions or DEFAULT_CONTEXT_LIMIT,
    }
    return GPT2Config.from_dict(
        {**sizes, "vocab_size": len(tokenizer), "bos_token_id": end, "eos_token_id": end}
    )


def whole_window(config: Any, asked: int | None = None) -> int:
    positions = getattr(config, "max_position_embeddings", None)
    if asked and positions and asked > positions:
        raise BodebError(f"--context-limit {asked} is more than the model's {positions} positions. Lower it.")
    return asked or positions or DEFAULT_CONTEXT_LIMIT


def choose_context_limit(config: Any, asked: int | None) -> int:
    """For training, whose memory grows with the window."""
    return whole_window(config, asked) if asked else min(whole_window(config), DEFAULT_CONTEXT_LIMIT)
