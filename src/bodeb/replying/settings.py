"""How replies are decoded. Each field is declared here once, as a flag, a keyword and a field of a request."""

import secrets
from typing import Any, Self

from pydantic import Field, model_validator

from bodeb.support.settings import Settings

USUAL_VARIETY = 0.5
FALLBACK = "Sorry, I don't know what to say to that."


class ClientSettings(Settings):
    """Those that a client of `bodeb serve` may send too."""

    variety: float = Field(USUAL_VARIETY, ge=0, le=1)
    """From 0, which is greedy, to 1."""
    mean: bool = False
    """Choose the plain decoder: greedy, or sampling at `--temperature`, with no weight noise."""
    paper: bool = False
    """Choose the method's published decoder. For BODEB: greedy, from one weight draw for each context."""
    seed: int = Field(0, ge=-(2**63), lt=2**64)
    """With the context, fixes each reply. -1 is random."""
    temperature: float | None = Field(None, ge=0, le=100)
    """With `--mean` or `--paper`, sample at it. Otherwise it steers the variety: 0 is greedy, 1 usual, 2 the most."""
    top_k: int = Field(0, ge=-1, lt=2**31)
    """Sample among the k likeliest tokens; 0 and -1 keep all."""
    top_p: float = Field(1.0, ge=0, le=1)
    """Sample among the likeliest tokens that together reach this probability."""
    min_p: float = Field(0.0, ge=0, le=1)
    """Sample among tokens with at least this share of the likeliest one's probability."""
    repeat_penalty: float = Field(1.0, gt=0, le=100)
    """A factor against each of the last 64 tokens, as in llama.cpp."""
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    """Nats taken from a token that the reply has used."""
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    """Nats taken from a token for each time that the reply has used it."""
    noise: float | None = Field(None, ge=0, le=100)
    """Add this multiple of the model's weight noise. `--paper` has 1, or more where training shrank it, and the
    other decoders none."""
    contrast: float = Field(0.0, ge=0, le=100)
    """Favour plausible tokens that the context makes likelier than they are without it."""
    phrase_penalty: float = Field(0.0, ge=0, le=100)
    """Nats taken from a token for each token of a phrase that it would repeat."""
    length_bonus: float = Field(0.0, ge=-100, le=100)
    """Nats taken from ending the reply."""
    candidates: int | None = Field(None, gt=0)
    """Write this many replies, and keep the one that the model ranks first."""
    max_new_tokens: int | None = Field(None, gt=0)
    """The longest reply, in tokens; at most half the window. By default 512, or 64 for `--paper`."""
    confidence: bool = True
    """Estimate the chance that each reply is right. It needs no further pass."""
    min_confidence: float | None = Field(None, ge=0, le=1)
    """Give the fallback in place of a reply whose confidence is lower."""
    abstain: bool = False
    """Give the fallback below the threshold that `bodeb calibrate --accuracy` stored."""
    fallback: str = Field(FALLBACK, max_length=1000)
    """The reply given in place of one that is withheld."""
    uncertainty: bool = False
    """Measure total, aleatoric and epistemic uncertainty, in one more pass under eight draws."""


class DecodingSettings(ClientSettings):
    batch_size: int | None = Field(None, gt=0)
    """Replies in progress at once. By default, as many as keep the engine busy."""
    fixed_draw: int | None = None
    """Use this seed's one weight draw for every context."""
    independent: bool = False
    """Draw every weight afresh for each reply, as the paper does. Slow; the reference for batched draws."""
    noise_seed: int | None = None
    """In place of the stored seed of the noise that batched draws share."""

    def model_post_init(self, _: Any) -> None:
        """A seed of -1 becomes a random one that counts as not given, so that a server draws one for each request."""
        if self.seed == -1:
            self.__dict__["seed"] = secrets.randbits(31)
            self.model_fields_set.discard("seed")

    @model_validator(mode="after")
    def _no_contradiction(self) -> Self:
        if self.mean + (self.fixed_draw is not None) + self.independent > 1:
            raise ValueError("give only one of --mean, --fixed-draw and --independent")
        if self.mean and self.noise:
            raise ValueError("give only one of --mean and --noise")
        if self.min_confidence and not self.confidence:
            raise ValueError("give only one of --min-confidence and --no-confidence")
        return self

    def overruled_by(self, sent: dict[str, Any]) -> "DecodingSettings":
        """A request's fields over a server's flags. One that names a decoder drops the flags for another."""
        own = self.model_dump(exclude_defaults=True)
        for name, rivals in (("mean", ("paper", "noise", "fixed_draw", "independent")), ("paper", ("mean",))):
            if sent.get(name) and not own.get(name):
                own = {
                    key: value for key, value in own.items() if key not in (*rivals, "variety", "temperature")
                }
        return DecodingSettings(**own | sent)


class ReplySelection(Settings):
    split: str = "test"
    """train, validation, test or all. Questions in a file with no splits are all answered."""
    limit: int | None = Field(None, gt=0)
    """Take a fixed random sample of this many contexts, the same for every model and seed."""
    draws: int = Field(1, gt=0)
    """Replies to each context, each on its own line. Raise it, and the same command adds to the file."""
    unique: bool = False
    """Take every prompt for an open one, and write no repeats, within a prompt or across the file."""
    system: str | None = None
    """A persona, in place of the corpus's and the model's."""
