"""One view of `nn.Linear`, whose weight is (out, in), and GPT-2's `Conv1D`, whose weight is (in, out)."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from bodeb.support.fast_linear import linear

# Either class, with the attributes that this package adds to it.
Layer = Any

_CACHE_SIZED = 1 << 17


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear | Conv1D)


def in_by_out(layer: Layer, matrix: Tensor) -> Tensor:
    """View a matrix stored like the layer's weight as (in, out)."""
    return matrix if isinstance(layer, Conv1D) else matrix.T


def affine(layer: Layer, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """What the layer would compute with these parameters."""
    return linear(x, in_by_out(layer, weight).T, bias)


def in_blocks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Matching runs of rows, small enough for a chain of element-wise steps to stay in a CPU's cache."""
    first = tensors[0]
    rows = max(1, _CACHE_SIZED // first[0].numel()) if first.device.type == "cpu" else len(first)
    return zip(*(tensor.split(rows) for tensor in tensors), strict=True)
