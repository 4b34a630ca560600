"""Causal attention over sequences laid end to end, so that no other layer ever sees padding.

Shapes: queries are (heads, tokens, dim); keys and values (kv heads, tokens, dim); results (tokens, heads, dim).
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention


@dataclass(frozen=True, slots=True)
class AttentionLayer:
    index: int
    scale: float | None
    dropout: float
    window: int | None
    softcap: float | None


class Attention(Protocol):
    def __call__(self, layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor: ...


def any_shape_kernels() -> AbstractContextManager[None]:
    """On a GPU, every fused kernel but cuDNN's, which is planned afresh for each new shape."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def attend(layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    """On (batch, heads, tokens, dim), with as many heads in each. `mask` is added to the scores."""
    if layer.softcap is None:
        return scaled_dot_product_attention(q, k, v, mask, layer.dropout, scale=layer.scale)
    scores = (q @ k.mT * ((layer.scale or q.shape[-1] ** -0.5) / layer.softcap)).tanh() * layer.softcap
    return (
        torch.dropout((scores + mask).softmax(-1, dtype=torch.float32).to(v.dtype), layer.dropout, True) @ v
    )


def _attend_causally(layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    if (group := q.shape[1] // k.shape[1]) > 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    length = q.shape[2]
    window = min(layer.window or length, length)
    if layer.softcap is None and window == length:
        return scaled_dot_product_attention(q, k, v, None, layer.dropout, is_causal=True, scale=layer.scale)
    visible = torch.ones(length, length, dtype=torch.bool, device=q.device).tril().triu(1 - window)
    return attend(layer, q, k, v, q.new_zeros(length, length).masked_fill_(~visible, -torch.inf))


class Sequences:
    """Attention within each of several whole sequences."""

    def __init__(self, lengths: list[int], device: torch.device) -> None:
        self.lengths = lengths
        counts = torch.tensor(lengths)
        owners = torch.repeat_interleave(counts)
        positions = torch.arange(len(owners)) - (counts.cumsum(0) - counts)[owners]
        self.owners, self.positions = owners.to(device), positions.to(device)

    def __call__(self, layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if q.device.type == "cpu":  # a call for each sequence costs less than padding
            each = zip(*(t[None].split(self.lengths, 2) for t in (q, k, v)), strict=True)
            return torch.cat([_attend_causally(layer, *one)[0].transpose(0, 1) for one in each])
        return self.padded(layer, q, k, v)

    def padded(self, layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """The same in one fused kernel. Padding comes after each sequence, where causality hides it."""
        longest = max(self.lengths)
        places = self.owners * longest + self.positions

        def spread(t: Tensor) -> Tensor:
            grid = t.new_zeros(len(self.lengths) * longest, t.shape[0], t.shape[2])
            return grid.index_copy_(0, places, t.transpose(0, 1)).unflatten(0, (-1, longest)).transpose(1, 2)

        with any_shape_kernels():
            result = _attend_causally(layer, spread(q), spread(k), spread(v))
        return result.transpose(1, 2).flatten(0, 1).index_select(0, places)


class Tree:
    """The same, with each beginning that several sequences share computed once. Its mask is (nodes, nodes)."""

    def __init__(self, ids: Tensor, lengths: list[int]) -> None:
        nodes: dict[tuple[int, int], int] = {}
        of_tokens = []
        for sequence in ids.split(lengths):
            node = -1
            for token in sequence.tolist():
                node = nodes.setdefault((node, token), len(nodes))
                of_tokens.append(node)
        sees = torch.eye(len(nodes), dtype=torch.bool)
        for (parent, _), node in nodes.items():
            if parent >= 0:
                sees[node] |= sees[parent]
        self.ids, self.of_tokens = ids.new_tensor([token for _, token in nodes]), ids.new_tensor(of_tokens)
        self._sees = sees.to(ids.device)
        self.positions = self._sees.sum(1) - 1

    def __call__(self, layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        sees = self._sees
        if layer.window:
            sees = sees & (self.positions[:, None] - self.positions < layer.window)
        k, v = (t.repeat_interleave(len(q) // len(t), 0)[None] for t in (k, v))
        mask = q.new_zeros(sees.shape).masked_fill_(~sees, -torch.inf)
        return attend(layer, q[None], k, v, mask)[0].transpose(0, 1)
