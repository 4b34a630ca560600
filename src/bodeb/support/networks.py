"""Handling stock transformers networks, for the dialogue models and the judges alike."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from huggingface_hub.utils import enable_progress_bars
from transformers.activations import NewGELUActivation

from bodeb.support.errors import BodebError
from bodeb.support.settings import TRUST_VARIABLE

# Kernels from the hub need a connection, and a fused one could bypass a Bayesian layer.
NO_HUB_KERNELS: dict[str, Any] = {"use_kernels": False}


def own_code() -> dict[str, Any]:
    """Whether a checkpoint's code may run. Left unsaid, transformers asks, and piped input would answer."""
    return {"trust_remote_code": os.environ.get(TRUST_VARIABLE) == "1"}


def text_modules(network: Any) -> dict[str, Any]:
    """By name: every module but those that read images or sound."""
    parts = [network]
    if network.config.get_text_config() is not network.config:
        parts = [network.get_decoder(), network.get_output_embeddings()]
    used = {module for part in parts for module in part.modules()}
    return {name: module for name, module in network.named_modules() if module in used}


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise BodebError(f"There is no device {name!r} here. Try --device cpu, or leave it out.") from None


def choose_arithmetic(name: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the processor has instructions for it. Emulated, it is far slower than float32."""
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' loading bars and its lists of unused weights."""
    logging = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if had_bars:
        enable_progress_bars()  # the hub's own, which show only during a download
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def fuse_gelu(network: torch.nn.Module) -> None:
    """GPT-2 and T5 spell GELU out in eight passes over memory; torch has the same function in one."""
    for path, module in list(network.named_modules()):
        if isinstance(module, NewGELUActivation):
            network.set_submodule(path, torch.nn.GELU(approximate="tanh"))


def gather(tensor: torch.Tensor) -> torch.Tensor:
    """The whole of a tensor. For a sharded one, every process must ask."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
