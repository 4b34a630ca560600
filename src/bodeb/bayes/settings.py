"""What is Bayesian, how wide it starts, and what it is pulled towards."""

from typing import Any, Literal

from pydantic import Field, field_validator

from bodeb.support.settings import Settings

Role = Literal["attn", "fc", "proj", "head"]
ROLES: tuple[Role, ...] = ("attn", "fc", "proj", "head")


class BayesSettings(Settings):
    """A method sets its own defaults (`bodeb.models.methods`); those shown here are `bodeb-m`'s."""

    layers: tuple[Role, ...] = Field(("attn", "fc", "head"), min_length=1)
    """The layers that become Gaussian, with commas between: query, key and value (attn), the first
    feed-forward layer (fc), both output projections (proj) and the LM head (head). `moped` takes all four."""
    layer_pattern: tuple[str, ...] = ()
    """ROLE=GLOB, such as `attn=*.Wqkv`: the modules that play a role in an architecture bodeb does not know."""
    block_probability: float = Field(1.0, gt=0, le=1)
    """Make each block Bayesian with this probability."""
    alpha: float = Field(0.05, gt=0)
    """A weight's standard deviation starts at alpha * |weight| / the position of its block."""
    schedule: Literal["depth", "opposite", "weights-only", "bias-only", "none"] = "depth"
    """Where the position divides: everywhere, counted from the last block, in weights, in biases, or nowhere."""
    head_position: float = Field(1.0, gt=0)
    """The position given to the LM head."""
    delta: float = Field(0.5, gt=0)
    """For `moped`: a weight's standard deviation starts at delta * |weight|."""
    eta: float = Field(0.5, ge=0, le=1)
    """For `bodeb-m`: the weight of the prior's wider component."""
    mixture: Literal["collapsed", "exact"] = "collapsed"
    """For `bodeb-m`: one Gaussian with the mixture's variance (equations 12 to 15), or equation 11 itself."""
    kl_scaling: Literal["elbo", "tensor-mean"] = "elbo"
    """Divide the summed KL by the corpus's scored tokens (elbo), or average it within each tensor and divide by
    the replies in an update (tensor-mean, the default of `moped`)."""
    kl_weight: float = Field(1.0, ge=0)
    """Multiplies the scaled KL."""

    @field_validator("layers", mode="before")
    @classmethod
    def _split_at_commas(cls, layers: Any) -> Any:
        listed = [layers] if isinstance(layers, str) else layers
        return tuple(role.strip().lower() for entry in listed for role in str(entry).split(","))

    @field_validator("layer_pattern")
    @classmethod
    def _patterns_name_a_role(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            role, _, glob = pattern.partition("=")
            if role not in ("attn", "fc", "proj") or not glob:
                raise ValueError("write attn=GLOB, fc=GLOB or proj=GLOB")
        return patterns


class ConversionSettings(Settings):
    method: Literal["bodeb-m", "bodeb-g", "moped"] = "bodeb-m"
    """Whose layers and scales to use. Untrained, `bodeb-m` and `bodeb-g` are the same."""
    seed: int = 0
    """Fixes the noise that draws share, and the blocks that `--block-probability` chooses."""
    system: str | None = None
    """A persona to store with the model."""
