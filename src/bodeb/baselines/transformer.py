"""The encoder-decoder of Vaswani et al., "Attention Is All You Need", as Lin et al. size it for dialogue."""

from typing import Any

import torch
from torch import Tensor, nn

from bodeb.baselines.base import Preset, Readout, Sizes, State, token_nll
from bodeb.baselines.batch import History, contexts, joined
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Ragged, Texts
from bodeb.baselines.scratch import PAPER, SMALL, FromScratch
from bodeb.baselines.transformer_blocks import (
    ClsEncoder,
    DecoderLayer,
    Flow,
    Part,
    ordinary_part,
    sinusoids,
)
from bodeb.models.baseline_settings import BaselineSettings

PRESETS = {
    "small": Preset(
        Sizes(widths={"embedding": 128, "attention": 64, "feed_forward": 192}, layers=2),
        SMALL | {"context_limit": 96},
    ),
    "paper": Preset(
        Sizes(widths={"embedding": 300, "attention": 256, "feed_forward": 512}, layers=4, dropout=0.1),
        PAPER | {"learning_rate": 2e-4, "batch_replies": 32},
    ),
}


class Transformer(FromScratch):
    presets = PRESETS

    def __init__(self, shape: Sizes, settings: BaselineSettings, part: Part = ordinary_part) -> None:
        super().__init__(shape, settings)
        width = self.width = shape.widths["embedding"]
        self.embedding, self.speakers = nn.Embedding(shape.vocabulary, width), nn.Embedding(2, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5 / 2)
        nn.init.normal_(self.speakers.weight, std=0.5)
        self.encoder = ClsEncoder(shape, part)
        self.decoder: Any = nn.ModuleList(DecoderLayer(shape, part, number) for number in range(shape.layers))
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(shape.dropout)
        self.bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def output_biases(self) -> list[Tensor]:
        return [self.bias]

    def embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.dropout(self.embedding(ids) * self.width**0.5) + sinusoids(positions, self.width)

    def encode(self, histories: list[History], noise: Noise) -> State:
        each = contexts(histories)
        texts = Texts([joined(turns) for turns in each], self.device)
        # 0 is whoever is about to reply.
        speakers = [(len(turns) - i) % 2 for turns in each for i, turn in enumerate(turns) for _ in turn]
        embedded = self.embed(texts.ids, texts.positions) + self.speakers(texts.ids.new_tensor(speakers))
        x, flow = self.encoder(embedded, texts, noise)
        sources = {layer.source: layer.cross.memory(x, flow) for layer in self.decoder}
        return {"context": x[flow.rows.firsts], "source/mask": flow.rows.mask, **sources}

    def decode(self, x: Tensor, flow: Flow, state: State, first_layer: int = 0) -> Tensor:
        for layer in self.decoder[first_layer:]:
            x = layer(x, flow, state)
        return nn.functional.linear(self.norm(x), self.embedding.weight, self.bias)

    def inputs(self, replies: Texts) -> Tensor:
        return self.embed(replies.shifted(self.end), replies.positions)

    def read(self, replies: Texts, state: State, noise: Noise) -> Readout:
        return Readout(token_nll(self.decode(self.inputs(replies), Flow(replies, noise), state), replies))

    def begin(self, encoded: State, noise: Noise) -> State:
        empty = {layer.past: encoded[layer.source][:, :0] for layer in self.decoder}
        return {**encoded, **empty, "past/mask": encoded["source/mask"][:, :0]}

    def step(self, state: State, tokens: Tensor, noise: Noise) -> Tensor:
        positions = state["past/mask"].sum(1)
        state["past/mask"] = nn.functional.pad(state["past/mask"], (0, 1), value=True)
        flow = Flow(Ragged([1] * len(tokens), tokens.device), noise, stepping=True)
        return self.decode_step(self.embed(tokens, positions), positions, flow, state)

    def decode_step(self, x: Tensor, positions: Tensor, flow: Flow, state: State) -> Tensor:
        return self.decode(x, flow, state)
