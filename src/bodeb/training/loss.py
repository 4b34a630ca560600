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


def laid_out(sequences: list[Sequence]) -> tuple[Tensor, list[int], Tensor, Tensor]:
    """Inputs, their lengths, targets and which are scored. A last token predicts nothing, so it is no input."""
    inputs = torch.from_numpy(np.concatenate([sequence.ids[:-1] for sequence in sequences]))
    targets = torch.from_numpy(np.concatenate([sequence.ids[1:] for sequence in sequences]))
    scored = torch.from_numpy(np.concatenate([sequence.scored[1:] for sequence in sequences]))
    return inputs, [len(sequence.ids) - 1 for sequence in sequences], targets, scored


def nll_and_logits(
    network: nn.Module, sequences: list[Sequence], beside: list[Sequence], device: torch.device
) -> tuple[Tensor, Tensor]:
    """One pass: the summed NLL of `sequences`, and the logits before the scored tokens of those `beside` them.

    `network` is a `Network`, perhaps wrapped for several processes.
    """
    inputs, lengths, targets, scored = laid_out([*sequences, *beside])
    own = sum(int(sequence.scored[1:].sum()) for sequence in sequences)
    scored[0] |= not own  # an idle pass still runs, since other processes wait on it
    wanted = scored.nonzero()[:, 0]
    logits = network(inputs.to(device), lengths, wanted.to(device)).float()
    logits, others = logits.tensor_split([own or 1]) if beside else (logits, logits.new_empty(0))
    targets = targets[wanted[: len(logits)]].to(device)
    if device.type == "cpu":
        nll = _NllInPlace.apply(logits, targets)
    else:
        nll = nn.functional.cross_entropy(logits, targets, reduction="sum")
    return nll if own else nll * 0, others
