"""How unsure a model is of each token, split by cause (Depeweg et al. 2018; Malinin and Gales 2021).

With p_m the next-token distribution under draw m, and H the entropy:

    total = H(mean_m p_m)      aleatoric = mean_m H(p_m)      epistemic = total - aleatoric
"""

import torch
from torch import Tensor

from bodeb.models.protocol import Line, Stepper


def decompose(logits: Tensor) -> Tensor:
    """(tokens, 3) of total, aleatoric and epistemic nats, from logits (draws, tokens, vocabulary)."""
    rows = []
    for of_token in logits.unbind(1):
        # The difference is a thousandth of either entropy, and float32 would lose much of it.
        p = of_token.cpu().double().softmax(1) if logits.is_mps else of_token.double().softmax(1)
        total, aleatoric = torch.special.entr(p.mean(0)).sum(), torch.special.entr(p).sum(1).mean()
        rows.append(torch.stack([total, aleatoric, (total - aleatoric).clamp(min=0)]))
    return torch.stack(rows)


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
