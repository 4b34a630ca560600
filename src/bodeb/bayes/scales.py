"""The posterior's standard deviations, and the side file that holds them.

The file has one entry for each Gaussian parameter P of the network:
  `P.rho`    shaped like P, float32: sigma = softplus(rho); or
  `P.ratio`  one number: sigma = ratio * |P|.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from bodeb.support.errors import BodebError

# A weight of exactly zero would give rho = -inf.
SIGMA_FLOOR = 1e-8
# Chosen on GPT-2's validation replies. At the paper's alpha this is 0.6 nats; with more, replies begin to loop.
_NATS_PER_ALPHA = 12


def widening(alpha: float, at_first: float, trained: float) -> float:
    """What gives the logits back the noise, in nats, that training took. Never more than they began with."""
    return max(1.0, round(min(_NATS_PER_ALPHA * alpha, at_first) / trained, 1))


def relative_sigma(mean: Tensor, ratio: float) -> Tensor:
    return mean.detach().float().abs().mul_(ratio).clamp_(min=SIGMA_FLOOR)


def rho_of(sigma: Tensor) -> Tensor:
    """Equations 5 and 7, log(e^sigma - 1), in a form that cannot overflow."""
    return sigma.neg().expm1_().neg_().log_().add_(sigma)


@dataclass(frozen=True)
class StoredScales:
    """Read a tensor at a time, so that generation never holds more than the noise made from them."""

    path: Path

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with safe_open(self.path, framework="pt") as file:
                yield file
        except (SafetensorError, OSError) as error:
            raise self._damaged(f"the scales cannot be read ({error})") from None

    def _damaged(self, fault: str) -> BodebError:
        return BodebError(f"{self.path}: {fault}. Copy the whole model folder again.")

    def parameter_names(self) -> set[str]:
        with self._opened() as file:
            return {key.rpartition(".")[0] for key in file.offset_keys()}

    def require(self, means: dict[str, Tensor]) -> None:
        """Refuse a file that lacks the scales of any of these parameters, or has others."""
        with self._opened() as file:
            shapes = {key: file.get_slice(key).get_shape() for key in file.offset_keys()}
        for name, mean in means.items():
            key, shape = (
                (f"{name}.ratio", []) if f"{name}.ratio" in shapes else (f"{name}.rho", [*mean.shape])
            )
            if shapes.pop(key, None) != shape:
                raise self._damaged(f"the scales of {name} are missing, or do not fit the weights")
        for key in shapes:
            raise self._damaged(f"it has {key}, which is no Gaussian parameter of this model")

    def sigma(self, name: str, mean: Tensor) -> Tensor:
        """float32, on the CPU."""
        with self._opened() as file:
            if f"{name}.ratio" in file.offset_keys():
                sigma = relative_sigma(mean.cpu(), file.get_tensor(f"{name}.ratio").item())
            else:
                sigma = torch.nn.functional.softplus(file.get_tensor(f"{name}.rho"))
        if not sigma.sum().isfinite():
            raise self._damaged(f"the scales of {name} are not finite")
        return sigma
