"""Pre-norm Transformer layers on flat tokens, for whole sequences or for one more token a row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from bodeb.baselines.base import Sizes, State
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Ragged

HEADS = 4

PartRole = Literal["attention input", "attention output", "encoder feed-forward"]


@dataclass(frozen=True)
class Flow:
    """What a layer must know of its flat input."""

    rows: Ragged
    noise: Noise
    stepping: bool = False
    """One token a row, with those before it in the cache."""


class Dense(nn.Linear):
    def forward(self, x: Tensor, flow: Flow) -> Tensor:  # type: ignore[override]
        return super().forward(x)


class FeedForward(nn.Module):
    def __init__(self, shape: Sizes, extra_inputs: int = 0) -> None:
        super().__init__()
        width, hidden = shape.widths["embedding"], shape.widths["feed_forward"]
        self.layers = nn.Sequential(
            nn.Linear(width + extra_inputs, hidden),
            nn.ReLU(),
            nn.Dropout(shape.dropout),
            nn.Linear(hidden, width),
        )

    def forward(self, x: Tensor, flow: Flow) -> Tensor:
        return self.layers(x)


Part = Callable[[Sizes, PartRole], nn.Module]
"""Makes the parts that the RL Transformer replaces. Each is called with (x, flow)."""


def ordinary_part(shape: Sizes, role: PartRole) -> nn.Module:
    if role == "encoder feed-forward":
        return FeedForward(shape)
    width, depth = shape.widths["embedding"], shape.widths["attention"]
    return Dense(width, depth, bias=False) if role == "attention input" else Dense(depth, width, bias=False)


class MultiHead(nn.Module):
    def __init__(self, shape: Sizes, part: Part) -> None:
        super().__init__()
        self.query, self.key, self.value = (part(shape, "attention input") for _ in range(3))
        self.out, self._dropout = part(shape, "attention output"), shape.dropout

    def memory(self, x: Tensor, flow: Flow) -> Tensor:
        """Keys beside values: (rows, longest, 2 * depth)."""
        return flow.rows.padded(torch.cat([self.key(x, flow), self.value(x, flow)], 1))

    def forward(self, x: Tensor, flow: Flow, memory: Tensor, visible: Tensor | None) -> Tensor:
        """`visible` is (rows, places in the memory), or None for causal attention within whole sequences."""
        q, k, v = (
            t.unflatten(2, (HEADS, -1)).transpose(1, 2)
            for t in (flow.rows.padded(self.query(x, flow)), *memory.chunk(2, 2))
        )
        mask = None if visible is None else visible[:, None, None]
        mixed = nn.functional.scaled_dot_product_attention(
            q, k, v, mask, self._dropout * self.training, is_causal=mask is None
        )
        return self.out(flow.rows.flat(mixed.transpose(1, 2).flatten(2)), flow)


class EncoderLayer(nn.Module):
    def __init__(self, shape: Sizes, part: Part) -> None:
        super().__init__()
        self.attention, self.feed_forward = MultiHead(shape, part), part(shape, "encoder feed-forward")
        self.attention_norm, self.feed_forward_norm = (
            nn.LayerNorm(shape.widths["embedding"]) for _ in range(2)
        )
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, x: Tensor, flow: Flow) -> Tensor:
        normed = self.attention_norm(x)
        x = x + self.dropout(
            self.attention(normed, flow, self.attention.memory(normed, flow), flow.rows.mask)
        )
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x), flow))


class ClsEncoder(nn.Module):
    """Reads each row after a learned CLS token, whose output sums the row up."""

    def __init__(self, shape: Sizes, part: Part) -> None:
        super().__init__()
        width = shape.widths["embedding"]
        self.cls = nn.Parameter(torch.randn(width))
        self.layers = nn.ModuleList(EncoderLayer(shape, part) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, embedded: Tensor, rows: Ragged, noise: Noise) -> tuple[Tensor, Flow]:
        flow = Flow(Ragged([length + 1 for length in rows.lengths], embedded.device), noise)
        places = torch.arange(len(embedded), device=embedded.device) + rows.owners + 1
        x = self.cls.repeat(len(flow.rows.owners), 1).index_copy(0, places, embedded)
        for layer in self.layers:
            x = layer(x, flow)
        return self.norm(x), flow


class DecoderLayer(nn.Module):
    def __init__(self, shape: Sizes, part: Part, number: int) -> None:
        super().__init__()
        self.own, self.cross = MultiHead(shape, part), MultiHead(shape, part)
        self.feed_forward = FeedForward(shape)
        self.own_norm, self.cross_norm, self.feed_forward_norm = (
            nn.LayerNorm(shape.widths["embedding"]) for _ in range(3)
        )
        self.dropout = nn.Dropout(shape.dropout)
        self.past, self.source = f"past/{number}", f"source/{number}"

    def attend_to_past(self, x: Tensor, flow: Flow, state: State) -> Tensor:
        normed = self.own_norm(x)
        memory, visible = self.own.memory(normed, flow), None
        if flow.stepping:
            memory = state[self.past] = torch.cat([state[self.past], memory], 1)
            visible = state["past/mask"]
        return x + self.dropout(self.own(normed, flow, memory, visible))

    def attend_to_source(self, x: Tensor, flow: Flow, state: State) -> Tensor:
        return x + self.dropout(
            self.cross(self.cross_norm(x), flow, state[self.source], state["source/mask"])
        )

    def forward(self, x: Tensor, flow: Flow, state: State) -> Tensor:
        x = self.attend_to_source(self.attend_to_past(x, flow, state), flow, state)
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x), flow))


def sinusoids(positions: Tensor, width: int) -> Tensor:
    angles = positions[:, None] * torch.logspace(0, -4, width // 2, device=positions.device)
    return torch.cat([angles.sin(), angles.cos()], 1)
