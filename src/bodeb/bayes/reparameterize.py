"""w = mu + softplus(rho) * eps, with the KL term's gradient added in the same backward pass.

Autograd would keep half a dozen temporaries the size of the weights. Here the KL's value is never needed, and
every step works on blocks that stay in cache.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bodeb.bayes.linear import in_blocks
from bodeb.bayes.priors import Prior


class _Draw(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, mean: Tensor, rho: Tensor, eps: Tensor, centre: Tensor, prior: Prior, kl_weight: float
    ) -> Tensor:
        drawn = torch.empty_like(mean)
        for out, mean_block, rho_block, eps_block in in_blocks(drawn, mean, rho, eps):
            torch.addcmul(mean_block, softplus(rho_block), eps_block, out=out)
        ctx.save_for_backward(mean, rho, eps, centre)
        ctx.prior, ctx.kl_weight = prior, kl_weight
        return drawn

    @staticmethod
    def backward(ctx: Any, to_mean: Tensor) -> tuple[Tensor | None, ...]:
        # The drawn weight feeds one product, so its gradient is ours to overwrite.
        to_mean = to_mean.contiguous()
        to_rho = torch.empty_like(to_mean)
        for d_mean, d_rho, mean, rho, eps, centre in in_blocks(to_mean, to_rho, *ctx.saved_tensors):
            torch.mul(d_mean, eps, out=d_rho)
            if ctx.kl_weight:
                kl_by_mean, kl_by_sigma = ctx.prior.kl_gradients(mean - centre, softplus(rho), eps)
                d_mean.add_(kl_by_mean, alpha=ctx.kl_weight)
                d_rho.add_(kl_by_sigma, alpha=ctx.kl_weight)
            d_rho.mul_(rho.sigmoid())  # d sigma / d rho
        return to_mean, to_rho, None, None, None, None


def draw_with_kl(
    mean: Tensor, rho: Tensor, eps: Tensor, centre: Tensor, prior: Prior, kl_weight: float
) -> Tensor:
    """The drawn parameter. Gradients arrive as if the loss also held `kl_weight` * the summed KL."""
    return _Draw.apply(mean, rho, eps, centre, prior, kl_weight)
