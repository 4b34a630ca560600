"""How replies are decoded, and where the model runs."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from bodeb.support.settings import Settings

_BY_HAND = (
    "noise",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "contrast",
    "repeat_penalty",
    "length_bonus",
    "candidates",
)


class DecodingSettings(Settings):
    variety: float | None = Field(None, ge=0, le=1)
    """From 0, which is greedy, to 1. The default of a BODEB or calibrated model is 0.5, the calibrated point."""
    paper: bool = False
    """The method's published decoding. For BODEB: greedy, from one weight draw for each context."""
    seed: int = 0
    """With the context, fixes each reply's weight draw and its sampling."""
    mean: bool = False
    """Use the posterior mean, with no weight noise. This and the flags down to `--candidates` start from the
    paper's decoding, unless `--variety` is given."""
    noise: float | None = Field(None, ge=0)
    """Multiplies the weight noise."""
    temperature: float | None = Field(None, ge=0)
    """Sample tokens at this temperature: 0 is greedy, and a filter below implies 1."""
    top_k: int = Field(0, ge=0)
    """Sample among the k likeliest tokens; 0 keeps all."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Sample among the likeliest tokens that together reach this probability."""
    min_p: float = Field(0.0, ge=0, le=1)
    """Sample among tokens with at least this share of the likeliest one's probability."""
    contrast: float | None = Field(None, ge=0)
    """Favour plausible tokens that the context makes likelier than they are without it."""
    repeat_penalty: float | None = Field(None, ge=0)
    """Nats taken from a token for each token of a phrase that it would repeat."""
    length_bonus: float | None = None
    """Nats taken from ending the reply."""
    candidates: int | None = Field(None, gt=0)
    """Write this many replies, and keep the one that the model ranks first."""
    max_new_tokens: int | None = Field(None, gt=0)
    """The longest reply, in tokens; at most half the window. By default 512, or 64 for a decoder set by hand."""
    confidence: bool = True
    """Estimate the chance that each reply is right. It needs no further pass."""
    min_confidence: float | None = Field(None, ge=0, le=1)
    """Give the fallback in place of a reply whose confidence is lower."""
    uncertainty: bool = False
    """Measure total, aleatoric and epistemic uncertainty, in one more pass under eight draws."""
    abstain: bool = False
    """Give the fallback when less sure than the threshold that `bodeb calibrate` stored."""
    fallback: str = "Sorry, I don't know what to say to that."
    """The reply given on abstaining."""
    batch_size: int | None = Field(None, gt=0)
    """Replies in progress at once: 64 on a CPU, else 256. It does not change them."""
    fixed_draw: int | None = None
    """Use this seed's one weight draw for every context."""
    independent: bool = False
    """Draw every weight afresh for each reply, as the paper does. Slow; the reference for batched draws."""
    noise_seed: int | None = None
    """In place of the stored seed of the noise that batched draws share."""

    @model_validator(mode="after")
    def _no_contradiction(self) -> Self:
        if self.mean + (self.fixed_draw is not None) + self.independent > 1:
            raise ValueError("give only one of --mean, --fixed-draw and --independent")
        if self.mean and self.noise:
            raise ValueError("give only one of --mean and --noise")
        if self.paper and self.variety is not None:
            raise ValueError("give only one of --paper and --variety")
        if self.min_confidence and not self.confidence:
            raise ValueError("give only one of --min-confidence and --no-confidence")
        return self

    @property
    def names_a_draw(self) -> bool:
        return self.independent or self.fixed_draw is not None or self.noise_seed is not None

    def filters_off(self) -> dict[str, Any]:
        """Filters that were given their neutral value. That chooses no decoder, but undoes a stored filter."""
        return self.model_dump(
            include={"top_k", "top_p", "min_p"} - self.by_hand().keys(), exclude_unset=True
        )

    def by_hand(self) -> dict[str, Any]:
        """The fields of a `Decoder` that were set."""
        fields = self.model_dump(include=set(_BY_HAND), exclude_defaults=True)
        return {**fields, "noise": 0.0} if self.mean else fields


class ReplySelection(Settings):
    split: str = "test"
    """train, validation, test or all. Questions in a file with no splits are all answered."""
    limit: int | None = Field(None, gt=0)
    """Take a fixed random sample of this many contexts, the same for every model and seed."""
    draws: int = Field(1, gt=0)
    """Replies to each context, each with its own seed and on its own line."""
    system: str | None = None
    """A persona, in place of the corpus's and the model's."""


class LoadingSettings(Settings):
    device: str = "auto"
    """Such as cpu, cuda:1 or mps. `auto` takes CUDA when it is there."""
    dtype: Literal["float32", "bfloat16", "int8"] | None = None
    """By default float32 on a CPU, and elsewhere the type in which the model was saved. int8 is a CPU's fastest."""
    context_limit: int | None = Field(None, gt=1)
    """The most tokens in a conversation, with its reply. By default a folder's stored limit, or the whole window."""
    cache_memory: float | None = Field(None, gt=0)
    """Gigabytes for keys and values: by default a quarter of what is free. Requests that do not fit wait."""
