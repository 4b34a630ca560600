import math

import pytest
import tiny
import torch
from scipy import integrate, stats
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import softplus

from bodeb import BodebError
from bodeb.bayes.placement import find_sites
from bodeb.bayes.posterior import LearnedPosterior
from bodeb.bayes.priors import make_prior
from bodeb.bayes.reparameterize import draw_with_kl
from bodeb.bayes.scales import widening
from bodeb.bayes.settings import BayesSettings
from bodeb.models.methods import METHODS, settings_for

BOTH = pytest.mark.parametrize("architecture", ["gpt2", "llama"])
IDS = torch.arange(3, 20)[None]


def bayesian(stock, method="bodeb-m", **given):
    settings = settings_for(method, BayesSettings(**given))
    return LearnedPosterior(find_sites(stock, settings, 0), METHODS[method].prior, settings)


def leaves(architecture, **given):
    return {
        site.name.rpartition(".")[2]
        for site in find_sites(tiny.network(architecture), BayesSettings(**given), 0)
    }


def softplus_of(rho):
    return math.log(1 + math.exp(rho))


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [("gpt2", {"c_attn", "c_fc"})]
    + [(name, {"query_key_value", "dense_h_to_4h"}) for name in ("gpt_neox", "falcon")]
    + [
        (name, {"q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"})
        for name in ("llama", "qwen2", "qwen3", "mistral", "gemma", "gemma2", "gemma3")
    ],
)
def test_placement_takes_qkv_the_first_feed_forward_layer_and_the_head(architecture, expected):
    assert leaves(architecture) - {"lm_head", "embed_out"} == expected
    assert len(leaves(architecture)) == len(expected) + 1
    stock = tiny.network(architecture)
    everything = find_sites(stock, settings_for("moped", None), 0)
    assert len(everything) == sum(type(m).__name__.endswith(("Linear", "Conv1D")) for m in stock.modules())


def test_layers_can_be_left_out_added_or_named():
    assert leaves("gpt2", layers=("fc", "head")) == {"c_fc", "lm_head"}
    assert leaves("gpt2", layers=("attn", "proj")) == {"c_attn", "c_proj"}
    assert leaves("llama", layers=("attn",), layer_pattern=("attn=*.v_*",)) == {"v_proj"}
    with pytest.raises(BodebError, match=r"no attn layer.*--layer-pattern.*c_attn"):
        leaves("gpt2", layer_pattern=("attn=*.Wqkv",))


def test_whole_blocks_are_chosen_with_the_given_probability():
    stock, settings = tiny.network("gpt2"), BayesSettings(block_probability=0.3)
    body_sites = [len(find_sites(stock, settings, seed)) - 1 for seed in range(300)]
    assert all(count % 2 == 0 for count in body_sites)
    assert sum(body_sites) / (300 * 6) == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    ("method", "given", "weight", "bias", "head"),
    [
        ("bodeb-m", {}, [0.05, 0.05 / 2, 0.05 / 3], [0.05, 0.05 / 2, 0.05 / 3], 0.05),
        ("bodeb-g", {"alpha": 0.6, "head_position": 3}, [0.6, 0.3, 0.2], [0.6, 0.3, 0.2], 0.2),
        ("bodeb-m", {"alpha": 0.6, "schedule": "opposite"}, [0.2, 0.3, 0.6], [0.2, 0.3, 0.6], 0.6),
        ("bodeb-m", {"alpha": 0.6, "schedule": "weights-only"}, [0.6, 0.3, 0.2], [0.6] * 3, 0.6),
        ("bodeb-m", {"alpha": 0.6, "schedule": "bias-only"}, [0.6] * 3, [0.6, 0.3, 0.2], 0.6),
        ("bodeb-m", {"alpha": 0.6, "schedule": "none"}, [0.6] * 3, [0.6] * 3, 0.6),
        ("moped", {}, [0.5] * 3, [0.5] * 3, 0.5),
        ("moped", {"delta": 0.2}, [0.2] * 3, [0.2] * 3, 0.2),
    ],
)
def test_sigma_starts_as_in_equations_4_to_7(method, given, weight, bias, head):
    stock = tiny.network("gpt2")
    bayesian(stock, method, **given)
    for block, weight_ratio, bias_ratio in zip(stock.transformer.h, weight, bias, strict=True):
        for layer in (block.attn.c_attn, block.mlp.c_fc):
            torch.testing.assert_close(softplus(layer.weight_rho), weight_ratio * layer.weight.abs())
            torch.testing.assert_close(softplus(layer.bias_rho), bias_ratio * layer.bias.abs())
    torch.testing.assert_close(softplus(stock.lm_head.weight_rho), head * stock.lm_head.weight.abs())


@BOTH
@pytest.mark.parametrize(
    ("method", "given", "prior_sigma"),
    [
        ("bodeb-g", {}, lambda pos: softplus_of(1 / pos)),
        (
            "bodeb-m",
            {"eta": 0.3},
            lambda pos: (0.3 * softplus_of(1) ** 2 + 0.7 * softplus_of(1 / pos**2) ** 2) ** 0.5,
        ),
        ("moped", {}, lambda pos: 1.0),
    ],
)
def test_kl_matches_torch_distributions(architecture, method, given, prior_sigma):
    stock, pretrained = tiny.network(architecture), tiny.network(architecture)
    posterior = bayesian(stock, method, **given)
    expected = 0.0
    with torch.no_grad():
        for parameter in stock.parameters():
            parameter.add_(torch.randn_like(parameter))
        for name, rho in stock.named_parameters():
            if name.endswith("_rho"):
                position = next((int(part) + 1 for part in name.split(".") if part.isdigit()), 1)
                mean, centre = (net.get_parameter(name.removesuffix("_rho")) for net in (stock, pretrained))
                expected += kl_divergence(
                    Normal(mean, softplus(rho)), Normal(centre, prior_sigma(position))
                ).sum()
    assert posterior.kl() == pytest.approx(float(expected), rel=1e-5)


