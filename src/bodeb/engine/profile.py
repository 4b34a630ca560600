"""What the default decoder knows of a model. It is learnt from the model's own predictions, in any language."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

_RIDGE = 0.5
_LEAST_AGREEMENT = 0.75


@dataclass(frozen=True)
class Profile:
    texts: list[str]
    """What each token adds to a text, with any space before it."""
    specific: list[bool]
    """Tokens that can begin a content word: the model would seldom say them in a conversation taken at random."""
    opening: list[float]
    """Each token's usual log-probability as a reply's first."""
    probe: Tensor
    """(vocabulary + 1,): weights on the first token's logits, and a bias."""

    @cached_property
    def knows_answers(self) -> bool:
        return bool(self.probe[:-1].any())

    def is_open(self, logits: Tensor) -> bool:
        """Whether the prompt has many right replies, going by the logits of the reply's first token."""
        return bool(_finite(logits) @ self.probe[:-1] + self.probe[-1] > 0)


def _finite(logits: Tensor) -> Tensor:
    return logits.nan_to_num(neginf=0.0)


def always_open(vocabulary: int) -> Tensor:
    return torch.cat([torch.zeros(vocabulary), torch.ones(1)])


def fit_probe(logits: Tensor, is_open: Sequence[bool]) -> Tensor:
    """Ridge regression on standardised logits, (examples, vocabulary), solved among the examples.

    If it cannot tell examples that were left out, the model does not know the difference, and every prompt is open.
    """
    features = _finite(logits).cpu().double()
    features -= features.mean(1, keepdim=True)
    mean, spread = features.mean(0), features.std(0).clamp(min=1e-6)
    features = (features - mean) / spread
    targets = torch.tensor(is_open).double() * 2 - 1
    inverse = torch.linalg.inv(features @ features.T / len(mean) + 1 + _RIDGE * torch.eye(len(targets)))
    duals = inverse @ targets
    left_out = targets - duals / inverse.diagonal()
    if not (left_out * targets > 0).double().mean() >= _LEAST_AGREEMENT:
        return always_open(len(mean))
    weights = duals @ features / len(mean) / spread
    bias = duals.sum() - weights @ mean
    return torch.cat([weights - weights.mean(), bias[None]]).float()
