"""The settings of an ordinary sampler that come closest to a model's own decoding."""

from dataclasses import dataclass

from bodeb.engine.decoder import Decoder


@dataclass(frozen=True)
class Sampling:
    """Under llama.cpp's names. All are written, since each runtime has other defaults. These are greedy."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repeat_penalty: float = 1.0


def closest_sampling(decoder: Decoder) -> Sampling:
    return Sampling(decoder.temperature, decoder.top_k, decoder.top_p, decoder.min_p)
