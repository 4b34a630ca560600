"""The settings that only the baselines have."""

from typing import Literal

from pydantic import Field

from bodeb.support.settings import Settings


class BaselineSettings(Settings):
    """What is left out is taken from the method's preset."""

    size: Literal["small", "paper"] = "small"
    """The preset of widths, batch and optimiser: one that learns on a laptop, or the published one."""
    vocabulary: Literal["word", "subword"] = "word"
    """For methods trained from scratch: lower-case words with an unknown token, or byte-level BPE."""
    vocabulary_size: int | None = Field(None, gt=2)
    """The most tokens in that vocabulary: 4,000 if small, else the published number."""
    width: int | None = Field(None, ge=8, multiple_of=4)
    """For methods trained from scratch: the embedding's width. The preset's other widths follow in proportion."""
    shortcuts: bool = False
    """For little data, as in the small presets: a recurrent method's encoder starts as a bag of words, and its output
    layer reads the context and shares the embedding. A CVAE's posterior and bag of words use the word vectors."""
    variant: Literal["m", "c"] = "m"
    """For `ua-cvae`: join the latent and its variance by a sum (m) or a convolution (c)."""
    pretraining: float | None = Field(None, ge=0, lt=1)
    """The share of the budget spent on likelihood alone, before the latent or the discriminator comes in."""
    annealing: float = Field(0.5, ge=0, le=1)
    """The latent's KL reaches its full weight after this share of its phase, or after the published number of
    updates if that is sooner. 0 starts it at full weight. All small ones but `gvt` take 1."""
    latent_kl_weight: float | None = Field(None, ge=0)
    """That full weight: 0.05 for `gvt`, 0.6 for `svt`, 0.3 for a small `vhred`, else 1."""
    importance_samples: int = Field(4, gt=0)
    """Draws of the latent for each validation reply. More give a tighter bound on perplexity."""
