"""Held-out likelihood, as the bound of Burda, Grosse and Salakhutdinov, "Importance Weighted Autoencoders":

    log p(reply | context) >= E log (1/K) sum_k p(reply | z_k, context) p(z_k) / q(z_k)

A method that has noise but no posterior takes one draw, with q = p. With neither, the value is exact.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bodeb.baselines.base import Baseline
from bodeb.baselines.batch import Batch
from bodeb.baselines.noise import Noise


@dataclass(frozen=True)
class Bound:
    nll: Tensor
    """(replies,)"""
    kl: Tensor | None = None
    """(replies,)"""
    shifts: Tensor | None = None
    """(latents, units), of `Latent.shift`."""


@torch.no_grad()
def bound(network: Baseline, batch: Batch, samples: int) -> Bound:
    replies, noise = batch.replies, Noise(network.device)
    state, weights = network.prepare(batch, noise), []

    def by_reply(values: Tensor) -> Tensor:
        return values if len(values) == len(replies) else replies.sums(values)

    for _ in range(samples):
        reading = network.read(replies, state, noise)
        if (latent := reading.latent) is None:
            return Bound(replies.sums(reading.nll))
        weights.append(by_reply(latent.log_weight()) - replies.sums(reading.nll))
    assert latent is not None
    return Bound(math.log(samples) - torch.stack(weights).logsumexp(0), by_reply(latent.kl()), latent.shift())
