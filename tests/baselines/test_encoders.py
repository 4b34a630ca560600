"""What each method can see of its context, and the RL Transformer's links."""

import pytest
import torch

from bodeb.baselines.batch import Batch, History
from bodeb.baselines.noise import LineNoise, Noise
from bodeb.baselines.ragged import Ragged
from bodeb.baselines.rl_transformer import InputLink, Link
from bodeb.baselines.transformer_blocks import Flow
from bodeb.models.methods import METHODS

CPU = torch.device("cpu")


def nll(network, one, seed=0):
    torch.manual_seed(seed)
    return network.read_once(one).nll


@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if method.baseline])
def test_earlier_turns_count_for_all_but_daim(build, batch, method):
    network = build(method)
    one, earlier, last = (nll(network, batch([[a, 6], [b, 8], [9]])) for a, b in ((5, 7), (20, 7), (5, 20)))
    assert torch.equal(one, earlier) == (method == "daim")
    assert not torch.equal(one, last)


def test_hred_s_context_state_is_a_gru_over_the_turns_read_apart(build):
    network = build("hred")
    hierarchy = network.hierarchy

    def state(turns):
        return network.encode([History(turns, [len(turns)])], Noise(CPU))["context"][0]

    turns = [[5, 6, 0], [7, 8, 9, 0]]
    apart = torch.stack([hierarchy.utterance(network.embedding(torch.tensor(turn)))[0][-1] for turn in turns])
    torch.testing.assert_close(state(turns), hierarchy.context(hierarchy.bridge(apart))[0][-1])
    assert not torch.allclose(state(turns), state([[5, 6, 0, 7], [8, 9, 0]]))


@pytest.mark.parametrize("method", ["hred", "aboots-u", "transformer"])
def test_a_dialogue_s_replies_score_together_as_they_do_apart(build, batch, method):
    network, turns = build(method), [[5, 6], [7], [8, 9, 10], [11, 12]]
    together = Batch([History([[*turn, 0] for turn in turns], [1, 3])], CPU)
    apart = [nll(network, batch(turns[:2])), nll(network, batch(turns))]
    torch.testing.assert_close(nll(network, together), torch.cat(apart))


def test_rl_passes_differ_unless_seeded_or_cut_off_from_their_random_features(build, batch):
    network, one = build("rl-transformer"), batch([[5, 6], [7, 8]])
    assert not torch.allclose(nll(network, one), network.read_once(one).nll)
    assert torch.equal(nll(network, one), nll(network, one))
    links = [module for module in network.modules() if isinstance(module, Link)]
    assert len(links) == 2 * (4 + 1) + 2 * (4 + 4)
    for link in links:
        # R is no parameter, so no optimiser can have it.
        assert all(name.startswith("trained.") for name in link.state_dict())
        link.trained.weight.data[:, : link.features] = 0
    assert torch.equal(nll(network, one, 1), nll(network, one, 2))


def test_a_decoding_step_s_random_features_are_distributed_as_xavier_s():
    link, x, rows = InputLink(12, 20, 4), torch.randn(12).expand(500, -1), Ragged([1] * 500, CPU)
    expected = torch.stack([torch.nn.init.xavier_normal_(torch.empty(20, 12)) @ x[0] for _ in range(500)])
    for stepping in (True, False):
        noise = LineNoise([torch.Generator().manual_seed(seed) for seed in range(500)], [1.0] * 500, CPU)
        features = link.random_features(x, Flow(rows, noise, stepping), 500)
        assert features.std().item() == pytest.approx(expected.std().item(), rel=0.04)
