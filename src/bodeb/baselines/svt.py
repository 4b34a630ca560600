"""The Sequential Variational Transformer of Lin et al., "Variational Transformers for Diverse Response Generation".

A latent at every position, made in the lowest decoder layer. Its prior sees the reply so far; its posterior, all.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bodeb.baselines.base import Readout, Sizes, State, token_nll
from bodeb.baselines.gvt import VariationalTransformer
from bodeb.baselines.latent import GaussianNetwork, Latent
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Texts
from bodeb.baselines.transformer import PRESETS
from bodeb.baselines.transformer_blocks import (
    DecoderLayer,
    FeedForward,
    Flow,
    MultiHead,
    ordinary_part,
)
from bodeb.models.baseline_settings import BaselineSettings

_PUBLISHED = {"pretraining": 0.4, "latent_kl_weight": 0.6}


class VariationalLayer(DecoderLayer):
    def __init__(self, shape: Sizes) -> None:
        super().__init__(shape, ordinary_part, 0)
        width, hidden, self.units = (shape.widths[name] for name in ("embedding", "gaussian", "latent"))
        self.feed_forward = FeedForward(shape, extra_inputs=self.units)
        self.unmasked, self.posterior_norm = MultiHead(shape, ordinary_part), nn.LayerNorm(width)
        self.prior, self.posterior = (GaussianNetwork(width, hidden, self.units) for _ in range(2))

    def prior_path(self, x: Tensor, flow: Flow, state: State) -> tuple[Tensor, Tensor]:
        """The residual stream, and o_t, which is that normalised."""
        x = self.attend_to_source(self.attend_to_past(x, flow, state), flow, state)
        return x, self.feed_forward_norm(x)

    def posterior_path(self, x: Tensor, flow: Flow, state: State) -> Tensor:
        normed = self.own_norm(x)
        x = x + self.dropout(self.unmasked(normed, flow, self.unmasked.memory(normed, flow), flow.rows.mask))
        return self.posterior_norm(self.attend_to_source(x, flow, state))

    def output(self, residual: Tensor, o_and_z: Tensor, flow: Flow) -> Tensor:
        return residual + self.dropout(self.feed_forward(o_and_z, flow))

    def forward(self, x: Tensor, flow: Flow, state: State) -> Tensor:
        """With z from the prior when decoding, and zero in pretraining."""
        residual, o = self.prior_path(x, flow, state)
        z = self.prior(o).draw(flow.noise) if flow.stepping else o.new_zeros(len(o), self.units)
        return self.output(residual, torch.cat([o, z], 1), flow)


class Svt(VariationalTransformer):
    presets: ClassVar = {
        # In a short run the latent collapses unless it comes in early and is annealed throughout.
        "small": PRESETS["small"]
        .including({"gaussian": 64, "latent": 32}, **_PUBLISHED)
        .revised(pretraining=0.2, annealing=1.0),
        "paper": PRESETS["paper"].including({"gaussian": 512, "latent": 300}, **_PUBLISHED),
    }
    kl_per_token = True

    def __init__(self, shape: Sizes, settings: BaselineSettings) -> None:
        super().__init__(shape, settings)
        self.decoder[0] = VariationalLayer(shape)
        self.bag_of_words = nn.Linear(self.width + shape.widths["latent"], shape.vocabulary)

    def read(self, replies: Texts, state: State, noise: Noise) -> Readout:
        if self.pretraining:
            return super().read(replies, state, noise)
        lowest, x, flow = self.decoder[0], self.inputs(replies), Flow(replies, noise)
        residual, o = lowest.prior_path(x, flow, state)
        latent = Latent.drawn(lowest.prior(o), lowest.posterior(lowest.posterior_path(x, flow, state)), noise)
        o_and_z = torch.cat([o, latent.z], 1)
        logits = self.decode(lowest.output(residual, o_and_z, flow), flow, state, first_layer=1)
        return Readout(token_nll(logits, replies), latent, o_and_z)

    def bag_of_words_nll(self, logits: Tensor, replies: Texts) -> Tensor:
        """(tokens,): at each position t, the mean NLL of y_t ... y_T."""
        own_reply = replies.repeated(replies.padded(replies.ids))
        places = torch.arange(replies.longest, device=logits.device)
        remaining = replies.repeated(replies.mask) & (places >= replies.positions[:, None])
        return -(logits.float().log_softmax(1).gather(1, own_reply) * remaining).sum(1) / remaining.sum(1)
