"""Opening Hugging Face models and tokenizers, with errors that say what to do."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub import try_to_load_from_cache
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GPT2Config, PreTrainedModel
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from bodeb.models.folder import OLDER_TOKENIZER_FILES, check_window, read_card
from bodeb.models.methods import METHODS
from bodeb.models.packing import steady_positions
from bodeb.support.errors import BodebError
from bodeb.support.networks import NO_HUB_KERNELS, own_code, quietly, text_modules
from bodeb.support.settings import TRUST_FLAG, TRUST_VARIABLE

DEFAULT_CONTEXT_LIMIT = 1024
_SIZES = {"117M": "12x768x12", "345M": "24x1024x16"}
# The first that fits. A gated model's error is also a missing one's.
_HUB_FAULTS = {
    hub_errors.GatedRepoError: "this model is gated. Accept its terms on Hugging Face, then run `hf auth login`.",
    hub_errors.RepositoryNotFoundError: (
        "there is no such folder, and no such model on Hugging Face. Check the spelling, or for a private model "
        "run `hf auth login`."
    ),
    hub_errors.RevisionNotFoundError: "this model has no such revision. After the @, give a branch, tag or commit.",
    hub_errors.LocalEntryNotFoundError: (
        "there is no such folder or downloaded model, and Hugging Face cannot be reached. Check the connection "
        "and HF_HUB_OFFLINE."
    ),
}
_REFUSALS = {
    401: "Hugging Face refuses your token, which is wrong or has expired. Correct HF_TOKEN, or run `hf auth login`.",
    403: (
        "your Hugging Face token may not read this model. In the token's settings, give it read access to this "
        "repository, or to public gated ones."
    ),
    429: "Hugging Face is limiting your requests. Wait a few minutes, or run `hf auth login`.",
}


def name_and_revision(source: str) -> tuple[str, str | None]:
    """A model on the hub is pinned as NAME@REVISION."""
    name, _, revision = source.partition("@")
    return (source, None) if Path(source).exists() else (name, revision or None)


@contextmanager
def _opening(source: str) -> Iterator[dict[str, Any]]:
    """Yields the arguments of a `from_pretrained`."""
    name, revision = name_and_revision(source)
    folder = Path(source)
    if folder.exists() and not (folder / "config.json").is_file():
        raise BodebError(
            f"{source}: not a model folder, as it has no config.json. Give the folder that does."
        )
    if not folder.exists() and (
        folder.is_absolute() or source.startswith(".") or _inside_a_folder(Path(name))
    ):
        raise BodebError(f"{source}: there is no such model folder. Check the path.")
    try:
        with quietly():
            yield {"pretrained_model_name_or_path": name, "revision": revision or "main", **own_code()}
    except BodebError:
        raise
    except Exception as error:  # the hub client, safetensors and tokenizers each raise their own
        raise BodebError(f"{source}: {_explained(error, folder.exists())}") from None


def _refusal(error: BaseException) -> str | None:
    """The hub's client reports a refused token as a failure to connect, or as a missing model."""
    if (
        not isinstance(error, hub_errors.HfHubHTTPError)
        or (response := getattr(error, "response", None)) is None
    ):
        return None
    # A good token gets a 404 for a missing model. With none, that is a 401.
    is_bad_token = response.status_code == 401 and "authorization" in response.request.headers
    return (
        _REFUSALS.get(response.status_code)
        if is_bad_token or type(error) is hub_errors.HfHubHTTPError
        else None
    )


def _explained(error: BaseException, is_folder: bool) -> str:
    causes = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    if refusal := next(filter(None, map(_refusal, causes)), None):
        return refusal
    for kind, explanation in _HUB_FAULTS.items():
        if any(isinstance(cause, kind) for cause in causes):
            return explanation
    if "trust_remote_code" in str(error):
        return (
            f"this model runs code of its own. If you have read it and trust it, add {TRUST_FLAG}, or set "
            f"{TRUST_VARIABLE}=1."
        )
    said = next(iter(str(error).strip().splitlines()), type(error).__name__)
    fix = "Copy the whole folder again." if is_folder else "Check the name, or choose another model."
    return f"cannot be opened as a causal language model ({said}). {fix}"


