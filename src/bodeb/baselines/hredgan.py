"""A reconstruction of Olabiyi et al., "Multi-turn Dialogue Response Generation in an Adversarial Learning Framework".

Noise enters the decoder, and a word-level discriminator both trains the generator and picks among its replies.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from bodeb.baselines.attentive_hred import AttentiveHred
from bodeb.baselines.base import DISCRIMINATOR, GENERATOR, Losses, Sizes, State, token_nll
from bodeb.baselines.batch import Batch
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Ragged, Texts
from bodeb.models.baseline_settings import BaselineSettings

# The discriminator rests above the first accuracy. Below the second, the generator ignores it.
DISCRIMINATOR_GATE, GENERATOR_GATE = 0.99, 0.75
# Training's noise has a variance of 1.
DECODING_VARIANCE = 7.0
_ADVERSARIAL_RATE = 0.1


class HredGan(AttentiveHred):
    is_random = True
    noise_per_word: ClassVar[bool]

    def __init__(self, shape: Sizes, settings: BaselineSettings) -> None:
        self._noise_width = shape.widths["embedding"]
        super().__init__(shape, settings, self._noise_width)

    def inputs(self, replies: Texts, noise: Noise) -> Tensor:
        drawn = noise.normal(len(replies.ids) if self.noise_per_word else len(replies), self._noise_width)
        return torch.cat(
            [super().inputs(replies, noise), drawn if self.noise_per_word else replies.repeated(drawn)], 1
        )

    def own_losses(self, batch: Batch, annealed: float) -> Losses:
        replies, noise = batch.replies, Noise(self.device)
        state = self.prepare(batch, noise)
        logits, vectors = self.logits(replies, state, noise), self.word_vectors
        # Straight through: the discriminator reads the likeliest word, and the gradient is the softmax's.
        soft = logits.softmax(1) @ vectors
        embedded = torch.cat([vectors[replies.ids], vectors[logits.argmax(1)] + (soft - soft.detach())])
        both = Ragged(replies.lengths * 2, self.device)
        features = self.discriminator(embedded, both, state["context"].detach().repeat(2, 1))
        real, fake = self.discriminator.logits(features).chunk(2)

        nll, right = (
            batch.per_token(token_nll(logits, replies)),
            ((real > 0).float() + (fake < 0).float()) / 2,
        )
        losses, accuracy = {GENERATOR: nll}, right.mean().item()
        # D is the geometric mean over a reply's words, so log D is their mean.
        if accuracy >= GENERATOR_GATE:
            losses[GENERATOR] = nll - batch.per_reply(replies.means(logsigmoid(fake)))
        if accuracy < DISCRIMINATOR_GATE:
            losses[DISCRIMINATOR] = -batch.per_reply(replies.means(logsigmoid(real) + logsigmoid(-fake)))
        return Losses(losses, {"nll": nll, "discriminator_accuracy": batch.per_token(right)})

    def rate_of(self, parameter: str, rate: float) -> float:
        """At the full rate, a small generator wins by using rare words and never ending, and its replies loop."""
        is_slowed = self.settings.shortcuts and not (self.pretraining or parameter.startswith(DISCRIMINATOR))
        return _ADVERSARIAL_RATE if is_slowed else 1.0

    def _decoding_noise(self, rows: int, noise: Noise) -> Tensor:
        return noise.normal(rows, self._noise_width) * DECODING_VARIANCE**0.5

    def begin(self, encoded: State, noise: Noise) -> State:
        held = {} if self.noise_per_word else {"noise": self._decoding_noise(len(encoded["context"]), noise)}
        return encoded | held

    def step(self, state: State, tokens: Tensor, noise: Noise) -> Tensor:
        drawn = self._decoding_noise(len(tokens), noise) if self.noise_per_word else state["noise"]
        return self.head(self.advance(state, torch.cat([self.embedding(tokens), drawn], 1)))

    def log_scores(self, features: Tensor, rows: Ragged) -> Tensor:
        return rows.means(logsigmoid(self.discriminator.logits(features)))


class HredGanU(HredGan):
    noise_per_word = False


class HredGanW(HredGan):
    noise_per_word = True