def test_the_exact_mixture_kl_matches_numerical_integration():
    prior = make_prior("mixture", 4, BayesSettings(mixture="exact", eta=0.3))
    q, wide, narrow = stats.norm(1.5, 0.4), stats.norm(0, softplus_of(1)), stats.norm(0, softplus_of(1 / 16))
    expected, _ = integrate.quad(
        lambda w: q.pdf(w) * (q.logpdf(w) - math.log(0.3 * wide.pdf(w) + 0.7 * narrow.pdf(w))), -3, 6
    )
    eps = torch.randn(400_000, generator=torch.Generator().manual_seed(0))
    assert prior.kl(torch.tensor(1.5), torch.tensor(0.4), eps).mean() == pytest.approx(expected, abs=0.004)
    assert prior.kl(torch.tensor(300.0), torch.tensor(0.4), eps[:1]).isfinite()


@pytest.mark.parametrize("mixture", ["collapsed", "exact"])
def test_the_fused_backward_matches_autograd(mixture):
    prior = make_prior("mixture", 3, BayesSettings(mixture=mixture))
    torch.manual_seed(0)
    mean, rho, eps, centre, x = torch.randn(5, 700, 300, dtype=torch.float64)
    inputs = mean.requires_grad_(), rho.requires_grad_()
    fused = (draw_with_kl(mean, rho, eps, centre, prior, 0.7).sin() * x).sum()
    obvious = ((mean + softplus(rho) * eps).sin() * x).sum() + 0.7 * prior.kl(
        mean - centre, softplus(rho), eps
    ).sum()
    torch.testing.assert_close(torch.autograd.grad(fused, inputs), torch.autograd.grad(obvious, inputs))


@BOTH
def test_the_mean_is_the_base_model_and_a_draw_is_not(architecture):
    stock, expected = tiny.network(architecture), tiny.network(architecture)(IDS).logits
    posterior = bayesian(stock)
    torch.testing.assert_close(stock(IDS).logits, expected)
    for layer in stock.modules():
        layer.training = hasattr(layer, "weight_rho")  # noise without dropout
    drawn = stock(IDS).logits
    assert not torch.allclose(drawn, expected, atol=1e-3)
    assert torch.equal(stock(IDS).logits, drawn)
    posterior.set_draw(1, 0.0)
    assert not torch.equal(stock(IDS).logits, drawn)


@BOTH
def test_head_noise_does_not_reach_the_tied_embedding(architecture):
    stock = tiny.network(architecture)
    before = stock(IDS, output_hidden_states=True)
    bayesian(stock, layers=("head",))
    stock.lm_head.train()
    after = stock(IDS, output_hidden_states=True)
    assert stock.lm_head.weight is stock.get_input_embeddings().weight
    assert torch.equal(after.hidden_states[-1], before.hidden_states[-1])
    assert not torch.allclose(after.logits, before.logits)


def test_an_all_zero_layer_has_finite_kl_and_gradients():
    stock = tiny.network("gpt2").train()
    for parameter in stock.transformer.h[0].mlp.c_fc.parameters():
        parameter.data.zero_()
    posterior = bayesian(stock)
    posterior.set_draw(0, 1.0)
    stock(IDS, labels=IDS).loss.backward()
    assert math.isfinite(posterior.kl())
    assert all(parameter.grad.isfinite().all() for parameter in stock.parameters())


def test_a_setting_that_the_method_ignores_is_refused():
    with pytest.raises(BodebError, match="finetune does not use --alpha"):
        settings_for("finetune", BayesSettings(alpha=0.1))
    with pytest.raises(BodebError, match="Did you mean bodeb-"):
        settings_for("bodeb", None)


@BOTH
def test_the_measured_noise_is_the_spread_of_a_logit_under_draws(architecture):
    stock = tiny.network(architecture).eval()
    posterior, head = bayesian(stock, layers="head"), stock.get_output_embeddings()
    with torch.no_grad():
        with posterior.noise_on_logits(head) as found:
            likeliest = stock(IDS).logits.argmax(2, keepdim=True)
        head.train()
        drawn = []
        for seed in range(300):
            posterior.set_draw(seed, 0)
            drawn.append(stock(IDS).logits.gather(2, likeliest).flatten())
    torch.testing.assert_close(found[0], torch.stack(drawn).std(0), rtol=0.2, atol=0)


@pytest.mark.parametrize(
    ("alpha", "at_first", "trained", "factor"),
    [
        (0.05, 3.0, 0.3, 2),
        (0.025, 1.5, 0.1, 3),
        (0.05, 0.3, 0.2, 1.5),
        (0.05, 3.0, 0.9, 1),
        (0.05, 0.1, 0.2, 1),
    ],
)
def test_widening_gives_back_lost_noise_and_adds_none(alpha, at_first, trained, factor):
    assert widening(alpha, at_first, trained) == factor
