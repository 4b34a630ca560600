"""Sampler settings that mean the same in every runtime."""

from dataclasses import asdict, dataclass

from bodeb.models.folder import ModelCard
from bodeb.models.methods import SPREAD, TOP_K_OF_SPREAD

_WIDEST_MIN_P = 0.01
_MIN_P_OF_SPREAD = 0.7
"""Nearly greedy, but for where the model has levelled its logits. Chosen on validation questions."""


@dataclass(frozen=True)
class SamplerDefaults:
    """Under llama.cpp's names. All are written, since each runtime has other defaults. These are greedy."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repeat_penalty: float = 1.0

    def __str__(self) -> str:
        changed = (
            f"{name} {value:g}"
            for name, value in asdict(self).items()
            if value != getattr(SamplerDefaults, name)
        )
        return f"sampling at {', '.join(changed)}" if self.temperature else "greedy decoding"


def sampling_of(card: ModelCard, variety: float | None) -> SamplerDefaults:
    """Greedy unless asked or taught, since a sampler gives up right answers to questions that have only one.

    llama.cpp filters before the temperature and Ollama after it, so a filter on probability gets a temperature of 1.
    """
    most = TOP_K_OF_SPREAD if card.method == SPREAD else 0
    if variety is not None:
        return SamplerDefaults(1.0, most, min_p=_WIDEST_MIN_P**variety) if variety else SamplerDefaults()
    if most and not card.decoding:
        return SamplerDefaults(1.0, most, min_p=_MIN_P_OF_SPREAD)
    top_k, top_p, min_p = (
        card.decoding.get(name, getattr(SamplerDefaults, name)) for name in ("top_k", "top_p", "min_p")
    )
    by_probability = top_p < 1 or min_p > 0
    temperature = card.decoding.get("temperature")
    if temperature is None:
        temperature = float(bool(top_k or by_probability))
    if not temperature:
        return SamplerDefaults()
    return SamplerDefaults(1.0 if by_probability else temperature, top_k or most, top_p, min_p**temperature)
