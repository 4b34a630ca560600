"""Copy a converted chat model, with scales from a diagonal Laplace approximation whose prior is BODEB's scales.

1 / sigma^2 = 1 / prior^2 + N * F. F is the Fisher information, from the model's own samples for bundled requests.
A pretrained model's N is unknown, so it is set to halve the median weight's scale. Comparisons are at an equal shift
in predictions, which leaves only the scales' shape.
"""

import argparse
import shutil
from pathlib import Path

import harness  # noqa: F401  (before torch)
import torch
from safetensors.torch import save_file

from bodeb.bayes.scales import rho_of
from bodeb.models import pretrained
from bodeb.models.folder import SCALES, read_card
from bodeb.models.rendering import Renderer
from bodeb.models.stored_scales import open_scales
from bodeb.training.rehearsal import remember

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("model", type=Path)
    flags.add_argument("out", type=Path)
    options = flags.parse_args()
    card, stock = read_card(options.model), pretrained.load_network(str(options.model), torch.bfloat16)
    renderer, prior = (
        Renderer.of(pretrained.load_tokenizer(str(options.model)), card),
        open_scales(options.model, card, stock),
    )
    weights = {name: stock.get_parameter(name) for name in prior.parameter_names()}
    fisher = {name: torch.zeros(weight.shape) for name, weight in weights.items()}
    torch.manual_seed(0)
    for memory in remember(stock, renderer, card.context_limit, updates=24):
        ids = torch.from_numpy(memory.sequence.ids[None, :-1])
        logits = stock(ids, logits_to_keep=len(memory.p), use_cache=False).logits[0].float()
        sampled = torch.multinomial(logits.detach().softmax(1), 1)[:, 0]
        loss = torch.nn.functional.cross_entropy(logits, sampled, reduction="sum")
        for total, gradient in zip(
            fisher.values(), torch.autograd.grad(loss, list(weights.values())), strict=True
        ):
            total.addcmul_(gradient, gradient)
    sigmas = {name: prior.sigma(name, weight) for name, weight in weights.items()}
    tokens = 3 / torch.cat([(fisher[name] * sigmas[name] ** 2).flatten()[::97] for name in weights]).median()
    shutil.copytree(options.model, options.out)
    scales = {f"{name}.rho": rho_of((sigmas[name] ** -2 + tokens * fisher[name]).rsqrt()) for name in weights}
    save_file(scales, options.out / SCALES)
