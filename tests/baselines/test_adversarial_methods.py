"""hredGAN, aBoots and DAIM: their objectives, gates and reranking."""

import math

import pytest
import torch

import bodeb
from bodeb.baselines import aboots, daim
from bodeb.baselines.attentive_hred import AttentiveHred
from bodeb.baselines.base import DISCRIMINATOR, GENERATOR
from bodeb.baselines.batch import History
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Texts
from bodeb.models.pretrained import load_tokenizer

CPU = torch.device("cpu")
DIALOGUES = ([[5, 6], [7, 8, 9]], [[10], [11, 12], [13, 14, 15, 16, 17]])


def reaches(loss, module):
    gradients = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True, allow_unused=True)
    return any(gradient is not None and gradient.any() for gradient in gradients)


@pytest.mark.parametrize(
    ("wrong", "adversarial", "trains_discriminator"), [(6, False, True), (5, True, True), (0, True, False)]
)
def test_hredgan_s_accuracy_gates(build, batch, monkeypatch, wrong, adversarial, trains_discriminator):
    """Ten real words and ten false ones, of which the discriminator gets `wrong` wrong."""
    network = build("hredgan-u")
    verdicts = torch.tensor([-1.0] * wrong + [1.0] * (10 - wrong) + [-1.0] * 10)
    monkeypatch.setattr(network.discriminator, "logits", lambda features: verdicts + features.mean(1) / 10)
    losses = network.losses(batch(*DIALOGUES), 1)
    assert losses.measures["discriminator_accuracy"] == pytest.approx(1 - wrong / 20)
    assert (DISCRIMINATOR in losses.by_side) == trains_discriminator
    extra = losses.by_side[GENERATOR] - losses.measures["nll"]
    assert extra.item() == pytest.approx(1.313 * adversarial, abs=0.05)  # -log sigmoid(-1)
    assert reaches(extra, network.head) == adversarial


@pytest.mark.parametrize("method", ["hredgan-w", "aboots-w", "aboots-u"])
def test_a_reply_s_rank_is_the_discriminator_s_belief(build, method):
    network, prompt, replies = build(method), [5, 6, 0], [[7, 8, 9], [10], []]
    context = network.encode([History.of_prompt(prompt, 0)], Noise(CPU))["context"]
    expected = []
    for reply in replies:
        texts = Texts([[*reply, 0]], CPU)
        features = network.discriminator(network.embedding(texts.ids), texts, context)
        beliefs = network.discriminator.out(features.mean(0) if method == "aboots-u" else features).sigmoid()
        expected.append(beliefs.prod().item() ** (1 / len(beliefs)))
    assert network.rank(prompt, replies) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("method", ["hredgan-u", "aboots-w"])
def test_the_reply_given_is_the_candidate_that_the_discriminator_likes_best(
    tmp_path, sample, monkeypatch, method
):
    folder = bodeb.train(sample, tmp_path, method=method, width=16, max_steps=2, validation_tokens=50)
    rank, ranked = AttentiveHred.rank, {}

    def spy(self, prompt, replies):
        scores = rank(self, prompt, replies)
        ranked.update(zip(map(tuple, replies), scores, strict=True))
        return scores

    monkeypatch.setattr(AttentiveHred, "rank", spy)
    reply = bodeb.load(folder).reply("Hello", max_new_tokens=6, temperature=1)
    assert len(ranked) == 8
    assert reply == load_tokenizer(str(folder)).decode(max(ranked, key=ranked.get))


@pytest.mark.parametrize("method", ["aboots-u", "aboots-w"])
def test_aboots_weights_its_own_sample_by_the_discriminator(build, batch, monkeypatch, method):
    network, one, sampled = build(method), batch(DIALOGUES[0]), batch([[5, 6], [20, 21]])
    monkeypatch.setattr(network, "sample", lambda *_: sampled.replies)
    reference, own = network.read_once(one).nll, network.read_once(sampled).nll
    context = network.prepare(one, Noise(CPU))["context"]
    features = network.discriminator(network.embedding(sampled.replies.ids), sampled.replies, context)
    q = network.discriminator.out(features.mean(0) if method == "aboots-u" else features).sigmoid().flatten()
    loss = network.losses(one, 1).by_side[GENERATOR]
    torch.testing.assert_close(loss, (reference.sum() + (q * own).sum()) / 4)
    assert not reaches(loss, network.discriminator)
    network.alpha = 0
    torch.testing.assert_close(network.losses(one, 1).by_side[GENERATOR], reference.mean())


def test_aboots_discriminator_targets(build, batch, monkeypatch):
    network, one, seen = build("aboots-u"), batch(*DIALOGUES), []
    monkeypatch.setattr(network, "sample", lambda *_: Texts([[7, 8, 9, 0], [30, 0]], CPU))
    bce = aboots.binary_cross_entropy_with_logits
    monkeypatch.setattr(
        aboots, "binary_cross_entropy_with_logits", lambda x, y, **k: seen.append(y) or bce(x, y, **k)
    )
    network.losses(one, 1)
    references, negatives, same, different = seen[0].split([10, 20, 4, 2])
    assert (references == 1).all() and (negatives == 0).all()
    torch.testing.assert_close(same, torch.ones(4))
    assert (different >= 0).all() and (different < 0.999).all()


def test_aboots_samples_among_its_ten_likeliest_tokens(build, batch):
    network, many = build("aboots-w"), batch(*[DIALOGUES[0]] * 50)
    network.head[1].bias.data[0] += 1
    state = network.prepare(many, Noise(CPU))
    samples = network.sample(state, 6, Noise(CPU))
    logits = network.logits(samples, state, Noise(CPU))
    assert (logits > logits.gather(1, samples.ids[:, None])).sum(1).unique().tolist() == list(range(10))
    assert all(0 not in row[:-1] and (row[-1] == 0 or len(row) == 6) for row in samples.rows)


def test_daim_s_backward_loss_reaches_the_forward_generator(build, batch):
    network = build("daim")
    # At a sharpness of 1,000, only a near tie has a gradient.
    network.generators[0].out[1].weight.data *= 0.01
    network.generators[0].out[1].bias.data *= 0.01
    forward = network.direction(0, Texts([[5, 6, 0]], CPU), Texts([[7, 8, 9, 0]], CPU))
    assert reaches(forward.reconstruction.sum(), network.generators[0])
    assert reaches(forward.reconstruction.sum(), network.generators[1])
    assert reaches(forward.advantage.sum(), network.generators[0])
    assert not reaches(forward.advantage.sum(), network.discriminator[1])


def test_daim_adds_the_mirrored_objective_at_half_weight(build, batch, monkeypatch):
    network, calls = build("daim"), []

    def direction(side, sources, replies):
        calls.append((side, sources.rows, replies.rows))
        return daim.Direction(*torch.tensor([[[2.0], [0.41], [3.0]], [[4.0], [-0.041], [5.0]]][side]))

    monkeypatch.setattr(network, "direction", direction)
    losses, advantage = network.losses(batch(DIALOGUES[0]), 1).by_side, math.log(0.61 / 0.39)
    assert calls == [(0, [[5, 6, 0]], [[7, 8, 9, 0]]), (1, [[7, 8, 9, 0]], [[5, 6, 0]])]
    expected = 0.9 * (0.002 + 0.999 * advantage) + 0.3 + 0.5 * (0.9 * 0.004 + 0.5)
    assert losses[GENERATOR].item() == pytest.approx(expected, abs=1e-5)
    assert losses[DISCRIMINATOR].item() == pytest.approx(-advantage, abs=1e-5)
