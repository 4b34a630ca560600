"""What tells the CVAEs, GVT, SVT and VHRED from each other and from a plain encoder-decoder."""

import math

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from bodeb.baselines.base import GENERATOR, Readout
from bodeb.baselines.bound import bound
from bodeb.baselines.latent import DiagonalGaussian, Latent
from bodeb.baselines.vocabulary import UNKNOWN

CONTEXT = [[5, 6, 7], [8, 9]]


def normal(gaussian):
    return Normal(gaussian.mean, (gaussian.log_variance / 2).exp())


def read(network, one, seed=0):
    torch.manual_seed(seed)
    return network.read_once(one)


def test_the_kl_and_the_weights_are_torch_s():
    prior, posterior = (DiagonalGaussian(torch.randn(3, 5), torch.randn(3, 5)) for _ in range(2))
    latent, p, q = Latent(prior, posterior, torch.randn(3, 5)), normal(prior), normal(posterior)
    torch.testing.assert_close(latent.kl(), kl_divergence(q, p).sum(1))
    torch.testing.assert_close(latent.log_weight(), (p.log_prob(latent.z) - q.log_prob(latent.z)).sum(1))


def test_the_bound_tightens_to_a_known_marginal(build, batch, monkeypatch):
    """With z ~ N(0, 1) and y ~ N(z, 1), y is N(0, 2)."""
    network, many = build("vhred"), batch(*[[[5], []]] * 400)
    zeros = torch.zeros(400, 1)

    def linear_gaussian(replies, state, noise):
        latent = Latent.drawn(
            DiagonalGaussian(zeros, zeros), DiagonalGaussian(zeros - 0.3, zeros + 0.2), noise
        )
        return Readout(-Normal(latent.z[:, 0], 1.0).log_prob(torch.tensor(1.0)), latent)

    monkeypatch.setattr(network, "read", linear_gaussian)
    loose, tight = (bound(network, many, samples).nll.mean().item() for samples in (1, 200))
    assert tight == pytest.approx(math.log(4 * math.pi) / 2 + 0.25, abs=0.02)
    assert loose > tight + 0.5


@pytest.mark.parametrize("method", ["cvae", "ua-cvae", "gvt", "vhred"])
def test_the_reference_moves_the_posterior_and_never_the_prior(build, batch, method):
    network = build(method)
    one, other = (read(network, batch([*CONTEXT, reply])).latent for reply in ([10, 11], [12, 13]))
    assert torch.equal(one.prior.mean, other.prior.mean)
    assert torch.equal(one.prior.log_variance, other.prior.log_variance)
    assert not torch.allclose(one.posterior.mean, other.posterior.mean)
    assert not torch.allclose(one.prior.mean, read(network, batch([[20], [10, 11]])).latent.prior.mean)


def inputs_of(module, network, one, seeds):
    seen = []
    with module.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        return [(read(network, one, seed), seen[-1]) for seed in seeds]


def test_gvt_adds_z_to_the_first_input_alone(build, batch):
    network = build("gvt")
    (one, x), (other, y) = inputs_of(network.decoder[0], network, batch([*CONTEXT, [10, 11, 12]]), (0, 1))
    torch.testing.assert_close(x[0] - y[0], (one.latent.z - other.latent.z)[0])
    assert torch.equal(x[1:], y[1:])


def test_the_cvae_adds_z_to_every_input(build, batch):
    network = build("cvae")
    first_block = network.network.blocks[0]
    (one, x), (other, y) = inputs_of(first_block, network, batch([*CONTEXT, [10, 11]]), (0, 1))
    torch.testing.assert_close((x - y)[0], network.from_latent(one.latent.z - other.latent.z).expand(9, -1))
    assert not torch.allclose(one.nll, other.nll)


def test_a_future_token_moves_svt_s_posterior_and_not_its_prior(build, batch):
    network = build("svt")
    one, other = (read(network, batch([*CONTEXT, [10, 11, last]])).latent for last in (12, 13))
    assert torch.equal(one.prior.mean[:3], other.prior.mean[:3])
    assert not torch.allclose(one.prior.mean[3], other.prior.mean[3])
    assert (one.posterior.mean != other.posterior.mean).any(1).all()


