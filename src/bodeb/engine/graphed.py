"""The GPU runner: every slot steps together in a CUDA graph, several tokens between visits to the host.

All that a step reads or writes lives in tensors of fixed shape, one row a slot. Idle slots compute along with
the rest and are ignored. On other devices the same step runs without a graph. All rows have one decoder, with no
guidance.
"""

from functools import partial

import torch
from torch import Tensor

from bodeb.engine.line_draws import LineDraws
from bodeb.engine.rows import Row
from bodeb.engine.sampling import Sampler, table_offsets
from bodeb.models.attention import AttentionLayer, Sequences, any_shape_kernels, attend
from bodeb.models.network import Network

_STEPS_BETWEEN_SYNCS = 8
_SHORTEST_SPAN = 128


class GraphedRunner:
    prefill_tokens = 32768

    def __init__(
        self, network: Network, draws: LineDraws, sampler: Sampler, slots: int, most_tokens: int
    ) -> None:
        self._network, self._draws, self._sampler, self._most_tokens = network, draws, sampler, most_tokens
        device = network.device
        self._slots = torch.arange(slots, device=device)
        self._token, self._position, self._step = torch.zeros(3, slots, dtype=torch.long, device=device)
        self._last_step = most_tokens - 1
        self._has_spoken = torch.zeros(slots, dtype=torch.bool, device=device)
        self._offsets, self._chosen = torch.zeros(2, slots, most_tokens, dtype=torch.long, device=device)
        self._capacity = 0
        self._cache: dict[int, Tensor] = {}  # layer: (keys and values, slots, kv heads, capacity, dim)
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}  # by the span of the cache that they read

    def advance(self, running: list[Row], fresh: list[Row]) -> list[list[int]]:
        lines = [row.line for row in running + fresh]
        self._draws.prepare(lines)
        longest = max(len(line.prompt) for line in lines) + self._most_tokens
        span = max(_SHORTEST_SPAN, 1 << (longest - 1).bit_length())
        self._reserve(span)
        if fresh:
            self._prefill(fresh)
        # A fresh row has its first token already.
        steps = min(_STEPS_BETWEEN_SYNCS, self._most_tokens - min(len(line.tokens) or 1 for line in lines))
        for _ in range(steps):
            self._replay(span)
        chosen = self._chosen.cpu().numpy()
        return [
            chosen[line.slot, len(line.tokens) : (len(line.tokens) or 1) + steps].tolist() for line in lines
        ]

    def _reserve(self, span: int) -> None:
        if span > self._capacity:
            self._graphs.clear()
            for index, old in self._cache.items():
                self._cache[index] = torch.nn.functional.pad(old, (0, 0, 0, span - self._capacity))
            self._capacity = span

    def _prefill(self, fresh: list[Row]) -> None:
        lengths, tensor = (
            [row.line.length for row in fresh],
            partial(torch.tensor, device=self._network.device),
        )
        prompts = Sequences(lengths, self._network.device)
        slots, counts = tensor([row.line.slot for row in fresh]), tensor(lengths)
        owners = slots[prompts.owners]
        ids = tensor([token for row in fresh for token in row.request.prompt])
        offsets = [table_offsets(row.sampling_seed, self._most_tokens) for row in fresh]
        self._offsets[slots] = torch.stack(offsets).to(slots.device)

        def attention(layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            if layer.index not in self._cache:
                self._cache[layer.index] = k.new_zeros(
                    2, len(self._slots), len(k), self._capacity, k.shape[2]
                )
            self._store(layer, owners, prompts.positions, k, v)
            return prompts(layer, q, k, v)

        self._draws.assign(owners, slots)
        logits = self._network.run(ids, prompts.positions, attention, counts.cumsum(0) - 1)
        silent = torch.zeros_like(slots, dtype=torch.bool)
        tokens, self._has_spoken[slots] = self._sampler(logits, silent, self._offsets[slots, 0])
        self._token[slots] = self._chosen[slots, 0] = tokens
        self._position[slots] = counts
        self._step.index_fill_(0, slots, 0)

    def _store(self, layer: AttentionLayer, slots: Tensor, positions: Tensor, k: Tensor, v: Tensor) -> None:
        keys, values = self._cache[layer.index]
        keys[slots, :, positions], values[slots, :, positions] = k.transpose(0, 1), v.transpose(0, 1)

    def _replay(self, span: int) -> None:
        if span in self._graphs:
            self._graphs[span].replay()
        elif self._slots.device.type != "cuda":
            self._take_step(span)
        else:
            with torch.cuda.device(self._slots.device):
                self._take_step(span)  # for real, which also warms the kernels up; a capture only records
                self._graphs[span] = torch.cuda.CUDAGraph()
                stream = torch.cuda.Stream()
                stream.wait_stream(torch.cuda.current_stream())
                # Not `torch.cuda.graph`, which would first empty the allocator's cache.
                with torch.cuda.stream(stream):
                    self._graphs[span].capture_begin()
                    try:
                        self._take_step(span)
                    finally:
                        self._graphs[span].capture_end()

    def _take_step(self, span: int) -> None:
        behind = self._position[:, None] - torch.arange(span, device=self._slots.device)
        self._draws.assign(None, None)
        logits = self._network.run(
            self._token, self._position, partial(self._attend, behind[:, None, None], {})
        )
        # A row with all its tokens stays where it is, so that no index leaves its range.
        live = self._step < self._last_step
        self._step.add_(live)
        self._position.add_(live)
        step = self._step[:, None]
        tokens, has_spoken = self._sampler(logits, self._has_spoken, self._offsets.gather(1, step)[:, 0])
        self._token.copy_(tokens.where(live, self._token))
        self._has_spoken.copy_(has_spoken)
        self._chosen.scatter_(1, step, self._token[:, None])

    def _attend(
        self,
        behind: Tensor,
        masks: dict[int | None, Tensor],
        layer: AttentionLayer,
        q: Tensor,
        k: Tensor,
        v: Tensor,
    ) -> Tensor:
        """`behind` is (slots, 1, 1, span): how far each cached position lies before the slot's own."""
        self._store(layer, self._slots, self._position, k, v)
        if layer.window not in masks:
            masks[layer.window] = (behind >= 0) & (behind < (layer.window or self._capacity))
        keys, values = self._cache[layer.index][:, :, :, : behind.shape[-1]]
        # With one query a row, heads that share a key can stand in for a sequence of queries.
        queries = q.transpose(0, 1).unflatten(1, (len(k), -1))
        with any_shape_kernels():
            return attend(layer, queries, keys, values, masks[layer.window]).flatten(1, 2)
