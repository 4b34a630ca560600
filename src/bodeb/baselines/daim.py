"""Zhang et al., "Generating Informative and Diverse Conversational Responses via Adversarial Information
Maximization", in its dual form.

Two generators, source to reply and back, each with a discriminator. With S a source, T its reply and T' the
generator's, a direction's advantage is A = logit((D(S, T) - D(S, T')) / 4.1 + 0.51). Its discriminator maximises
A, and the generators minimise 0.9 (0.001 NLL + 0.999 A) + 0.1 NLL_backward(S | T').
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bodeb.baselines.base import DISCRIMINATOR, GENERATOR, Losses, Preset, Readout, Sizes, State, token_nll
from bodeb.baselines.batch import Batch, History, contexts
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Texts
from bodeb.baselines.scratch import PAPER, RECURRENT, SMALL, FromScratch
from bodeb.baselines.vocabulary import END
from bodeb.models.baseline_settings import BaselineSettings

_NOISE_WIDTH, _SHARPNESS, _DUAL_WEIGHT = 10, 1000.0, 0.5
# The published 2e-5 and 1e-4, against the 1e-3 of pretraining.
_ADVERSARIAL_RATES = {GENERATOR: 0.02, DISCRIMINATOR: 0.1}
_ENCODER_RATE = 0.1


class Convolutions(nn.Sequential):
    """(rows, length, embedding) to (rows, code). The last layer spans all that is left of the length."""

    def __init__(self, shape: Sizes) -> None:
        embedding, filters, code = (shape.widths[name] for name in ("embedding", "filters", "code"))
        left = ((shape.length - 3) // 2 - 3) // 2
        super().__init__(
            *(nn.Conv1d(embedding, filters, 5, stride=2), nn.ReLU()),
            *(nn.Conv1d(filters, 2 * filters, 5, stride=2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(2 * filters * left, code), nn.Tanh()),
        )
        # Under torch's own start, a short text's signal shrinks at each layer, and the generator's noise drowns it.
        for layer in self:
            if isinstance(layer, nn.Conv1d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.get_parameter("bias"))

    @torch.no_grad()
    def start_as_bag_of_words(self) -> None:
        """Each layer's weights become alike at every place that it reads."""
        first, second, last = (self.get_parameter(f"{at}.weight") for at in (0, 2, 5))
        for by_place in (first, second, last.view(len(last), len(second), -1)):
            by_place.copy_(by_place[:, :, :1].clone())

    def forward(self, embedded: Tensor) -> Tensor:
        return super().forward(embedded.mT)


class PairDiscriminator(nn.Module):
    def __init__(self, shape: Sizes) -> None:
        super().__init__()
        self.source, self.reply = Convolutions(shape), Convolutions(shape)

    def forward(self, source: Tensor, real: Tensor, fake: Tensor) -> Tensor:
        """(rows,): D(S, T) - D(S, T'), where D is a cosine."""
        codes = self.reply(torch.cat([real, fake])).unflatten(0, (2, -1))
        cosines = nn.functional.cosine_similarity(self.source(source)[None].float(), codes.float(), 2)
        return cosines[0] - cosines[1]


