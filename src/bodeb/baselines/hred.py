"""Serban et al., "Building End-To-End Dialogue Systems Using Generative Hierarchical Neural Network Models".

The decoder has no attention: all that it knows of the dialogue is one vector.
"""

import torch
from torch import Tensor, nn

from bodeb.baselines.base import Preset, Readout, Sizes, State, token_nll
from bodeb.baselines.batch import History
from bodeb.baselines.hierarchy import Hierarchy, Words
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Texts
from bodeb.baselines.scratch import PAPER, RECURRENT, SMALL, FromScratch
from bodeb.models.baseline_settings import BaselineSettings

PRESETS = {
    "small": Preset(
        Sizes(widths={"embedding": 96, "utterance": 96, "context": 128, "decoder": 128}), SMALL, 1.0
    ).revised(**RECURRENT),
    "paper": Preset(
        Sizes(widths={"embedding": 300, "utterance": 500, "context": 1000, "decoder": 500}),
        PAPER | {"vocabulary_size": 20000, "learning_rate": 2e-4, "batch_replies": 80},
        1.0,
    ),
}


class Hred(FromScratch):
    presets, shares_contexts = PRESETS, True

    def __init__(self, shape: Sizes, settings: BaselineSettings) -> None:
        super().__init__(shape, settings)
        embedding, width = shape.widths["embedding"], shape.widths["decoder"]
        condition = shape.widths["context"] + shape.widths.get("latent", 0)
        self.embedding = nn.Sequential(Words(shape, settings.shortcuts), nn.Dropout(shape.dropout))
        self.hierarchy = Hierarchy(shape, remembers=settings.shortcuts)
        self.initial = nn.Sequential(nn.Linear(condition, 2 * width), nn.Tanh())
        self.decoder = nn.LSTM(embedding + condition, width)
        self.head = nn.Sequential(
            nn.Linear(width + embedding + condition, embedding),
            nn.Dropout(shape.dropout),
            nn.Linear(embedding, shape.vocabulary),
        )
        if settings.shortcuts:
            self.head[-1].weight = self.embedding[0].weight

    def output_biases(self) -> list[Tensor]:
        return [self.head.get_parameter("2.bias")]

    def encode(self, histories: list[History], noise: Noise) -> State:
        return {"context": self.hierarchy(histories, self.embedding)[0]}

    def decode(self, replies: Texts, previous: Tensor, condition: Tensor) -> Tensor:
        """Each token's NLL."""
        inputs = torch.cat([self.embedding(previous), replies.repeated(condition)], 1)
        outputs, _ = replies.through(self.decoder, inputs, _hidden_and_cell(self.initial(condition)))
        return token_nll(self.head(torch.cat([outputs, inputs], 1)), replies)

    def read(self, replies: Texts, state: State, noise: Noise) -> Readout:
        return Readout(self.decode(replies, replies.shifted(self.end), state["context"]))

    def condition(self, context: Tensor, noise: Noise) -> Tensor:
        return context

    def begin(self, encoded: State, noise: Noise) -> State:
        condition = self.condition(encoded["context"], noise)
        return {"condition": condition, "decoder": self.initial(condition)}

    def step(self, state: State, tokens: Tensor, noise: Noise) -> Tensor:
        inputs = torch.cat([self.embedding(tokens), state["condition"]], 1)
        outputs, last = self.decoder(inputs[None], _hidden_and_cell(state["decoder"]))
        state["decoder"] = torch.cat(last, 2)[0]
        return self.head(torch.cat([outputs[0], inputs], 1))


def _hidden_and_cell(both: Tensor) -> tuple[Tensor, ...]:
    return tuple(half[None].contiguous() for half in both.chunk(2, 1))
