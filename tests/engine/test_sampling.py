import pytest
import torch
from scipy import stats
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from bodeb.engines.local.sampler import filtered, sample, table_offsets
from bodeb.engines.protocol import Sampling


@pytest.mark.parametrize("spread", [0.5, 4.0])
@pytest.mark.parametrize(
    ("settings", "warpers"),
    [
        ({"top_k": 7}, [TopKLogitsWarper(7)]),
        ({"top_k": 9999}, []),
        ({"top_p": 0.8}, [TopPLogitsWarper(0.8)]),
        ({"min_p": 0.1}, [MinPLogitsWarper(0.1)]),
        (
            {"top_k": 40, "top_p": 0.9, "min_p": 0.02},
            [TopKLogitsWarper(40), TopPLogitsWarper(0.9), MinPLogitsWarper(0.02)],
        ),
    ],
)
def test_filters_keep_what_transformers_keeps(settings, warpers, spread):
    expected = scores = spread * torch.randn(
        20, 3000, generator=torch.Generator().manual_seed(0), dtype=torch.float64
    )
    for warper in warpers:
        expected = warper(None, expected)
    assert torch.equal(filtered(scores, Sampling(**settings)), expected)


def test_sampling_follows_the_tempered_softmax_over_the_whole_vocabulary():
    size, count = 120, 60_000  # more tokens than the 50 that transformers would keep by default
    logits = torch.linspace(0, 3, size)
    tokens = sample(logits.repeat(count, 1), Sampling(temperature=0.7), table_offsets(0, count))
    expected = (logits.double() / 0.7).softmax(0) * count
    assert stats.chisquare(tokens.bincount(minlength=size), expected).pvalue > 0.001
