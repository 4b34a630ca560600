"""Matrix products for inference on a CPU.

torch sends float32 products to MKL, which is slow on AMD processors and for few rows. It also ships oneDNN,
which is not, given weights stored as (out, in).
"""

import os
import platform
from functools import cache, partial

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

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
