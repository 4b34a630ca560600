"""The posterior's standard deviations, and the side file that holds them.

The file has one entry for each Gaussian parameter P of the network:
  `P.rho`    shaped like P, float32: sigma = softplus(rho); or
  `P.ratio`  one number: sigma = ratio * |P|.
"""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from bodeb.support.errors import BodebError

# A weight of exactly zero would give rho = -inf.
SIGMA_FLOOR = 1e-8


def relative_sigma(mean: Tensor, ratio: float) -> Tensor:
    return mean.detach().float().abs().mul_(ratio).clamp_(min=SIGMA_FLOOR)


def rho_of(sigma: Tensor) -> Tensor:
    """Equations 5 and 7, log(e^sigma - 1), in a form that cannot overflow."""
    return sigma.neg().expm1_().neg_().log_().add_(sigma)


@dataclass(frozen=True)
class StoredScales:
    """Read a tensor at a time, so that generation never holds more than the noise made from them."""

    path: Path

    def _read(self, key: str | None = None) -> tuple[list[str], Tensor | None]:
        try:
            with safe_open(self.path, framework="pt") as file:
                keys = file.keys()
                return keys, file.get_tensor(key) if key in keys else None
        except (SafetensorError, OSError) as error:
            raise BodebError(
                f"{self.path}: the scales cannot be read ({error}). Copy the whole model folder again."
            ) from None

    def parameter_names(self) -> set[str]:
        return {key.rpartition(".")[0] for key in self._read()[0]}

    def sigma(self, name: str, mean: Tensor) -> Tensor:
        """float32, on the CPU."""
        if (ratio := self._read(f"{name}.ratio")[1]) is not None:
            return relative_sigma(mean.cpu(), ratio.item())
        rho = self._read(f"{name}.rho")[1]
        if rho is None or rho.shape != mean.shape:
            raise BodebError(
                f"{self.path}: {name} does not fit the weights. Copy the whole model folder again."
            )
        return torch.nn.functional.softplus(rho)
