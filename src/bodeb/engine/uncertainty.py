"""How unsure a model is of each token, split by cause (Depeweg et al. 2018; Malinin and Gales 2021).

With p_m the next-token distribution under draw m, and H the entropy:

    total = H(mean_m p_m)      aleatoric = mean_m H(p_m)      epistemic = total - aleatoric
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from bodeb.models.protocol import Line, Stepper


def decompose(draws: Iterable[Tensor]) -> Tensor:
    """(tokens, 3) of total, aleatoric and epistemic nats, from each draw's logits, (tokens, vocabulary)."""
    summed, entropies = None, []
    for logits in draws:
        p = logits.float().softmax(1)
        entropies.append(torch.special.entr(p).sum(1))
        summed = p if summed is None else summed.add_(p)
    assert summed is not None
    total = torch.special.entr(summed.div_(len(entropies))).sum(1)
    aleatoric = torch.stack(entropies).mean(0).minimum(total)  # more only by rounding
    return torch.stack([total, aleatoric, total - aleatoric], 1)


def read_by_steps(stepper: Stepper, lines: list[Line]) -> Tensor:
    """As `CausalModel.read`, for a method that can only step."""
    tokens = lines[0].tokens
    growing = [Line(line.prompt, line.seed, line.noise, len(tokens), line.slot) for line in lines]
    logits = [stepper.logits([], growing).clone()]
    for token in tokens[:-1]:
        for line in growing:
            line.tokens.append(token)
        logits.append(stepper.logits(growing, []).clone())
    return torch.stack(logits, 1)