def _inside_a_folder(path: Path) -> bool:
    """Hub names have one slash at the most."""
    return len(path.parts) > 2


def _adds_bos(tokenizer: Any) -> bool:
    return bool(tokenizer.encode("a")[:1] == [tokenizer.bos_token_id])


def load_tokenizer(source: str) -> Any:
    with _opening(source) as where:
        tokenizer: Any = AutoTokenizer.from_pretrained(**where)
        tokenizer.name_or_path = source
        # transformers 5 follows tokenizer.json alone, which may add the BOS that the model's makers turned off.
        if get_tokenizer_config(**where).get("add_bos_token") is False and _adds_bos(tokenizer):
            tokenizer.add_bos_token = False
        if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise BodebError(f"{source}: no usable tokenizer was found. The model needs a tokenizer.json.")
    return tokenizer


def save_tokenizer(tokenizer: Any, folder: Path, base: str = "") -> None:
    """With the files that transformers no longer writes, and that llama.cpp's converter and Ollama still read.

    A folder may have been saved without them, so its `base` is asked too, if that is still on this machine.
    """
    tokenizer.save_pretrained(folder)
    # A card gives a local base by its bare name, which here could be any folder's.
    for source, revision in map(name_and_revision, [base] * ("/" in base) + [tokenizer.name_or_path]):
        for name in OLDER_TOKENIZER_FILES:
            found = (
                try_to_load_from_cache(source, name, revision=revision)
                if _is_repository(source)
                else Path(source, name)
            )
            if isinstance(found, str | Path) and Path(found).is_file():
                shutil.copyfile(found, folder / name)


def _is_repository(source: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", source)) and not Path(source).exists()


def _refuse_own_network(source: str) -> None:
    card = read_card(Path(source))
    if card and card.method in METHODS and METHODS[card.method].from_scratch:
        raise BodebError(f"{source}: {card.method} is not a causal language model. Give a model that is one.")


def load_config(source: str) -> Any:
    _refuse_own_network(source)
    with _opening(source) as where:
        return AutoConfig.from_pretrained(**where)


def auto_class(config: Any) -> Any:
    """Some models that also read images, such as Mistral 3, are not listed as causal language models."""
    listed = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    sees = not listed and not config.is_encoder_decoder and config.get_text_config() is not config
    return transformers.AutoModelForImageTextToText if sees else AutoModelForCausalLM


def load_network(source: str, dtype: torch.dtype | str) -> PreTrainedModel:
    """Any part that reads images or sound is kept, and frozen."""
    kind = auto_class(load_config(source))
    with _opening(source) as where:
        loaded = kind.from_pretrained(**where, dtype=dtype, output_loading_info=True, **NO_HUB_KERNELS)
        network, report = loaded
        # transformers would carry on with random values in their place.
        if missing := sorted(report["missing_keys"]):
            raise BodebError(f"{source}: the weights lack {missing[0]}. Give a whole causal language model.")
    check_window(Path(source), _positions(network.config))
    network.requires_grad_(False)
    for module in text_modules(network).values():
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(parameter.is_floating_point())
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


def _positions(config: Any) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def whole_window(config: Any, asked: int | None = None) -> int:
    positions = _positions(config)
    if asked and positions and asked > positions:
        raise BodebError(f"--context-limit {asked} is more than the model's {positions} positions. Lower it.")
    return asked or steady_positions(config.get_text_config()) or positions or DEFAULT_CONTEXT_LIMIT


def choose_context_limit(config: Any, asked: int | None) -> int:
    """For training, whose memory grows with the window."""
    return whole_window(config, asked) if asked else min(whole_window(config), DEFAULT_CONTEXT_LIMIT)
