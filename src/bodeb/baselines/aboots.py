"""A reconstruction of Olabiyi et al., "Adversarial Bootstrapping for Multi-turn Dialogue Model Training".

With reference y, the generator's own sample s and discriminator Q, the generator minimises

    -log p(y | x) - alpha * Q(x, s) * log p(s | x)

Q learns 1 for references, 0 for teacher-forced outputs and distractors, and for s the cosine between its
features and the reference's.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cosine_similarity, logsigmoid

from bodeb.baselines.attentive_hred import AttentiveHred
from bodeb.baselines.base import DISCRIMINATOR, GENERATOR, Losses, State, token_nll
from bodeb.baselines.batch import Batch
from bodeb.baselines.noise import Noise
from bodeb.baselines.ragged import Ragged, Texts

TOP_K = 10


def bootstrapped_targets(references: Tensor, samples: Tensor) -> Tensor:
    """(replies,), from each one's mean features."""
    return cosine_similarity(references.detach().float(), samples.detach().float()).clamp(0, 1)


class ABoots(AttentiveHred):
    decoding: ClassVar = {"top_k": TOP_K}
    judges_words: ClassVar[bool]
    alpha = 1.0

    @torch.no_grad()
    def sample(self, encoded: State, longest: int, noise: Noise) -> Texts:
        """The training objective's autoregressive samples."""
        state = self.begin(encoded, noise)
        going = torch.arange(len(state["context"]), device=self.device)
        written, tokens = going.new_full((len(going), longest), -1), torch.full_like(going, self.end)
        for position in range(longest):
            top = self.step(state, tokens, noise).topk(min(TOP_K, self.shape.vocabulary))
            tokens = top.indices.gather(1, top.values.float().softmax(1).multinomial(1))[:, 0]
            written[going, position] = tokens
            if not (unfinished := tokens != self.end).all():
                going, tokens = going[unfinished], tokens[unfinished]
                state = {name: tensor[unfinished] for name, tensor in state.items()}
            if not len(going):
                break
        return Texts([[token for token in row if token >= 0] for row in written.tolist()], self.device)

    def verdicts(self, features: Tensor, rows: Ragged) -> Tensor:
        """(tokens,) logits: each word's own, or at every word the reply's."""
        if self.judges_words:
            return self.discriminator.logits(features)
        return rows.repeated(self.discriminator.logits(rows.means(features)))

    def own_losses(self, batch: Batch, annealed: float) -> Losses:
        replies, noise, count = batch.replies, Noise(self.device), len(batch.replies)
        state = self.prepare(batch, noise)
        logits, samples = self.logits(replies, state, noise), self.sample(state, replies.longest, noise)
        forced = [row.tolist() for row in logits.argmax(1).cpu().split(replies.lengths)]
        # Half a pass away, a reply is from another dialogue.
        distractors = [replies.rows[(i + count // 2) % count] for i in range(count)]

        judged = Texts([*replies.rows, *forced, *distractors, *samples.rows], self.device)
        features = self.discriminator(
            self.word_vectors[judged.ids], judged, state["context"].detach().repeat(4, 1)
        )
        verdicts, pooled = self.verdicts(features, judged), judged.means(features)
        targets = verdicts.new_zeros(4, count)
        targets[0], targets[3] = 1, bootstrapped_targets(pooled[:count], pooled[-count:])
        # A negative that equals its reference is none.
        same = [[a == b for a, b in zip(rows, replies.rows, strict=True)] for rows in (forced, distractors)]
        targets[1:3] = targets.new_tensor(same)
        at_words = judged.repeated(targets.flatten())
        errors = judged.means(binary_cross_entropy_with_logits(verdicts, at_words, reduction="none"))
        right = judged.means(((verdicts > 0) == (at_words > 0.5)).float()).view(4, count)

        nll = batch.per_token(token_nll(logits, replies))
        weights = verdicts[-len(samples.ids) :].detach().sigmoid()
        bootstrapped = batch.per_token(weights * self.read(samples, state, noise).nll)
        # References count for half, so that chance is 0.5.
        accuracy = batch.per_reply(right[0] / 2 + (right[1] + right[2]) / 4)
        return Losses(
            {GENERATOR: nll + self.alpha * bootstrapped, DISCRIMINATOR: batch.per_reply(errors)},
            {"nll": nll, "discriminator_accuracy": accuracy},
        )

    def log_scores(self, features: Tensor, rows: Ragged) -> Tensor:
        return rows.means(logsigmoid(self.verdicts(features, rows)))


class ABootsU(ABoots):
    judges_words = False


class ABootsW(ABoots):
    judges_words = True
