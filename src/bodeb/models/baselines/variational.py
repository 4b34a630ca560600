"""The loss that the latent methods share: NLL, a weighted KL, and for most a bag of words.

The last is from Zhao, Zhao and Eskenazi, "Learning Discourse-level Diversity for Neural Dialog Models using
Conditional Variational Autoencoders". It makes the latent predict the reply's words, so that it cannot be ignored.
"""

from torch import Tensor

from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.baselines.base import GENERATOR, Losses, Reading
from bodeb.models.baselines.batch import Batch
from bodeb.models.baselines.ragged import Texts


def bag_of_words_nll(logits: Tensor, replies: Texts) -> Tensor:
    """(tokens,), from one row of logits for each reply."""
    return -replies.flat(logits.float().log_softmax(1).gather(1, replies.padded(replies.ids)))


def variational_losses(
    batch: Batch, reading: Reading, annealed_kl: Tensor, settings: BaselineSettings, bag: Tensor | None = None
) -> Losses:
    terms = {"nll": batch.per_token(reading.nll)}
    if bag is not None:
        terms["bag_of_words"] = batch.per_token(bag)
    return Losses({GENERATOR: sum(terms.values(), annealed_kl * (settings.latent_kl_weight or 0.0))}, terms)
