"""Each Bayesian method's gradient, on every device that there is, against plain autograd on the CPU."""

import math

import pytest
import tiny
import torch
from torch.distributions import Normal, kl_divergence
from torch.func import functional_call
from torch.nn.functional import cross_entropy, softplus

from bodeb.bayes.placement import find_sites
from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import open_corpus
from bodeb.models.methods import settings_for
from bodeb.models.rendering import Renderer
from bodeb.support.seeds import derive_seed
from bodeb.training.hardware import Hardware
from bodeb.training.language_objective import LanguageObjective
from bodeb.training.objective import Stage
from bodeb.training.settings import TrainingSettings
from bodeb.training.start import set_dropout
from bodeb.training.tokens import tokenise
from bodeb.training.trainer import Trainer

ON_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
KL_WEIGHT = 0.01


def width(rho):
    return math.log1p(math.exp(rho))


def kl(method, bayes, position, mean, sigma, drawn, centre):
    """Equations 8 to 15, and MOPED's unit prior with its average over each tensor."""
    posterior, wide, narrow = Normal(mean, sigma), width(1), width(position**-2)
    if method == "moped":
        return kl_divergence(posterior, Normal(centre, 1.0)).mean()
    if method == "bodeb-g":
        return kl_divergence(posterior, Normal(centre, width(1 / position))).sum()
    if bayes.mixture == "collapsed":
        return kl_divergence(posterior, Normal(centre, math.sqrt((wide**2 + narrow**2) / 2))).sum()
    density = (Normal(centre, wide).log_prob(drawn).exp() + Normal(centre, narrow).log_prob(drawn).exp()) / 2
    return (-posterior.entropy() - density.log()).sum()


def plain_gradients(architecture, method, bayes, trained, sequences, device):
    """A stock network, a dialogue at a time, with w = mean + softplus(rho) * eps written out."""
    stock = tiny.network(architecture)
    own = {name: p.detach().cpu().requires_grad_() for name, p in trained.items()}
    weights = {name: value for name, value in own.items() if not name.endswith("_rho")}
    names = {p: name for name, p in stock.named_parameters()}
    weights["lm_head.weight"], penalty = own[names[stock.lm_head.weight]], 0.0
    for site in find_sites(stock, bayes, 0) if bayes else []:
        for kind, centre in site.means.items():
            name = f"{site.name}.{kind}"
            source = torch.Generator(device).manual_seed(derive_seed(derive_seed("draw", 0, 0), name))
            eps = torch.randn(centre.shape, generator=source, device=device).cpu()
            mean, sigma = weights[name], softplus(own[f"{name}_rho"])
            weights[name] = mean + sigma * eps
            penalty += kl(method, bayes, site.position, mean, sigma, weights[name], centre.detach())
    nll = 0.0
    for sequence in sequences:
        ids, scored = torch.from_numpy(sequence.ids), torch.from_numpy(sequence.scored[1:])
        logits = functional_call(stock, weights, ids[None, :-1], tie_weights=False).logits[0]
        nll += cross_entropy(logits[scored], ids[1:][scored], reduction="sum")
    loss = nll / sum(sequence.scored.sum() for sequence in sequences) + KL_WEIGHT * penalty
    return dict(zip(own, torch.autograd.grad(loss, list(own.values())), strict=True))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_A_GPU)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2"])
@pytest.mark.parametrize("case", ["finetune", "bodeb-m", "bodeb-m exact", "bodeb-g", "moped"])
def test_the_gradient_is_that_of_the_written_out_loss(sample, case, architecture, dtype, tolerance, device):
    method, _, mixture = case.partition(" ")
    bayes = settings_for(method, BayesSettings(mixture=mixture) if mixture else None)
    settings = TrainingSettings(method=method, device=device, dtype=dtype, micro_batch_tokens=60)
    stock, hardware = tiny.network(architecture), Hardware(settings)
    set_dropout(stock, 0.0)
    trainer = Trainer(LanguageObjective(stock, settings, bayes, hardware, KL_WEIGHT), settings, hardware)
    for parameter in trainer.trained.values():  # away from the prior's centre, so that the KL pulls
        parameter.data += 0.02 * torch.randn_like(parameter)
    store = tokenise(open_corpus(sample), "validation", Renderer(tiny.tokenizer()), 48, None)
    sequences = [store[0], store[1]]

    trainer.accumulate(sequences, Stage(0, 0.0))
    expected = plain_gradients(architecture, method, bayes, trainer.trained, sequences, device)
    # The scales' gradients are far smaller than the means', and would be lost among them.
    for of_scales in {name.endswith("_rho") for name in expected}:
        names = [name for name in expected if name.endswith("_rho") == of_scales]
        found = torch.cat([trainer.trained[name].grad.flatten().cpu() for name in names])
        wanted = torch.cat([expected[name].flatten() for name in names])
        assert (found - wanted).norm() < tolerance * wanted.norm()
