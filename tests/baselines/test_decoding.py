"""Cached, batched steps against teacher forcing and against each line alone."""

import pytest
import torch

from bodeb.baselines import hredgan
from bodeb.baselines.cvae import Cvae
from bodeb.baselines.latent import Latent
from bodeb.baselines.noise import Noise
from bodeb.baselines.vocabulary import UNKNOWN
from bodeb.engines.local.runner import BlockRunner
from bodeb.engines.local.stepped import BaselineRunner
from bodeb.models.line import Line
from bodeb.models.methods import METHODS

BASELINES = [name for name, method in METHODS.items() if method.baseline]
DIALOGUES = [
    [[5, 6, 7], [8], [9, 10, 11, 12], [13, 14, 15, 16, 17, 18]],
    [[], [20, 21]],
    [[22, 23, 24, 25, 26, 27, 28], [29, 30, 31]],
    [[32], [33, 34], [35, 36, 37, 38]],
]


@torch.inference_mode()
def forced(network, dialogues, slots, seeds=(1, 2, 3, 4), noise=1.0):
    """Each reply's logits, as lines come and go. A line waits a step longer than the one before it."""
    waiting = [
        (Line([token for turn in turns[:-1] for token in (*turn, 0)], seed, noise, 8), turns[-1])
        for turns, seed in zip(dialogues, seeds, strict=False)
    ]
    replies, logits = dict(waiting), {line: [] for line, _ in waiting}
    latent = isinstance(network, Cvae)
    runner = BlockRunner(network.network, None, 10**6, 64, network) if latent else BaselineRunner(network)
    running = []
    while waiting or running:
        if waiting and len(running) < slots:
            running.append(waiting.pop(0)[0])
            assert runner.admit(running[-1:])
        for line, row in runner.advance(running).items():
            logits[line].append(row)
            if len(line.tokens) == len(replies[line]):
                running.remove(line)
                runner.release(line)
            else:
                line.tokens.append(replies[line][len(line.tokens)])
    return [torch.stack(rows) for rows in logits.values()]


@pytest.mark.parametrize("method", BASELINES)
def test_a_line_depends_on_its_seed_and_on_nothing_else(build, method):
    network = build(method)
    together = forced(network, DIALOGUES, 3)
    torch.manual_seed(99)
    torch.testing.assert_close(together, forced(network, DIALOGUES, 1), atol=1e-4, rtol=1e-4)
    assert torch.equal(*(forced(network, DIALOGUES, 1, [seed], noise=0)[0] for seed in (1, 2)))
    one, other = (forced(network, DIALOGUES, 1, [seed])[0] for seed in (1, 2))
    assert torch.equal(one, other) == (method in ("transformer", "hred", "aboots-u", "aboots-w"))
    assert network.is_random != torch.equal(one, other)


@pytest.mark.parametrize(
    ("method", "architecture"),
    [(name, "gpt2") for name in BASELINES] + [("cvae", "llama"), ("cvae", "mistral")],
)
def test_steps_give_the_likelihood_that_training_sees(build, batch, monkeypatch, method, architecture):
    monkeypatch.setattr(Noise, "_filled", lambda self, shape, fill: torch.zeros(shape))
    monkeypatch.setattr(Latent, "drawn", lambda prior, posterior, noise: Latent(prior, prior, prior.mean))
    monkeypatch.setattr("bodeb.baselines.scratch.UNKNOWN", slice(0))
    network, whole = build(method, architecture), batch(*DIALOGUES)
    logits = torch.cat(forced(network, DIALOGUES, 3, noise=0))
    stepped = torch.nn.functional.cross_entropy(logits, whole.replies.ids, reduction="none")
    torch.testing.assert_close(stepped, network.read_once(whole).nll, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", ["hred", "svt"])
def test_lines_that_missed_a_step_are_fed_again(build, method):
    """As after a neighbour's failure."""
    network = build(method)
    expected = forced(network, DIALOGUES[:2], 2)
    lines = [Line([t for turn in DIALOGUES[at][:-1] for t in (*turn, 0)], at + 1, 1.0, 8) for at in (0, 1)]
    lines[0].tokens += DIALOGUES[0][-1][:3]
    lines[1].tokens += DIALOGUES[1][-1][:1]
    found = BaselineRunner(network).advance(lines)
    torch.testing.assert_close([found[line] for line in lines], [expected[0][3], expected[1][1]])


def test_the_unknown_token_is_never_written(build):
    network = build("hred")
    network.head[-1].bias.data[UNKNOWN] = 100
    assert forced(network, DIALOGUES, 1)[0].softmax(1)[:, UNKNOWN].max() == 0


@pytest.mark.parametrize("method", ["hredgan-u", "hredgan-w"])
def test_hredgan_holds_its_noise_for_a_reply_only_in_u(build, batch, monkeypatch, method):
    network, seen = build(method), []
    advance = network.advance
    monkeypatch.setattr(network, "advance", lambda state, x: seen.append(x[0, 16:]) or advance(state, x))
    forced(network, DIALOGUES[:1], 1)
    network.read_once(batch(DIALOGUES[0]))
    decoding, training = torch.stack(seen).chunk(2)
    for noise in (decoding, training):
        assert len(noise.unique(dim=0)) == (1 if method == "hredgan-u" else 7)
    first = torch.randn(16, generator=torch.Generator().manual_seed(1))
    torch.testing.assert_close(decoding[0], first * hredgan.DECODING_VARIANCE**0.5)


def test_svt_keeps_its_earlier_latents(build):
    """Another last token leaves every earlier step's logits as they were."""
    network = build("svt")
    one, other = (forced(network, [[[5], [6, 7, last]]], 1)[0] for last in (8, 9))
    assert torch.equal(one[:3], other[:3])
    assert not torch.equal(one[3], other[3])
