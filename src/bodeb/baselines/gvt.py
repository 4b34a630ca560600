"""The Global Variational Transformer of Lin et al., "Variational Transformers for Diverse Response Generation".

One latent for a reply, added to the decoder's start token and nowhere else.
"""

import math
from typing import ClassVar

from torch import Tensor, nn

from bodeb.baselines.base import Readout, Sizes, State, token_nll
from bodeb.baselines.batch import Batch
from bodeb.baselines.latent import GaussianNetwork, Latent
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Texts
from bodeb.baselines.transformer import PRESETS, Transformer
from bodeb.baselines.transformer_blocks import ClsEncoder, Flow, ordinary_part
from bodeb.baselines.variational import Variational
from bodeb.models.baseline_settings import BaselineSettings


class VariationalTransformer(Variational, Transformer):
    """What the paper's two models share."""

    annealing_steps = 6000
    bag_of_words: nn.Linear

    def annealing(self, annealed: float) -> float:
        """The release's min(1, 1 + tanh(6s/12000 - 3)), which reaches 1 at step 6,000."""
        return 1 + math.tanh(3 * annealed - 3)

    def output_biases(self) -> list[Tensor]:
        return [self.bias, self.bag_of_words.bias]


class Gvt(VariationalTransformer):
    presets: ClassVar = {
        size: PRESETS[size].including({"gaussian": hidden}, pretraining=0.5, latent_kl_weight=0.05)
        for size, hidden in (("small", 128), ("paper", 512))
    }

    def __init__(self, shape: Sizes, settings: BaselineSettings) -> None:
        super().__init__(shape, settings)
        width, hidden = self.width, shape.widths["gaussian"]
        self.reply_encoder = ClsEncoder(shape, ordinary_part)
        self.prior, self.posterior = (GaussianNetwork(n * width, hidden, width) for n in (1, 2))
        self.bag_of_words = nn.Linear(width, shape.vocabulary)

    def prepare(self, batch: Batch, noise: Noise) -> State:
        state, replies = super().prepare(batch, noise), batch.replies
        if not self.pretraining:
            x, flow = self.reply_encoder(self.embed(replies.ids, replies.positions), replies, noise)
            state["reply"] = x[flow.rows.firsts]
        return state

    def read(self, replies: Texts, state: State, noise: Noise) -> Readout:
        if self.pretraining:
            return super().read(replies, state, noise)
        context = state["context"]
        latent = Latent.drawn(self.prior(context), self.posterior(state["reply"], context), noise)
        x = self.inputs(replies).index_add(0, replies.firsts, latent.z)
        return Readout(token_nll(self.decode(x, Flow(replies, noise), state), replies), latent, latent.z)

    def begin(self, encoded: State, noise: Noise) -> State:
        return {**super().begin(encoded, noise), "z": self.prior(encoded["context"]).draw(noise)}

    def decode_step(self, x: Tensor, positions: Tensor, flow: Flow, state: State) -> Tensor:
        return self.decode(x + state["z"] * (positions == 0)[:, None], flow, state)
