"""The loss that the latent methods share: NLL, a weighted KL, and for most a bag of words.

The last is from Zhao, Zhao and Eskenazi, "Learning Discourse-level Diversity for Neural Dialog Models using
Conditional Variational Autoencoders". It makes the latent predict the reply's words, so that it cannot be ignored.
"""

from typing import ClassVar

from torch import Tensor

from bodeb.baselines.base import GENERATOR, Baseline, Losses
from bodeb.baselines.batch import Batch
from bodeb.baselines.ragged import Texts


class Variational(Baseline):
    """Its `read` gives a latent and, if it has a `bag_of_words` layer, the features for that."""

    phase, is_random = "latent", True
    kl_per_token: ClassVar[bool] = False
    """Whether the KL is divided by the update's tokens, as the NLL is, or by its replies."""

    def annealing(self, annealed: float) -> float:
        return annealed

    def bag_of_words_nll(self, logits: Tensor, replies: Texts) -> Tensor:
        """(tokens,), from one row of logits for each reply."""
        return -replies.flat(logits.float().log_softmax(1).gather(1, replies.padded(replies.ids)))

    def own_losses(self, batch: Batch, annealed: float) -> Losses:
        reading = self.read_once(batch)
        assert reading.latent
        kl = (batch.per_token if self.kl_per_token else batch.per_reply)(reading.latent.kl())
        terms = {"nll": batch.per_token(reading.nll)}
        if reading.features is not None:
            logits = self.get_submodule("bag_of_words")(reading.features)
            terms["bag_of_words"] = batch.per_token(self.bag_of_words_nll(logits, batch.replies))
        weight = self.annealing(annealed) * (self.settings.latent_kl_weight or 0.0)
        return Losses({GENERATOR: sum(terms.values(), weight * kl)}, terms)
