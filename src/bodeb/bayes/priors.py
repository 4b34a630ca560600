"""Priors centred on the pretrained value, and KL(posterior || prior) for each element.

`offset` is the posterior mean less the pretrained value, and `eps` the standard normal of the current draw.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bodeb.bayes.settings import BayesSettings


@dataclass(frozen=True)
class Gaussian:
    sigma: float

    def kl(self, offset: Tensor, sigma: Tensor, eps: Tensor) -> Tensor:
        """log(s/sigma) + (sigma^2 + offset^2) / (2 s^2) - 1/2, for a prior of width s."""
        return (sigma.square() + offset.square()) / (2 * self.sigma**2) - (sigma / self.sigma).log() - 0.5

    def kl_gradients(self, offset: Tensor, sigma: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        """With respect to the mean and to sigma."""
        precision = self.sigma**-2
        return offset * precision, (sigma * precision).sub_(sigma.reciprocal())


@dataclass(frozen=True)
class Mixture:
    """Equation 11. Its KL has no closed form: the entropy is exact, and log p is taken at the draw."""

    eta: float
    wide: float
    narrow: float

    def _log_components(self, deviation: Tensor) -> Tensor:
        """(2, ...): each component's weighted log density, less the log(2 pi) / 2 that the entropy cancels."""
        parts = ((self.eta, self.wide), (1 - self.eta, self.narrow))
        return torch.stack([math.log(share / s) - deviation.square() / (2 * s**2) for share, s in parts])

    def kl(self, offset: Tensor, sigma: Tensor, eps: Tensor) -> Tensor:
        return -sigma.log() - 0.5 - self._log_components(offset + sigma * eps).logsumexp(0)

    def kl_gradients(self, offset: Tensor, sigma: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        deviation = offset + sigma * eps
        wide, narrow = self._log_components(deviation).softmax(0)
        pull = deviation * (wide / self.wide**2 + narrow / self.narrow**2)
        return pull, pull * eps - sigma.reciprocal()


Prior = Gaussian | Mixture


def _softplus(rho: float) -> float:
    return rho + math.log1p(math.exp(-rho))


def make_prior(family: str, position: float, settings: BayesSettings) -> Prior:
    if family == "unit":  # MOPED
        return Gaussian(1.0)
    if family == "gaussian":  # equations 8 to 10
        return Gaussian(_softplus(1 / position))
    eta, wide, narrow = settings.eta, _softplus(1), _softplus(1 / position**2)  # equations 14 and 15
    if settings.mixture == "exact" and 0 < eta < 1:
        return Mixture(eta, wide, narrow)
    return Gaussian(math.sqrt(eta * wide**2 + (1 - eta) * narrow**2))  # equations 12 and 13
