"""How unsure a model is of each token, split by cause (Depeweg et al. 2018; Malinin and Gales 2021).

With p_m the next-token distribution under draw m, and H the entropy:

    total = H(mean_m p_m)      aleatoric = mean_m H(p_m)      epistemic = total - aleatoric
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from bodeb.engines.local.scheduler import Runner
from bodeb.models.line import Line
from bodeb.support.seeds import derive_seed

_DRAWS = 8
# A long reply or context takes more passes, and not more memory.
_LOGITS_AT_ONCE, _TOKENS_AT_ONCE = 1024, 8192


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


@torch.inference_mode()
def uncertainty(runner: Runner, prompt: list[int], tokens: list[int], noise_seed: int) -> Tensor:
    """(len(tokens), 3), as `decompose` gives. Every text is read by the same draws, so that texts compare."""
    seeds = [derive_seed("uncertainty", n) for n in range(_DRAWS if runner.is_random else 1)]
    lines = [Line(prompt, seed, 1.0, len(tokens), tokens, noise_seed) for seed in seeds]
    at_once = max(1, min(_LOGITS_AT_ONCE // len(tokens), _TOKENS_AT_ONCE // lines[0].length))
    return decompose(
        draw for at in range(0, len(lines), at_once) for draw in runner.read(lines[at : at + at_once])
    )
