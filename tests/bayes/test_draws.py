import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file
from scipy import stats
from torch.nn.functional import softplus

from bodeb.bayes.draws import DrawRows, Draws
from bodeb.bayes.scales import StoredScales

BOTH = pytest.mark.parametrize("architecture", ["gpt2", "llama"])


def opened(folder):
    stock = tiny.plain(folder).requires_grad_(False)
    return stock, Draws(stock, StoredScales(folder / "posterior.safetensors"))


@BOTH
def test_over_noise_seeds_weights_have_the_posterior_s_mean_and_variance(trained, architecture):
    folder = trained(architecture)
    stock, draws = opened(folder)
    sigmas = {
        key.removesuffix(".rho"): softplus(rho)
        for key, rho in load_file(folder / "posterior.safetensors").items()
    }
    standardised = []
    for seed in range(200):
        draws.set_noise(seed)
        drawn = draws.dense_parameters(draws.signs([7])[0])
        standardised.append(
            torch.cat([((drawn[n] - stock.get_parameter(n)) / s).flatten() for n, s in sigmas.items()])
        )
    z = torch.stack(standardised).double()  # (seeds, weights): each column should be standard normal
    assert z.mean(0).abs().max() < 5.5 / 200**0.5
    low, high = stats.chi2(200).ppf([1e-8, 1 - 1e-8]) / 200
    assert low < z.square().mean(0).min() < z.square().mean(0).max() < high
    assert z.var() == pytest.approx(1, abs=0.005)
    assert stats.kstest(z[:, ::50].flatten(), "norm").pvalue > 0.001


def test_rows_that_share_noise_are_uncorrelated(trained):
    stock, draws = opened(trained("gpt2"))
    draws.set_noise(0)
    noise = [
        draws.dense_parameters(row)["lm_head.weight"] - stock.lm_head.weight
        for row in draws.signs(list(range(30)))
    ]
    correlations = torch.corrcoef(torch.stack(noise).flatten(1)) - torch.eye(30)
    assert correlations.abs().max() < 0.1


@BOTH
def test_a_row_s_draw_equals_the_same_draw_in_ordinary_weights(trained, architecture):
    stock, draws = opened(trained(architecture))
    means = {name: p.clone() for name, p in stock.named_parameters()}
    draws.set_noise(3)
    signs, ids = draws.signs([1, 2, 3]), torch.arange(5, 29).view(3, 8)
    draws.use_rows(DrawRows(signs, torch.arange(3).repeat_interleave(8)))
    batched = stock(ids).logits
    for row in range(3):
        ordinary = tiny.plain(trained(architecture))
        ordinary.lm_head.weight = torch.nn.Parameter(ordinary.lm_head.weight.clone())
        ordinary.load_state_dict(draws.dense_parameters(signs[row]), strict=False)
        expected = ordinary(ids[row, None]).logits
        torch.testing.assert_close(batched[row, None], expected, atol=1e-4, rtol=1e-4)
        draws.use_one(signs[row])
        torch.testing.assert_close(stock(ids[row, None]).logits, expected)
    draws.use_rows(None)
    torch.testing.assert_close(stock(ids).logits, tiny.plain(trained(architecture))(ids).logits)
    torch.testing.assert_close(dict(stock.named_parameters()), means, rtol=0, atol=0)


def test_noise_below_bfloat16_s_resolution_survives(tmp_path):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(256, 256, bias=False)).bfloat16().requires_grad_(False)
    save_file({"0.weight.ratio": torch.tensor(0.001)}, tmp_path / "scales")
    draws = Draws(net, StoredScales(tmp_path / "scales"))
    draws.set_noise(0)
    signs, x = draws.signs([0])[0], torch.randn(512, 256).bfloat16()
    unchanged = draws.dense_parameters(signs)["0.weight"] == net[0].weight
    assert unchanged.float().mean() > 0.95, "added to the weights, this noise would be lost"
    noise = draws._layers[0].weight_noise.double() * torch.outer(signs[256:], signs[:256])
    draws.use_one(signs)
    got, meant = net(x) - x.double() @ net[0].weight.double().T, x.double() @ noise.T
    assert (got * meant).sum() / meant.square().sum() == pytest.approx(1, abs=0.05)


def test_signs_are_the_bits_of_splitmix64(trained):
    """Stored seeds must keep their draws. Seed 0's first outputs are the generator's published test values."""
    _, draws = opened(trained("gpt2"))
    words = (0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4)
    assert draws.signs([0])[0, :128].tolist() == [
        2 * (word >> i & 1) - 1 for word in words for i in range(64)
    ]