class Generator(nn.Module):
    """`vectors` are the word vectors, which both generators share with their output layers."""

    def __init__(self, shape: Sizes, shortcut: bool) -> None:
        super().__init__()
        embedding, code = shape.widths["embedding"], shape.widths["code"]
        self.encoder, self.mix = Convolutions(shape), nn.Linear(code + _NOISE_WIDTH, code)
        self.decoder = nn.LSTM(embedding + code, code)
        self.out = nn.Sequential(nn.Dropout(shape.dropout), nn.Linear(code * (1 + shortcut), embedding))
        self.bias = nn.Parameter(torch.zeros(shape.vocabulary))
        self._length, self._shortcut = shape.length, shortcut

    def begin(self, code: Tensor, noise: Noise) -> State:
        if self._shortcut:  # else the quickest gain is to mute the encoder, whose first codes say nothing
            code = nn.functional.layer_norm(code, code.shape[1:])
        mixed = self.mix(torch.cat([code, noise.uniform(len(code), _NOISE_WIDTH)], 1))
        return {"code": mixed, "hidden": mixed, "cell": torch.zeros_like(mixed)}

    def _logits(self, outputs: Tensor, codes: Tensor, vectors: Tensor) -> Tensor:
        outputs = torch.cat([outputs, codes], 1) if self._shortcut else outputs
        return nn.functional.linear(self.out(outputs) * vectors.shape[1] ** -0.5, vectors, self.bias)

    def step(self, state: State, embedded: Tensor, vectors: Tensor) -> Tensor:
        # Sharpened a thousandfold, logits need full precision.
        with torch.autocast(vectors.device.type, enabled=False):
            inputs, before = torch.cat([embedded, state["code"]], 1), (state["hidden"], state["cell"])
            _, last = self.decoder(inputs[None].float(), [part[None].float() for part in before])
            state["hidden"], state["cell"] = (part[0] for part in last)
            return self._logits(state["hidden"], state["code"].float(), vectors.float())

    def nll(self, state: State, texts: Texts, vectors: Tensor) -> Tensor:
        embedded = nn.functional.embedding(texts.shifted(END), vectors)
        codes = texts.repeated(state["code"])
        inputs = torch.cat([embedded, codes], 1)
        outputs, _ = texts.through(self.decoder, inputs, (state["hidden"][None], state["cell"][None]))
        return token_nll(self._logits(outputs, codes, vectors), texts)

    def soft_reply(self, begun: State, vectors: Tensor) -> Tensor:
        """(rows, length, embedding): a greedy reply that has a gradient, and zeros after its end."""
        state = dict(begun)
        words: list[Tensor] = []
        word = vectors[END].expand(len(state["code"]), -1)
        going = torch.ones(len(word), 1, dtype=torch.bool, device=word.device)
        while len(words) < self._length and going.any():
            logits = self.step(state, word, vectors)
            # Without the floor, most probabilities are subnormal numbers, which slow a CPU's products.
            sharpened = (_SHARPNESS * (logits - logits.detach().amax(1, keepdim=True))).clamp(min=-30)
            word = sharpened.softmax(1) @ vectors
            words.append(word * going)
            going = going & (logits.argmax(1, keepdim=True) != END)
        return nn.functional.pad(torch.stack(words, 1), (0, 0, 0, self._length - len(words)))


@dataclass(frozen=True)
class Direction:
    """Each is (replies,). NLLs are means over a text's tokens."""

    nll: Tensor
    margin: Tensor
    reconstruction: Tensor

    @property
    def advantage(self) -> Tensor:
        return (self.margin / 4.1 + 0.51).logit()

    @property
    def generator_loss(self) -> Tensor:
        return 0.9 * (0.001 * self.nll + 0.999 * self.advantage) + 0.1 * self.reconstruction


