"""Lee, Lee and Gan, "A Randomized Link Transformer for Diverse Open-Domain Dialogue Generation".

A link computes W [Rx; x]. W is trained. R is no parameter: it is drawn again at every call.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bodeb.baselines.base import Sizes
from bodeb.baselines.transformer import PRESETS, Transformer
from bodeb.baselines.transformer_blocks import Flow, PartRole
from bodeb.models.baseline_settings import BaselineSettings


def _product(x: Tensor, matrices: Tensor, flow: Flow) -> Tensor:
    """A training pass has one matrix, and decoding one for each line."""
    return flow.rows.flat(flow.rows.padded(x) @ matrices) if flow.noise.per_line else x @ matrices[0]


class Link(nn.Module):
    def __init__(self, inputs: int, features: int, outputs: int, bias: bool = False) -> None:
        super().__init__()
        self.inputs, self.features = inputs, features
        self.trained = nn.Linear(features + inputs, outputs, bias=bias)

    def random_features(self, x: Tensor, flow: Flow, draws: int) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, flow: Flow) -> Tensor:
        features = self.random_features(x, flow, len(flow.rows) if flow.noise.per_line else 1)
        return self.trained(torch.cat([features, x], 1))


class InputLink(Link):
    """R is Xavier-normal."""

    def random_features(self, x: Tensor, flow: Flow, draws: int) -> Tensor:
        deviation = (2 / (self.inputs + self.features)) ** 0.5
        if flow.stepping:  # for a lone x, Rx is exactly normal with variance |x|^2, so R need not be drawn
            return deviation * x.norm(dim=1, keepdim=True) * flow.noise.normal(draws, self.features)
        return deviation * _product(x, flow.noise.normal(draws, self.inputs, self.features), flow)


class OutputLink(Link):
    """R is uniform between 0 and 0.1."""

    def random_features(self, x: Tensor, flow: Flow, draws: int) -> Tensor:
        return _product(x, (flow.noise.uniform(draws, self.inputs, self.features) + 1) * 0.05, flow)


class FeedForwardLink(Link):
    """ReLU(Rx + b), with R and b Xavier-uniform at a gain of sqrt(2)."""

    def random_features(self, x: Tensor, flow: Flow, draws: int) -> Tensor:
        limit = (12 / (self.inputs + self.features)) ** 0.5
        matrices = flow.noise.uniform(draws, self.inputs + 1, self.features) * limit
        return _product(nn.functional.pad(x, (0, 1), value=1), matrices, flow).relu()


def _link(shape: Sizes, role: PartRole) -> Link:
    width, depth, features = (shape.widths[name] for name in ("embedding", "attention", "random"))
    if role == "encoder feed-forward":
        return FeedForwardLink(width, shape.widths["random_feed_forward"], width, bias=True)
    return (
        InputLink(width, features, depth) if role == "attention input" else OutputLink(depth, features, width)
    )


class RlTransformer(Transformer):
    presets: ClassVar = {
        # With more random features or a higher rate, a short run learns to drown the encoder, noise and all.
        "small": PRESETS["small"].including({"random": 12, "random_feed_forward": 16}, learning_rate=2e-3),
        "paper": PRESETS["paper"].including(
            {"random": 512, "random_feed_forward": 2048, "attention": 64, "feed_forward": 2048},
            learning_rate=1.5e-4,
            batch_replies=1,
            validate_every=10000,
        ),
    }
    is_random = True

    def __init__(self, shape: Sizes, settings: BaselineSettings) -> None:
        super().__init__(shape, settings, _link)
