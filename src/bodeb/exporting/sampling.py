"""The settings of an ordinary sampler that come closest to a model's own decoding."""

from dataclasses import dataclass

from bodeb.engine.decoder import DEFAULT_VARIETY, choose_decoder, default_variety
from bodeb.engine.settings import DecodingSettings
from bodeb.models.folder import ModelCard

# For the middle of the dial, from `benchmarks/exports.py search`.
_TEMPERATURE, _MIN_P = 1.5, 0.3


@dataclass(frozen=True)
class Sampling:
    """Under llama.cpp's names. All are written, since each runtime has other defaults. These are greedy."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    """Applied before the temperature, as in llama.cpp. bodeb, transformers and vLLM apply it after."""
    repeat_penalty: float = 1.0


def closest_sampling(card: ModelCard, variety: float | None, draw: int | None) -> Sampling:
    """Off the dial, as a draw is by default, the method's published decoding."""
    if variety is None and draw is None:
        variety = default_variety(card)
    if variety is not None:
        share = variety / DEFAULT_VARIETY
        return Sampling(_TEMPERATURE * share, min_p=_MIN_P**share) if variety else Sampling()
    own = choose_decoder(DecodingSettings(paper=True), card)
    return Sampling(own.temperature, own.top_k, own.top_p, own.min_p and own.min_p**own.temperature)
