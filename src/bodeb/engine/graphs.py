"""CUDA graphs: a step is recorded once for each shape of its inputs, and after that replayed in one launch."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from bodeb.models.network import Network

Replay = Callable[[], Tensor]


def can_record(network: Network) -> bool:
    # A rotary embedding that rescales itself asks the host for the length, which a graph cannot do.
    rotary = str(getattr(network.stock.config, "rope_parameters", ""))
    return network.device.type == "cuda" and "dynamic" not in rotary and "longrope" not in rotary


class Graphs:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._recorded: dict[Hashable, tuple[list[Tensor], Replay]] = {}
        self._pool: Any = None
        self.replays = 0

    def run(self, step: Callable[[list[Tensor]], Tensor], inputs: list[Tensor], state: Hashable) -> Tensor:
        """`step(inputs)`. `state` must tell apart all else that decides which kernels the step launches."""
        key = (state, *(each.shape for each in inputs))
        if key not in self._recorded:
            held = [each.to(self._device, copy=True) for each in inputs]
            result = step(held)  # for real, which also warms the kernels up; a capture only records
            self._recorded[key] = held, self.record(lambda: step(held))
            return result
        held, replay = self._recorded[key]
        for place, value in zip(held, inputs, strict=True):
            place.copy_(value)
        self.replays += 1
        return replay().clone()  # the graphs share their memory, so the next would overwrite it

    def record(self, step: Replay) -> Replay:
        with torch.cuda.device(self._device):
            graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            # Not `torch.cuda.graph`, which would first empty the allocator's cache.
            with torch.cuda.stream(stream):
                graph.capture_begin(self._pool)
                try:
                    result = step()
                finally:
                    graph.capture_end()
        self._pool = graph.pool()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay
