"""How replies are decoded, and where the model runs."""

from typing import Literal, Self

from pydantic import Field, model_validator

from bodeb.settings import Settings


class DecodingSettings(Settings):
    seed: int = 0
    """With the context, fixes each reply's weight draw and its sampling."""
    mean: bool = False
    """Use the posterior mean, with no weight noise."""
    temperature: float | None = Field(None, ge=0)
    """Sample tokens at this temperature. By default greedy, or 1 if a filter below is given."""
    top_k: int = Field(0, ge=0)
    """Sample among the k likeliest tokens; 0 keeps all."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Sample among the likeliest tokens that together reach this probability."""
    min_p: float = Field(0.0, ge=0, le=1)
    """Sample among tokens with at least this share of the likeliest one's probability."""
    max_new_tokens: int = Field(64, gt=0)
    """The longest reply, in tokens; at most half the model's window."""
    batch_size: int | None = Field(None, gt=0)
    """Replies in progress at once: 64 on a CPU, else 256. It does not change them."""
    fixed_draw: int | None = None
    """Use this seed's one weight draw for every context."""
    independent: bool = False
    """Draw every weight afresh for each reply, as the paper does. Slow; the reference for batched draws."""
    noise_seed: int | None = None
    """In place of the stored seed of the noise that batched draws share."""

    @model_validator(mode="after")
    def _one_kind_of_draw(self) -> Self:
        if self.mean + (self.fixed_draw is not None) + self.independent > 1:
            raise ValueError("give only one of --mean, --fixed-draw and --independent")
        return self

    @property
    def sampling_temperature(self) -> float:
        """0 for greedy."""
        if self.temperature is None:
            return float(self.top_k > 0 or self.top_p < 1 or self.min_p > 0)
        return self.temperature


class ReplySelection(Settings):
    split: str = "test"
    """train, validation or test."""
    limit: int | None = Field(None, gt=0)
    """Take a fixed random sample of this many contexts, the same for every model and seed."""
    draws: int = Field(1, gt=0)
    """Replies to each context, each from its own draw and on its own line."""
    system: str | None = None
    """A persona, in place of the corpus's and the model's."""


class LoadingSettings(Settings):
    device: str = "auto"
    """Such as cpu, cuda:1 or mps. `auto` takes CUDA when it is there."""
    dtype: Literal["float32", "bfloat16"] | None = None
    """By default float32 on a CPU, and elsewhere the type in which the model was saved."""
