"""Lee, Lee and Gan, "Improving Contextual Coherence in Variational Personalized and Empathetic Dialogue Agents".

The CVAE, with the latent's variance given to the decoder as an estimate of uncertainty. It is the prior's in
training too. The release trains on the posterior's, which a latent in use makes far smaller than any seen in decoding.
"""

from typing import Any

import torch
from torch import Tensor, nn

from bodeb.baselines.base import Sizes
from bodeb.baselines.cvae import Cvae
from bodeb.baselines.latent import DiagonalGaussian
from bodeb.models.baseline_settings import BaselineSettings


class UaCvae(Cvae):
    def __init__(self, shape: Sizes, settings: BaselineSettings, stock: Any, end: int) -> None:
        super().__init__(shape, settings, stock, end)
        self.from_variance = self.projection()
        if settings.variant == "c":
            self.combination = nn.Sequential(
                nn.Conv1d(2, 3, 1, bias=False),
                nn.Flatten(),
                nn.Linear(3 * self.width, self.width, bias=False),
            )

    def offsets(self, z: Tensor, prior: DiagonalGaussian) -> Tensor:
        channels = torch.stack([self.from_latent(z), self.from_variance(prior.log_variance.exp())], 1)
        return self.combination(channels) if self.settings.variant == "c" else channels.sum(1)
