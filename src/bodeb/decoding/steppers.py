"""Next-token logits from a causal language model, with a cache for each line."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bodeb.decoding.line_draws import LineDraws
from bodeb.models.attention import AttentionLayer, Sequences, attend
from bodeb.models.network import Network
from bodeb.models.protocol import Line


@dataclass
class _Read:
    """A prompt that has been through the network."""

    cache: Tensor
    logits: Tensor


def _reading(line: Line) -> tuple[Any, ...]:
    """Equal for lines whose prompts come out the same."""
    return (line.seed if line.noise else None, line.noise, *line.prompt)


class PackedStepper:
    """New prompts and running lines' last tokens go through the network together, with no padding.

    Each line has its own cache, (layers, keys and values, 1, kv heads, prompt + reply, dim), and attends to just
    the part that it has filled. A prompt that a live line has read with the same weights is copied, not read again.
    """

    def __init__(self, network: Network, draws: LineDraws) -> None:
        self._network, self._draws = network, draws
        self._caches: dict[Line, tuple[Tensor, ...]] = {}
        self._keys: dict[Line, tuple[Any, ...]] = {}
        self._read: dict[tuple[Any, ...], _Read] = {}

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._network.device)

    def logits(self, running: list[Line], fresh: list[Line]) -> Tensor:
        self._caches = {line: self._caches[line] for line in running}
        self._keys = {line: self._keys[line] for line in running} | {line: _reading(line) for line in fresh}
        self._read = {key: self._read[key] for key in self._keys.values() if key in self._read}
        readers = {self._keys[line]: line for line in fresh if self._keys[line] not in self._read}
        self._running, self._readers = running, list(readers.values())
        self._new: dict[Line, Tensor] = {}
        logits = self._run() if running or readers else None
        for place, (key, line) in enumerate(readers.items(), len(running)):
            assert logits is not None
            self._read[key] = _Read(self._new[line], logits[place].clone())
        for line in fresh:
            cache = self._new.get(line)
            if cache is None:
                source = self._read[self._keys[line]].cache
                cache = self._empty_cache(line, source[0, 0, 0])
                cache[..., : line.length, :] = source[..., : line.length, :]
            self._caches[line] = cache.unbind()
        if logits is not None and len(readers) == len(fresh):
            return logits
        first = torch.stack([self._read[self._keys[line]].logits for line in fresh])
        return first if logits is None else torch.cat([logits[: len(running)], first])

    def _empty_cache(self, line: Line, keys: Tensor) -> Tensor:
        kv_heads, _, dim = keys.shape
        return keys.new_empty(len(self._network.blocks), 2, 1, kv_heads, line.length + line.most_tokens, dim)

    def _run(self) -> Tensor:
        running, readers = self._running, self._readers
        lengths = [line.length for line in readers]
        ids = [line.tokens[-1] for line in running] + [token for line in readers for token in line.prompt]
        positions = [line.length - 1 for line in running] + [i for length in lengths for i in range(length)]
        slots = self._tensor([line.slot for line in running + readers])
        counts = self._tensor([1] * len(running) + lengths)
        self._prompts = Sequences(lengths, self._network.device) if readers else None
        self._draws.prepare(running + readers)
        self._draws.assign(slots.repeat_interleave(counts), slots)
        return self._network.run(
            self._tensor(ids), self._tensor(positions), self._attend, counts.cumsum(0) - 1
        )

    def _attend(self, layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        count = len(self._running)
        keys_and_values = torch.stack([k, v])[:, None]
        results = []
        # With one query a line, heads that share a key can stand in for a sequence of queries.
        queries = q[:, :count].transpose(0, 1).unflatten(1, (1, len(k), -1)).unbind()
        for line, query, new in zip(
            self._running, queries, keys_and_values[:, :, :, :count].unbind(3), strict=True
        ):
            cache, end = self._caches[line][layer.index], line.length
            cache.select(3, end - 1).copy_(new)
            seen = min(end, layer.window or end)
            results.append(
                attend(layer, query, *cache.narrow(3, end - seen, seen).unbind()).reshape(1, len(q), -1)
            )
        if self._prompts:
            own = keys_and_values[:, :, :, count:].split(self._prompts.lengths, 3)
            for line, new in zip(self._readers, own, strict=True):
                if line not in self._new:
                    self._new[line] = self._empty_cache(line, k)
                self._new[line][layer.index].narrow(3, 0, line.length).copy_(new)
            results.append(self._prompts(layer, q[:, count:], k[:, count:], v[:, count:]))
        return torch.cat(results)


class StockStepper:
    """A line at a time, through the model's own attention and cache: for architectures that cannot be packed."""

    def __init__(self, network: Network, draws: LineDraws) -> None:
        self._network, self._draws = network, draws
        self._caches: dict[Line, Any] = {}

    def logits(self, running: list[Line], fresh: list[Line]) -> Tensor:
        self._caches = {line: self._caches[line] for line in running}
        self._draws.prepare(running + fresh)
        return torch.stack([self._line_logits(line) for line in running + fresh])

    def _line_logits(self, line: Line) -> Tensor:
        device, cache = self._network.device, self._caches.get(line)
        self._draws.assign(None, torch.tensor([line.slot], device=device))
        # A model that returns no cache reads the whole line again.
        ids = line.prompt + line.tokens if cache is None else line.tokens[-1:]
        output = self._network.stock(
            input_ids=torch.tensor([ids], device=device), use_cache=True, cache=cache
        )
        self._caches[line] = output.get("cache")
        return output.logits[0, -1]
