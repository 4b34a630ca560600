"""The summed negative log-likelihood of the scored tokens."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bodeb.bayes.linear import in_blocks
from bodeb.training.tokens import Sequence


class _NllInPlace(torch.autograd.Function):
    """Turns the logits into their own gradient, where `cross_entropy` would allocate three more of their size."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        chosen = logits.gather(1, targets[:, None])[:, 0]
        normalisers = torch.empty_like(chosen)
        for block, normaliser in in_blocks(logits, normalisers):
            top = block.amax(1, keepdim=True)
            # Without the floor, very unlikely tokens give subnormal numbers, which slow a CPU's products.
            total = block.sub_(top).clamp_(min=-50).exp_().sum(1, keepdim=True)
            block.div_(total)
            normaliser.copy_((total.log() + top)[:, 0])
        logits[torch.arange(len(targets)), targets] -= 1
        ctx.gradient = logits.detach()
        return (normalisers - chosen).sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        gradient, ctx.gradient = ctx.gradient, None
        return gradient.mul_(upstream), None


def summed_nll(network: nn.Module, sequences: list[Sequence], device: torch.device) -> Tensor:
    """`network` is a `Network`, perhaps wrapped for several processes."""
    # A sequence's last token predicts nothing, so it is a target but not an input.
    inputs = torch.from_numpy(np.concatenate([sequence.ids[:-1] for sequence in sequences]))
    targets = torch.from_numpy(np.concatenate([sequence.ids[1:] for sequence in sequences]))
    wanted = torch.from_numpy(np.flatnonzero(np.concatenate([sequence.scored[1:] for sequence in sequences])))
    idle = not len(wanted)  # the pass still runs, since other processes wait on it
    if idle:
        wanted = torch.zeros(1, dtype=torch.long)
    logits = network(inputs.to(device), [len(sequence.ids) - 1 for sequence in sequences], wanted.to(device))
    targets = targets[wanted].to(device)
    if device.type == "cpu":
        nll = _NllInPlace.apply(logits.float(), targets)
    else:
        nll = nn.functional.cross_entropy(logits.float(), targets, reduction="sum")
    return nll * 0 if idle else nll
