import numpy as np
import pytest
import tiny
import torch

from bodeb.models.attention import AttentionLayer, Sequences
from bodeb.models.network import Network
from bodeb.training.loss import nll_and_logits
from bodeb.training.tokens import Sequence


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_packed_loss_and_gradients_match_the_stock_model_one_sequence_at_a_time(architecture):
    chance = np.random.default_rng(0)
    # Id 0 is end-of-text, which is also what padding would be.
    sequences = [Sequence(chance.integers(5, size=n), np.arange(n) > n // 3) for n in (3, 30, 12)]
    ours, stock = Network(tiny.network(architecture)), tiny.network(architecture)
    assert ours.packs == (architecture not in tiny.UNPACKED)
    loss, _ = nll_and_logits(ours, sequences, [], torch.device("cpu"))
    expected = 0
    for sequence in sequences:
        ids = torch.tensor(sequence.ids)
        each = torch.nn.functional.cross_entropy(stock(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        expected = expected + each[sequence.scored[1:]].sum()
    torch.testing.assert_close(loss, expected)
    gradients = (
        torch.autograd.grad(total / 3, net.parameters()) for total, net in ((loss, ours), (expected, stock))
    )
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(("window", "softcap"), [(None, None), (4, None), (4, 0.5)])
def test_the_padded_attention_of_gpus_matches_the_loop(window, softcap):
    q, k, v = torch.randn(4, 20, 8), torch.randn(2, 20, 8), torch.randn(2, 20, 8)
    layer, sequences = (
        AttentionLayer(0, None, 0.0, window, softcap),
        Sequences([1, 12, 7], torch.device("cpu")),
    )
    torch.testing.assert_close(sequences.padded(layer, q, k, v), sequences(layer, q, k, v))