class Daim(FromScratch):
    presets: ClassVar = {
        "small": Preset(
            Sizes(widths={"embedding": 64, "filters": 48, "code": 100}, length=29),
            SMALL | {"learning_rate": 4e-3, "pretraining": 0.9},
        ).revised(**RECURRENT),
        "paper": Preset(
            Sizes(widths={"embedding": 300, "filters": 300, "code": 100}, length=49),
            PAPER
            | {"vocabulary_size": 20000, "learning_rate": 1e-3, "batch_replies": 32, "pretraining": 0.8},
        ),
    }
    phase, is_random = "adversarial", True

    def __init__(self, shape: Sizes, settings: BaselineSettings) -> None:
        super().__init__(shape, settings)
        self.embedding = nn.Parameter(torch.randn(shape.vocabulary, shape.widths["embedding"]) * 0.1)
        self.generators: Any = nn.ModuleList(Generator(shape, settings.shortcuts) for _ in range(2))
        self.discriminator = nn.ModuleList(PairDiscriminator(shape) for _ in range(2))
        for module in self.modules() if settings.shortcuts else ():
            if isinstance(module, Convolutions):
                module.start_as_bag_of_words()

    def output_biases(self) -> list[Tensor]:
        return [generator.bias for generator in self.generators]

    def vectors(self) -> Tensor:
        """All of one length, at which their entries have a variance of 1."""
        return nn.functional.normalize(self.embedding) * self.embedding.shape[1] ** 0.5

    def _sources(self, histories: list[History]) -> Texts:
        return Texts([turns[-1] for turns in contexts(histories)], self.device)

    def _grid(self, texts: Texts, vectors: Tensor) -> Tensor:
        """Cut or padded with zeros to the length that the convolutions read."""
        padded = texts.padded(nn.functional.embedding(texts.ids, vectors))
        return nn.functional.pad(padded, (0, 0, 0, self.shape.length - texts.longest))

    def encode(self, histories: list[History], noise: Noise) -> State:
        return {"source": self.generators[0].encoder(self._grid(self._sources(histories), self.vectors()))}

    def begin(self, encoded: State, noise: Noise) -> State:
        return self.generators[0].begin(encoded["source"], noise)

    def read(self, replies: Texts, state: State, noise: Noise) -> Readout:
        return Readout(self.generators[0].nll(self.begin(state, noise), replies, self.vectors()))

    def step(self, state: State, tokens: Tensor, noise: Noise) -> Tensor:
        vectors = self.vectors()
        return self.generators[0].step(state, vectors[tokens], vectors)

    def _start(self, side: int, grid: Tensor) -> State:
        generator = self.generators[side]
        return generator.begin(generator.encoder(grid), Noise(self.device))

    def likelihood_losses(self, batch: Batch) -> Losses:
        replies, sources, vectors = batch.replies, self._sources(batch.histories), self.vectors()
        nll = batch.per_token(self.read_once(batch).nll)
        backward = self.generators[1].nll(self._start(1, self._grid(replies, vectors)), sources, vectors)
        return Losses({GENERATOR: nll + batch.per_token(backward)}, {"nll": nll})

    def direction(self, side: int, sources: Texts, replies: Texts) -> Direction:
        """Side 0 answers sources. Side 1 is given replies as its sources."""
        vectors, own, other = self.vectors(), self.generators[side], self.generators[1 - side]
        # The generators may not win by changing what the discriminator's words mean.
        source, real = (self._grid(texts, vectors.detach()) for texts in (sources, replies))
        begun = self._start(side, self._grid(sources, vectors))
        fake = own.soft_reply(begun, vectors.detach())
        return Direction(
            replies.means(own.nll(begun, replies, vectors)),
            self.discriminator[side](source, real, fake),
            sources.means(other.nll(self._start(1 - side, fake), sources, vectors)),
        )

    def own_losses(self, batch: Batch, annealed: float) -> Losses:
        replies, sources = batch.replies, self._sources(batch.histories)
        forward, dual = self.direction(0, sources, replies), self.direction(1, replies, sources)
        return Losses(
            {
                GENERATOR: batch.per_reply(forward.generator_loss + _DUAL_WEIGHT * dual.generator_loss),
                DISCRIMINATOR: -batch.per_reply(forward.advantage + _DUAL_WEIGHT * dual.advantage),
            },
            {
                "nll": batch.per_token(forward.nll * replies.counts),
                "discriminator_accuracy": batch.per_reply((forward.margin > 0).float()),
            },
        )

    def rate_of(self, parameter: str, rate: float) -> float:
        """Most of an encoder's input is padding. At the full rate that saturates its tanh, and the source is lost."""
        own = _ENCODER_RATE if ".encoder." in parameter else 1.0
        side = DISCRIMINATOR if parameter.startswith(DISCRIMINATOR) else GENERATOR
        return own if self.pretraining else own * _ADVERSARIAL_RATES[side]
