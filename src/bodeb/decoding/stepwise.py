"""Runners that take one token a row at a time: for CPUs, and for architectures that cannot be packed."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bodeb.decoding.rows import Job, Row
from bodeb.models.attention import AttentionLayer, Sequences, attend


@dataclass
class _State:
    offsets: list[int]
    has_spoken: bool = False
    cache: Any = None


class _Stepwise:
    prefill_tokens = 1024

    def __init__(self, job: Job) -> None:
        self._job = job
        self._states: dict[Row, _State] = {}

    def advance(self, running: list[Row], fresh: list[Row]) -> list[list[int]]:
        job = self._job
        self._states = {row: self._states[row] for row in running}
        for row in fresh:
            self._states[row] = _State(
                job.sampler.offsets(row.request.sampling_seed, job.max_new_tokens).tolist()
            )
        tokens, has_spoken = job.sampler(
            self._logits(running, fresh),
            job.tensor([state.has_spoken for state in self._states.values()]).bool(),
            job.tensor([state.offsets[len(row.tokens)] for row, state in self._states.items()]),
        )
        for state, spoken in zip(self._states.values(), has_spoken.tolist(), strict=True):
            state.has_spoken = spoken
        return tokens[:, None].tolist()

    def _logits(self, running: list[Row], fresh: list[Row]) -> Tensor:
        raise NotImplementedError


class PackedRunner(_Stepwise):
    """New prompts and running rows' last tokens go through the network together, with no padding.

    Each row has its own cache, (layers, keys and values, 1, kv heads, prompt + reply, dim), and attends to just
    the part that it has filled.
    """

    def _logits(self, running: list[Row], fresh: list[Row]) -> Tensor:
        job = self._job
        self._running, self._fresh = running, fresh
        lengths = [row.length for row in fresh]
        ids = [row.tokens[-1] for row in running] + [token for row in fresh for token in row.request.prompt]
        positions = [row.length - 1 for row in running] + [i for length in lengths for i in range(length)]
        slots, counts = (
            job.tensor([row.slot for row in running + fresh]),
            job.tensor([1] * len(running) + lengths),
        )
        self._prompts = Sequences(lengths, job.network.device) if fresh else None
        job.assign_draws(slots.repeat_interleave(counts), slots)
        return job.network.run(job.tensor(ids), job.tensor(positions), self._attend, counts.cumsum(0) - 1)

    def _attend(self, layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        count, (kv_heads, _, dim) = len(self._running), k.shape
        keys_and_values = torch.stack([k, v])[:, None]
        results = []
        # With one query a row, heads that share a key can stand in for a sequence of queries.
        queries = q[:, :count].transpose(0, 1).unflatten(1, (1, kv_heads, -1)).unbind()
        for row, query, new in zip(
            self._running, queries, keys_and_values[:, :, :, :count].unbind(3), strict=True
        ):
            cache, end = self._states[row].cache[layer.index], row.length
            cache.select(3, end - 1).copy_(new)
            seen = min(end, layer.window or end)
            results.append(
                attend(layer, query, *cache.narrow(3, end - seen, seen).unbind()).reshape(1, len(q), -1)
            )
        if self._prompts:
            own = keys_and_values[:, :, :, count:].split(self._prompts.lengths, 3)
            for row, new in zip(self._fresh, own, strict=True):
                state = self._states[row]
                if state.cache is None:
                    capacity = row.length + self._job.max_new_tokens
                    state.cache = k.new_empty(
                        len(self._job.network.blocks), 2, 1, kv_heads, capacity, dim
                    ).unbind()
                state.cache[layer.index].narrow(3, 0, row.length).copy_(new)
            results.append(self._prompts(layer, q[:, count:], k[:, count:], v[:, count:]))
        return torch.cat(results)


class StockRunner(_Stepwise):
    """A row at a time, through the model's own attention and cache."""

    def _logits(self, running: list[Row], fresh: list[Row]) -> Tensor:
        return torch.stack([self._row_logits(row) for row in running + fresh])

    def _row_logits(self, row: Row) -> Tensor:
        job, state = self._job, self._states[row]
        job.assign_draws(None, job.tensor([row.slot]))
        # A model that returns no cache reads the whole row again.
        ids = row.request.prompt + row.tokens if state.cache is None else row.tokens[-1:]
        output = job.network.stock(input_ids=job.tensor(ids)[None], use_cache=True, cache=state.cache)
        state.cache = output.get("cache")
        return output.logits[0, -1]
