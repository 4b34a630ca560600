"""Faster matrix products for inference.

On a CPU, torch sends float32 products to MKL, which is slow on AMD processors and for few rows. It also ships oneDNN,
which is not, given weights stored as (out, in).
"""

import os
import platform
from functools import cache, partial

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from bodeb.support.networks import choose_arithmetic

# Below this, calling oneDNN takes longer than the arithmetic.
_FEWEST_WEIGHTS = 1 << 17


def _by_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


@cache
def _has_onednn() -> bool:
    """The operator is private to torch's compiler, so it is tried before it is trusted."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    # Each new shape leaves half a megabyte in two caches of 1,024, and a miss costs only a millisecond.
    for capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(capacity, "32")
    try:
        return bool((_by_onednn(torch.ones(4, 3), torch.ones(2, 3), torch.ones(2)) == 4).all())
    except (AttributeError, RuntimeError):
        return False


def _suits_onednn(weight: Tensor) -> bool:
    return (
        weight.is_cpu
        and weight.dtype == torch.float32
        and weight.numel() >= _FEWEST_WEIGHTS
        and _has_onednn()
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`."""
    plain = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    if plain and weight.is_contiguous() and _suits_onednn(weight):
        return _by_onednn(x.contiguous(), weight, bias)
    return nn.functional.linear(x, weight, bias)


def _forward(layer: nn.Linear | Conv1D, x: Tensor) -> Tensor:
    return linear(x, layer.weight.T if isinstance(layer, Conv1D) else layer.weight, layer.bias)


def speed_up_products(network: nn.Module) -> None:
    """GPT-2's (in, out) weights keep their shape and values, but are laid out in memory the other way."""
    for layer in network.modules():
        if type(layer) in (nn.Linear, Conv1D) and isinstance(layer, nn.Linear | Conv1D):
            if not _suits_onednn(layer.weight):
                continue
            if isinstance(layer, Conv1D):
                layer.weight.data = layer.weight.data.T.contiguous().T
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _narrow_forward(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    product = _by_onednn if weight.is_mkldnn else nn.functional.linear
    return product(x.bfloat16().contiguous(), weight, bias).float()


@torch.no_grad()
def narrow_products(network: PreTrainedModel) -> None:
    """Products in bfloat16 and all else in float32. A language model's logits hold only up to a constant."""
    head = network.get_output_embeddings()
    packs = network.device.type == "cpu" and choose_arithmetic("auto", network.device) == torch.bfloat16
    for layer in network.modules():
        if type(layer) in (nn.Linear, Conv1D) and isinstance(layer, nn.Linear | Conv1D):
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            if layer is head:  # GPT-2's logits lie near -100, where bfloat16 has steps of half a nat
                weight = weight - weight.mean(0)
            weight = weight.bfloat16().contiguous()
            if packs and _has_onednn():
                weight = torch.ops.mkldnn._reorder_linear_weight(weight)
            bias = None if layer.bias is None else layer.bias.bfloat16()
            layer.forward = partial(_narrow_forward, weight, bias)  # type: ignore[method-assign]
