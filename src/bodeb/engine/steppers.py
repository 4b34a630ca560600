"""Next-token logits from a causal language model, with a cache for each line."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bodeb.engine.line_draws import LineDraws
from bodeb.models.line_pass import Cache, LinePass, empty_cache
from bodeb.models.network import Network
from bodeb.models.protocol import Line


@dataclass
class _Read:
    """A prompt that has been through the network."""

    cache: Cache
    logits: Tensor


def _reading(line: Line) -> tuple[Any, ...]:
    """Equal for lines whose prompts come out the same."""
    return (line.seed if line.noise else None, line.noise, *line.prompt)


def _copied(source: Cache, line: Line) -> Cache:
    cache = empty_cache(line, len(source), source[0][0, 0])
    for own, theirs in zip(cache, source, strict=True):
        own[..., : line.length, :] = theirs[..., : line.length, :]
    return cache


class PackedStepper:
    """New prompts and running lines' last tokens go through the network together, with no padding.

    A prompt that a live line has read with the same weights is copied, not read again.
    """

    def __init__(self, network: Network, draws: LineDraws) -> None:
        self._network, self._draws = network, draws
        self._caches: dict[Line, Cache] = {}
        self._keys: dict[Line, tuple[Any, ...]] = {}
        self._read: dict[tuple[Any, ...], _Read] = {}

    def logits(self, running: list[Line], fresh: list[Line]) -> Tensor:
        self._caches = {line: self._caches[line] for line in running}
        self._keys = {line: self._keys[line] for line in running} | {line: _reading(line) for line in fresh}
        self._read = {key: self._read[key] for key in self._keys.values() if key in self._read}
        readers = {self._keys[line]: line for line in fresh if self._keys[line] not in self._read}
        logits = self._run(running, list(readers.values())) if running or readers else None
        for place, (key, line) in enumerate(readers.items(), len(running)):
            assert logits is not None
            self._read[key] = _Read(self._caches[line], logits[place].clone())
        if logits is not None and len(readers) == len(fresh):
            return logits
        for line in fresh:
            if line not in self._caches:
                self._caches[line] = _copied(self._read[self._keys[line]].cache, line)
        first = torch.stack([self._read[self._keys[line]].logits for line in fresh])
        return first if logits is None else torch.cat([logits[: len(running)], first])

    def _run(self, running: list[Line], readers: list[Line]) -> Tensor:
        one_pass = LinePass(self._network, self._caches, readers)
        slots = one_pass.counts.new_tensor([line.slot for line in running + readers])
        self._draws.prepare(running + readers)
        self._draws.assign(slots.repeat_interleave(one_pass.counts), slots)
        logits = one_pass.run()
        self._caches |= one_pass.new
        return logits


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
