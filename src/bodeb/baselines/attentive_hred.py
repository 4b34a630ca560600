"""The networks of hredGAN and aBoots: HRED with attention to the last turn, and a recurrent discriminator."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bodeb.baselines.base import Preset, Readout, Sizes, State, token_nll
from bodeb.baselines.batch import History, contexts
from bodeb.baselines.hierarchy import Hierarchy, Words, gru
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Ragged, Texts
from bodeb.baselines.scratch import PAPER, RECURRENT, SMALL, FromScratch
from bodeb.models.baseline_settings import BaselineSettings

_PARTS = ("embedding", "utterance", "context", "attention", "decoder", "discriminator")
_DECODER_READS = ("context", "source/keys", "source/values", "source/mask", "hidden")


class Discriminator(nn.Module):
    """A bidirectional GRU that starts from the context state."""

    def __init__(self, shape: Sizes) -> None:
        super().__init__()
        self._width = shape.widths["discriminator"]
        self.rnn = gru(shape.widths["embedding"], self._width, shape, bidirectional=True)
        self.initial = nn.Linear(shape.widths["context"], 2 * shape.layers * self._width)
        self.out = nn.Linear(2 * self._width, 1)

    def forward(self, embedded: Tensor, rows: Ragged, context: Tensor) -> Tensor:
        """(tokens, features)"""
        initial = self.initial(context).tanh().unflatten(1, (-1, self._width)).transpose(0, 1)
        return rows.through(self.rnn, embedded, initial.contiguous())[0]

    def logits(self, features: Tensor) -> Tensor:
        """Of being a person's."""
        return self.out(features)[:, 0].float()


class AttentiveHred(FromScratch):
    presets: ClassVar = {
        "small": Preset(
            Sizes(widths=dict(zip(_PARTS, (96, 48, 96, 48, 128, 48), strict=True))),
            SMALL | {"learning_rate": 4e-3, "pretraining": 0.7},
            candidates=8,
        ).revised(**RECURRENT),
        "paper": Preset(
            Sizes(widths=dict.fromkeys(_PARTS, 512), layers=3),
            PAPER | {"learning_rate": 0.5, "batch_replies": 64, "pretraining": 0.0},
            candidates=64,
            optimiser=torch.optim.SGD,
        ),
    }
    phase, shares_contexts = "adversarial", True

    def __init__(self, shape: Sizes, settings: BaselineSettings, noise_width: int = 0) -> None:
        super().__init__(shape, settings)
        embedding, _, context, attention, width, _ = (shape.widths[name] for name in _PARTS)
        words = Words(shape, settings.shortcuts)
        self.embedding: Any = nn.Sequential(words, nn.Dropout(shape.dropout))
        self.hierarchy = Hierarchy(shape, bidirectional=True, remembers=settings.shortcuts)
        self.last_turn = gru(embedding, attention, shape, bidirectional=True)
        self.key, self.query = nn.Linear(2 * attention, attention), nn.Linear(width, attention, bias=False)
        self.match = nn.Linear(attention, 1, bias=False)
        self.initial = nn.Sequential(nn.Linear(context, shape.layers * width), nn.Tanh())
        self.decoder = gru(embedding + noise_width + context + 2 * attention, width, shape)
        self.head: Any = nn.Sequential(nn.Dropout(shape.dropout))
        if settings.shortcuts:
            self.head.append(nn.Linear(width + context + 2 * attention, embedding))
            self.head.append(nn.Linear(embedding, shape.vocabulary))
            self.head[-1].weight = words.weight
        else:
            self.head.append(nn.Linear(width, shape.vocabulary))
        self.discriminator = Discriminator(shape)

    def output_biases(self) -> list[Tensor]:
        return [self.head[-1].bias]

    def encode(self, histories: list[History], noise: Noise) -> State:
        context, _ = self.hierarchy(histories, self.embedding)
        last = Texts([turns[-1] for turns in contexts(histories)], self.device)
        values, _ = last.through(self.last_turn, self.embedding(last.ids))
        return {
            "context": context,
            "source/keys": last.padded(self.key(values)),
            "source/values": last.padded(values),
            "source/mask": last.mask,
            "hidden": self.initial(context).unflatten(1, (self.shape.layers, -1)),
        }

    def advance(self, state: State, inputs: Tensor) -> Tensor:
        """One step of the decoder, with additive attention from its last output. Gives what the head reads."""
        hidden = state["hidden"]
        scores = self.match((state["source/keys"] + self.query(hidden[:, -1:])).tanh())[:, :, 0]
        weights = scores.masked_fill(~state["source/mask"], -torch.inf).softmax(1)
        summary = (weights[:, None] @ state["source/values"])[:, 0]
        inputs = torch.cat([inputs, state["context"], summary], 1)
        outputs, hidden = self.decoder(inputs[None], hidden.transpose(0, 1).contiguous())
        state["hidden"] = hidden.transpose(0, 1)
        beside = [state["context"], summary] if self.settings.shortcuts else []
        return torch.cat([outputs[0], *beside], 1)

    def inputs(self, replies: Texts, noise: Noise) -> Tensor:
        return self.embedding(replies.shifted(self.end))

    def logits(self, replies: Texts, encoded: State, noise: Noise) -> Tensor:
        """Under teacher forcing. With the longest reply first, those still being read are always the first rows."""
        order, sizes, longest_first, _ = replies.packing
        state, outputs = {name: encoded[name][longest_first] for name in _DECODER_READS}, []
        for inputs in self.inputs(replies, noise).index_select(0, order).split(sizes.tolist()):
            if len(inputs) < len(state["hidden"]):
                state = {name: tensor[: len(inputs)] for name, tensor in state.items()}
            outputs.append(self.advance(state, inputs))
        return self.head(replies.from_time_order(torch.cat(outputs)))

    def read(self, replies: Texts, state: State, noise: Noise) -> Readout:
        return Readout(token_nll(self.logits(replies, state, noise), replies))

    def begin(self, encoded: State, noise: Noise) -> State:
        return dict(encoded)

    def step(self, state: State, tokens: Tensor, noise: Noise) -> Tensor:
        return self.head(self.advance(state, self.embedding(tokens)))

    @property
    def word_vectors(self) -> Tensor:
        """As the discriminator reads them. Detached, so the generator cannot win by changing what words mean."""
        return self.embedding[0].weight.detach() * self.embedding[0].scale

    @abstractmethod
    def log_scores(self, features: Tensor, rows: Ragged) -> Tensor:
        """(rows,): the log of the discriminator's belief in each reply."""

    @torch.no_grad()
    def rank(self, prompt: list[int], replies: list[list[int]]) -> list[float]:
        context, _ = self.hierarchy([History.of_prompt(prompt, self.end)], self.embedding)
        texts = Texts([[*reply, self.end] for reply in replies], self.device)
        features = self.discriminator(self.word_vectors[texts.ids], texts, context.expand(len(texts), -1))
        return self.log_scores(features, texts).exp().tolist()
