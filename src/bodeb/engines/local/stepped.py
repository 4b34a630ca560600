"""The `Runner`s for networks that keep their own state: most baselines, and some architectures."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from bodeb.baselines.scratch import FromScratch, Stepper
from bodeb.bayes.draws import Draws
from bodeb.engines.local.line_draws import LineDraws, read_at_once
from bodeb.engines.local.scheduler import Runner
from bodeb.models.line import Line
from bodeb.models.network import Network
from bodeb.support.errors import BodebError


class BaselineRunner(Runner):
    """A `Stepper` must see every line at every step. After a failure it has not, so the lines are fed again."""

    def __init__(self, network: FromScratch) -> None:
        self._network, self._stepper, self.is_random = network, Stepper(network), network.is_random
        self._lengths: dict[Line, int] = {}  # as the stepper last saw them

    def advance(self, lines: list[Line]) -> dict[Line, Tensor]:
        lengths, self._lengths = self._lengths, {}
        begun = [line for line in lines if line.tokens]
        in_step = all(lengths.get(line) == line.length - 1 for line in begun)
        running = begun if in_step else []
        # A line joins as many steps before the last as it has tokens, so that all arrive together.
        for left in range(0 if in_step else max(len(line.tokens) for line in begun), -1, -1):
            fresh = [line for line in lines if len(line.tokens) == left]
            logits = self._stepper.logits(running, [line.tokens[-1 - left] for line in running], fresh)
            running = running + fresh
        self._lengths = {line: line.length for line in running}
        return dict(zip(running, logits, strict=True))

    def read(self, lines: list[Line]) -> Tensor:
        return read_by_steps(BaselineRunner(self._network), lines)


class StockRunner(Runner):
    """A line at a time, through the model's own attention and cache: for architectures that cannot be packed."""

    def __init__(self, network: Network, draws: Draws | None) -> None:
        self.network, self.draws, self.is_random = network, LineDraws(draws), draws is not None
        self._caches: dict[Line, tuple[int, Any]] = {}  # how many tokens it holds, and the cache

    def release(self, line: Line) -> None:
        self._caches.pop(line, None)

    def advance(self, lines: list[Line]) -> dict[Line, Tensor]:
        self.draws.prepare(lines)
        return {line: self._logits(line, slot) for slot, line in enumerate(lines)}

    def read(self, lines: list[Line]) -> Tensor:
        return read_at_once(self.network, self.draws, lines)

    def _logits(self, line: Line, slot: int) -> Tensor:
        held, cache = self._caches.pop(line, (0, None))
        if cache is None or held != line.length - 1:  # a model that returns no cache reads it all again
            held, cache = 0, None
        ids = torch.tensor([line.ids(held, line.length)], device=self.network.device)
        self.draws.assign(None, ids.new_tensor([slot]))
        output = self.network.stock(input_ids=ids, use_cache=True, cache=cache)
        self._caches[line] = line.length, output.get("cache")
        return output.logits[0, -1]


def read_by_steps(runner: Runner, lines: list[Line]) -> Tensor:
    """`Runner.read`, for a method that can only step."""
    written: list[int] = []
    growing, logits = [replace(line, tokens=written) for line in lines], []
    if not runner.admit(growing):
        raise BodebError("the cache is too full to measure uncertainty. Raise --cache-memory.")
    try:
        for token in lines[0].tokens:
            while len(found := runner.advance(growing)) < len(growing):
                pass
            logits.append(torch.stack([found[line] for line in growing]))
            written.append(token)
    finally:
        for line in growing:
            runner.release(line)
    return torch.stack(logits, 1)
