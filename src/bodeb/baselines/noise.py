"""Where a baseline's latents, noise and random weights come from."""

from collections.abc import Callable

import torch
from torch import Tensor


class Noise:
    """For training: torch's own generator, which is seeded afresh at every update. Shapes are (rows, ...)."""

    per_line = False

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def normal(self, *shape: int) -> Tensor:
        return self._filled(shape, lambda empty, source: empty.normal_(generator=source))

    def uniform(self, *shape: int) -> Tensor:
        """Between -1 and 1."""
        return self._filled(shape, lambda empty, source: empty.uniform_(-1, 1, generator=source))

    def _filled(
        self, shape: tuple[int, ...], fill: Callable[[Tensor, torch.Generator | None], Tensor]
    ) -> Tensor:
        return fill(torch.empty(shape, device=self.device), None)


class LineNoise(Noise):
    """For decoding: each row has its own generator and scale. They are on the CPU, to agree on any device."""

    per_line = True

    def __init__(self, sources: list[torch.Generator], scales: list[float], device: torch.device) -> None:
        super().__init__(device)
        self._sources, self._scales = sources, scales

    def _filled(
        self, shape: tuple[int, ...], fill: Callable[[Tensor, torch.Generator | None], Tensor]
    ) -> Tensor:
        values = torch.zeros(shape)
        for row, source, scale in zip(values, self._sources, self._scales, strict=True):
            if scale:
                fill(row, source).mul_(scale)
        return values.to(self.device)
