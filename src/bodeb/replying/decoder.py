"""The one place where settings become a decoder. `mean` and `paper` choose one; all else adjusts the chosen."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from bodeb.engines.protocol import Abilities, Sampling
from bodeb.models.folder import ModelCard
from bodeb.models.methods import METHODS, SPREAD, TOP_K_OF_SPREAD
from bodeb.replying.calibration import Calibration
from bodeb.replying.settings import USUAL_VARIETY, DecodingSettings

LONGEST, LONGEST_IN_PAPERS = 512, 64
_LIKELY = Sampling(temperature=0.8, top_k=40, min_p=0.12)
"""The top-k is for a model of `--method spread` behind a server, where no card says that it is one."""
CONTRASTIVE = Sampling(temperature=0.4, contrast=0.8, phrase_penalty=2.0, length_bonus=0.5)
"""For a model that only makes small talk. Its blandness lies in its wording, which contrast mends best."""
_SMALLEST_TOP_P = 1e-9


@dataclass(frozen=True)
class Decoder:
    name: Literal["varied", "plain", "paper"]
    sampling: Sampling
    """For the varied decoder, that of a first reply where many are right."""
    longest: int = LONGEST
    """The most tokens in a reply, unless the settings say."""

    @property
    def varies(self) -> bool:
        return self.name == "varied" and self.sampling.temperature > 0


def default_name(card: ModelCard, calibration: Calibration) -> Literal["varied", "paper"]:
    """A paper's baseline keeps its published decoding, as does a model whose top-k was searched for as a paper's."""
    is_baseline = METHODS[card.method].baseline or card.decoding
    return "paper" if is_baseline and calibration.dial is None else "varied"


def _given(settings: DecodingSettings) -> dict[str, Any]:
    """The steps of sampling that were moved from their defaults, which are neutral."""
    given = settings.model_dump(include={field.name for field in fields(Sampling)}, exclude_defaults=True)
    if given.get("top_k") == -1:
        del given["top_k"]
    if given.get("top_p") == 0:  # which OpenAI takes, for the likeliest token alone
        given["top_p"] = _SMALLEST_TOP_P
    return given


def _adjusted(sampling: Sampling, settings: DecodingSettings) -> Sampling:
    given = _given(settings)
    if given.keys() & {"top_k", "top_p", "min_p"} and not sampling.temperature:
        given.setdefault("temperature", 1.0)
    return replace(sampling, **given)


def _dialled(usual: Sampling, share: float) -> Sampling:
    """`share` is 0 for greedy, 1 for `usual` and 2 for the most."""
    below, beyond = min(share, 1), max(share - 1, 0)
    if not share:
        return Sampling()
    return replace(
        usual,
        noise=usual.noise * share,
        temperature=usual.temperature * below + 0.6 * beyond,
        contrast=usual.contrast * below,
        plausible=usual.plausible * 0.1**beyond,
        length_bonus=usual.length_bonus * below,
    )


def _varied(
    settings: DecodingSettings, card: ModelCard, calibration: Calibration, engine: Abilities
) -> Sampling:
    variety, temperature = settings.variety, settings.temperature
    if variety and temperature is not None:  # clients send it unasked
        variety = float(np.interp(temperature, (0, 0.7, 1, 2), (0, 0.9 * variety, variety, 1)))
    point = np.interp(variety, (0, USUAL_VARIETY, 1), (0, calibration.dial or USUAL_VARIETY, 1))
    usual = _LIKELY
    if engine.is_local and not engine.follows_instructions:
        usual = calibration.small_talk or replace(CONTRASTIVE, exact_quotes=True)
    if card.method == SPREAD:
        usual = replace(usual, top_k=TOP_K_OF_SPREAD)
    given = {name: value for name, value in _given(settings).items() if name != "temperature"}
    if settings.independent or settings.fixed_draw is not None:
        given.setdefault("noise", card.usual_noise)
    return replace(_dialled(usual, float(point) / USUAL_VARIETY), **given)


def choose_decoder(
    settings: DecodingSettings, card: ModelCard, calibration: Calibration, engine: Abilities
) -> Decoder:
    name = "paper" if settings.paper else "plain" if settings.mean else default_name(card, calibration)
    if name == "varied":
        return Decoder("varied", _varied(settings, card, calibration, engine))
    noise = 0.0 if settings.mean else card.usual_noise
    sampling = Sampling(noise=noise, candidates=None) if engine.is_local else Sampling()
    if card.method == SPREAD:
        sampling = replace(sampling, top_k=TOP_K_OF_SPREAD)
    if name == "paper":
        sampling = _adjusted(sampling, DecodingSettings(**card.decoding))
    sampling, share = _adjusted(sampling, settings), settings.variety / USUAL_VARIETY
    sampling = replace(sampling, noise=sampling.noise * share, temperature=sampling.temperature * share)
    return Decoder("paper", sampling, LONGEST_IN_PAPERS) if name == "paper" else Decoder("plain", sampling)
