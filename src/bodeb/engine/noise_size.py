"""Weight noise, sized by how far it moves a model's predictions. One alpha moves different models very differently."""

import torch

from bodeb.engine.scheduler import Runner
from bodeb.engine.stepped import read_by_steps
from bodeb.models.protocol import Line


@torch.inference_mode()
def shift(runner: Runner, texts: list[tuple[list[int], list[int]]], noise: float, noise_seed: int) -> float:
    """The mean KL from the mean's prediction to a draw's, in nats a token, over (prompt, reply) pairs."""
    divergences = []
    for seed, (prompt, reply) in enumerate(texts):
        lines = [Line(prompt, seed, scale, len(reply), reply, noise_seed) for scale in (0.0, noise)]
        at_mean, drawn = read_by_steps(runner, lines).float().log_softmax(2)
        divergences.append((at_mean.exp() * (at_mean - drawn)).nan_to_num().sum(1))
    return torch.cat(divergences).mean().item()


def noise_for(
    runner: Runner, texts: list[tuple[list[int], list[int]]], nats: float, noise_seed: int
) -> float:
    """The `--noise` whose shift is about `nats`. The shift grows nearly as its square, so a few rounds find it."""
    noise = 1.0
    for _ in range(3):
        noise *= (nats / max(shift(runner, texts, noise, noise_seed), 1e-6)) ** 0.5
    return round(noise, 2)