def test_svt_s_auxiliary_head_predicts_every_remaining_token(build, batch):
    replies, logits = batch([[5], [10, 11]], [[5], [12]]).replies, torch.randn(5, 40)
    remaining = [[10, 11, 0], [11, 0], [0], [12, 0], [0]]
    expected = [-row.log_softmax(0)[tokens].mean() for row, tokens in zip(logits, remaining, strict=True)]
    torch.testing.assert_close(build("svt").bag_of_words_nll(logits, replies), torch.stack(expected))


def test_the_bag_of_words_ignores_order(build, batch):
    logits = torch.randn(2, 40)
    expected = -logits.log_softmax(1)[0, [10, 11, 12, 0]].sum() - logits.log_softmax(1)[1, [13, 0]].sum()
    for reply in ([10, 11, 12], [12, 10, 11]):
        replies = batch([[5], reply], [[5], [13]]).replies
        torch.testing.assert_close(build("gvt").bag_of_words_nll(logits, replies).sum(), expected)


@pytest.mark.parametrize(("method", "own"), [("cvae", {}), ("ua-cvae", {}), ("ua-cvae", {"variant": "c"})])
def test_at_a_fixed_z_the_priors_variance_reaches_only_the_ua_cvae(build, batch, monkeypatch, method, own):
    network, found = build(method, **own), []
    for log_variance in (0.0, 1.0):
        prior = DiagonalGaussian(torch.zeros(1, 16), torch.full((1, 16), log_variance))
        monkeypatch.setattr(Latent, "drawn", lambda _, q, __, p=prior: Latent(p, q, torch.ones(1, 16)))
        found.append(network.read_once(batch([*CONTEXT, [10, 11]])).nll)
    assert torch.equal(*found) == (method == "cvae")
    assert any(isinstance(module, torch.nn.Conv1d) for module in network.modules()) == bool(own)


@pytest.mark.parametrize(
    ("method", "weight", "divisor"),
    [
        ("cvae", 0.08 * 0.5, 6),
        ("gvt", 0.05 * (1 + math.tanh(6 * 3000 / 12000 - 3)), 2),
        ("svt", 0.6 * (1 + math.tanh(6 * 3000 / 12000 - 3)), 6),
        ("vhred", 0.3 * 0.5, 6),
    ],
)
def test_the_loss_halfway_through_annealing(build, batch, method, weight, divisor):
    """Two replies, of six tokens in all."""
    network, one = build(method), batch([*CONTEXT, [10, 11, 12]], [[5], [13]])
    network.get_submodule("decoder.0.prior" if method == "svt" else "prior").out.bias.data += 0.5
    reading = read(network, one)
    kl = kl_divergence(normal(reading.latent.posterior), normal(reading.latent.prior)).sum()
    torch.manual_seed(0)
    losses = network.losses(one, 0.5)
    bag = 0 if method == "vhred" else losses.measures["bag_of_words"]
    torch.testing.assert_close(losses.by_side[GENERATOR], reading.nll.mean() + bag + weight * kl / divisor)
    assert build("gvt").annealing(1) == 1


@pytest.mark.parametrize("method", ["gvt", "svt", "vhred"])
def test_pretraining_leaves_the_latent_networks_alone(build, batch, method):
    network = build(method)
    network.pretraining = True
    network.losses(batch([*CONTEXT, [10, 11]]), 0).by_side[GENERATOR].backward()
    latent_parts = ("prior", "posterior", "unmasked", "reply_encoder", "bag_of_words")
    for name, parameter in network.named_parameters():
        assert (parameter.grad is None) == any(part in name for part in latent_parts), name


def test_vhred_hides_a_quarter_of_the_decoder_s_inputs_in_training(build, batch):
    network, many = build("vhred"), batch(*[[[5], [10] * 20]] * 100)
    for training, share in ((True, 0.25), (False, 0)):
        ((_, previous),) = inputs_of(network.embedding, network.train(training), many, [0])
        assert (previous == UNKNOWN).sum().item() / 2000 == pytest.approx(share, abs=0.03)
