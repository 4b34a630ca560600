"""Serban et al., "A Hierarchical Latent Variable Encoder-Decoder Model for Generating Dialogues".

HRED with a latent for each turn, which the decoder reads beside the context state.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bodeb.baselines.base import Readout, Sizes, State
from bodeb.baselines.batch import Batch
from bodeb.baselines.hierarchy import reply_places
from bodeb.baselines.hred import PRESETS, Hred
from bodeb.baselines.latent import DiagonalGaussian, GaussianNetwork, Latent
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Texts
from bodeb.baselines.variational import Variational
from bodeb.baselines.vocabulary import UNKNOWN
from bodeb.models.baseline_settings import BaselineSettings

WORD_DROPOUT = 0.25
_PUBLISHED = {"pretraining": 0.5, "latent_kl_weight": 1.0}


class _SoftplusGaussian(GaussianNetwork):
    def __init__(self, inputs: int, units: int) -> None:
        super().__init__(inputs, units, units, nn.Tanh)

    def forward(self, *inputs: Tensor) -> DiagonalGaussian:
        linear = super().forward(*inputs)
        return DiagonalGaussian(
            linear.mean, (0.1 * nn.functional.softplus(linear.log_variance) + 1e-12).log()
        )


class Vhred(Variational, Hred):
    presets: ClassVar = {
        # The paper anneals for most of its run. In a short run even that collapses, unless the KL weighs less.
        "small": PRESETS["small"]
        .including({"latent": 32}, **_PUBLISHED)
        .revised(pretraining=0.2, annealing=1.0, latent_kl_weight=0.3),
        "paper": PRESETS["paper"].including({"latent": 100}, **_PUBLISHED),
    }
    annealing_steps, kl_per_token = 75000, True

    def __init__(self, shape: Sizes, settings: BaselineSettings) -> None:
        super().__init__(shape, settings)
        context, utterance, self.units = (shape.widths[name] for name in ("context", "utterance", "latent"))
        self.prior = _SoftplusGaussian(context, self.units)
        self.posterior = _SoftplusGaussian(context + utterance, self.units)

    def prepare(self, batch: Batch, noise: Noise) -> State:
        context, encodings = self.hierarchy(batch.histories, self.embedding)
        return {"context": context, "reply": encodings[reply_places(batch.histories)]}

    def read(self, replies: Texts, state: State, noise: Noise) -> Readout:
        context, previous = state["context"], replies.shifted(self.end)
        if self.pretraining:  # with z at zero, this is HRED
            return Readout(self.decode(replies, previous, nn.functional.pad(context, (0, self.units))))
        latent = Latent.drawn(self.prior(context), self.posterior(context, state["reply"]), noise)
        if self.training:
            dropped = torch.rand(len(previous), device=self.device) < WORD_DROPOUT
            previous = previous.masked_fill(dropped & (replies.positions > 0), UNKNOWN)
        return Readout(self.decode(replies, previous, torch.cat([context, latent.z], 1)), latent)

    def condition(self, context: Tensor, noise: Noise) -> Tensor:
        return torch.cat([context, self.prior(context).draw(noise)], 1)
