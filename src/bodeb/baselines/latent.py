"""Diagonal Gaussian latents: their networks, draws, KL and importance weights."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bodeb.baselines.noise import Noise


@dataclass(frozen=True)
class DiagonalGaussian:
    """Both are (rows, units)."""

    mean: Tensor
    log_variance: Tensor

    def draw(self, noise: Noise) -> Tensor:
        return self.mean + (self.log_variance / 2).exp() * noise.normal(*self.mean.shape)

    def log_density(self, z: Tensor) -> Tensor:
        """(rows,), less the constant that cancels in every ratio."""
        return -(self.log_variance + (z - self.mean).square() * (-self.log_variance).exp()).sum(1) / 2


@dataclass(frozen=True)
class Latent:
    """A draw from the posterior. There is a row for each reply, or in SVT for each token."""

    prior: DiagonalGaussian
    posterior: DiagonalGaussian
    z: Tensor

    @staticmethod
    def drawn(prior: DiagonalGaussian, posterior: DiagonalGaussian, noise: Noise) -> "Latent":
        return Latent(prior, posterior, posterior.draw(noise))

    def shift(self) -> Tensor:
        """How far the reply moves each unit's mean, in the prior's standard deviations."""
        return (self.posterior.mean - self.prior.mean) * (-self.prior.log_variance / 2).exp()

    def kl(self) -> Tensor:
        """(rows,): KL(posterior || prior)."""
        log_ratio = self.posterior.log_variance - self.prior.log_variance
        return (log_ratio.expm1() - log_ratio + self.shift().square()).sum(1) / 2

    def log_weight(self) -> Tensor:
        """(rows,): log p(z) - log q(z)."""
        return self.prior.log_density(self.z) - self.posterior.log_density(self.z)


class GaussianNetwork(nn.Module):
    """Two hidden layers, then a linear mean and log-variance. Its inputs are concatenated."""

    def __init__(self, inputs: int, hidden: int, units: int, activation: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(inputs, hidden), activation(), nn.Linear(hidden, hidden), activation()
        )
        self.out = nn.Linear(hidden, 2 * units)
        # Prior and posterior then start out nearly equal, with a KL near zero.
        nn.init.normal_(self.out.weight, std=0.1 * hidden**-0.5)
        nn.init.zeros_(self.out.bias)

    def forward(self, *inputs: Tensor) -> DiagonalGaussian:
        return DiagonalGaussian(*self.out(self.body(torch.cat(inputs, 1))).float().chunk(2, 1))
