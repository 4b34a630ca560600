"""How a reply is decoded: the one place where a request, the flags, the dial and stored settings are weighed."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from bodeb.engine.settings import DecodingSettings
from bodeb.models.folder import ModelCard

DEFAULT_VARIETY = 0.5


@dataclass(frozen=True)
class Decoder:
    """The fields are `DecodingSettings`'. The defaults are the paper's decoding: greedy, from one draw."""

    noise: float = 1.0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    contrast: float = 0.0
    plausible: float = 0.1
    """Under contrast or avoidance, a token needs this share of the likeliest one's probability."""
    repeat_penalty: float = 0.0
    length_bonus: float = 0.0
    candidates: int | None = None
    """None leaves it to the method."""
    avoidance: float = 0.0
    """Nats taken from a content word for each use of it. Above 0, `choices.py` chooses every token."""
    longest: int = 64
    """The most tokens in a reply, unless the settings say."""

    @property
    def is_guided(self) -> bool:
        return bool(self.contrast or self.repeat_penalty or self.length_bonus or self.avoidance)

    def dialled(self, variety: float) -> "Decoder":
        """0 is greedy at the mean, and `DEFAULT_VARIETY` this decoder."""
        if variety == 0:
            return replace(GREEDY, longest=self.longest)
        share = variety / DEFAULT_VARIETY
        if self.avoidance:
            return replace(
                self,
                noise=self.noise * share,
                temperature=self.temperature * share,
                avoidance=self.avoidance * share,
                plausible=self.plausible ** (share**0.5),
            )
        beyond = max(share - 1, 0)
        return replace(
            self,
            noise=self.noise * share,
            temperature=self.temperature * min(share, 1) + 0.6 * beyond,
            contrast=self.contrast * min(share, 1),
            plausible=self.plausible * 0.1**beyond,
            length_bonus=self.length_bonus * min(share, 1),
        )

    def for_small_talk(self) -> "Decoder":
        """For a model that knows no answers. Its blandness lies in its wording, which contrast mends best."""
        share = min(self.avoidance / UNCALIBRATED.avoidance, 1)
        return replace(
            self,
            contrast=CONTRASTIVE.contrast * share,
            length_bonus=CONTRASTIVE.length_bonus * share,
            plausible=self.plausible**0.4,
            temperature=self.temperature * CONTRASTIVE.temperature / UNCALIBRATED.temperature,
        )

    def stored(self) -> dict[str, Any]:
        """Later fields are left out at their defaults, so that a replies file keeps the name of its run."""
        later = {"avoidance": Decoder.avoidance, "longest": Decoder.longest}
        return {name: value for name, value in asdict(self).items() if (name, value) not in later.items()}


GREEDY = Decoder(noise=0.0, candidates=1)
UNCALIBRATED = Decoder(
    noise=0.0, temperature=1.5, plausible=0.003, repeat_penalty=1.5, candidates=1, avoidance=8.0, longest=512
)
CONTRASTIVE = Decoder(
    noise=0.0, temperature=0.4, contrast=0.8, repeat_penalty=2.0, length_bonus=0.5, candidates=1
)
"""What the dial turns when one of its parts is set by hand."""
_CONTRASTIVE_PARTS = {"temperature", "contrast", "repeat_penalty", "length_bonus"}
_VARIED_BY_DEFAULT = ("bodeb-m", "bodeb-g")


def default_variety(card: ModelCard) -> float | None:
    """None where a model's default is its method's published decoding, as a baseline's must be."""
    varied = "decoder" in card.calibration or (card.method in _VARIED_BY_DEFAULT and not card.decoding)
    return DEFAULT_VARIETY if varied else None


def _on_the_dial(standing: DecodingSettings, sent: dict[str, Any]) -> dict[str, Any]:
    """Clients send a temperature and filters unasked, so they steer the dial, unless plain sampling is named."""
    asked, temperature = DecodingSettings(**sent), sent.get("temperature")
    if asked.mean or asked.paper:
        return sent
    variety = asked.variety
    if variety is None:
        plain = sent.get("mean", standing.mean) or sent.get("paper", standing.paper)
        untouched = temperature is None and (standing.by_hand() or not asked.by_hand())
        if plain or untouched or (temperature == 0 and standing.fixed_draw is not None):
            return sent
        usual = standing.variety or DEFAULT_VARIETY
        points = (0, 0.7, 1, 2), (0, 0.9 * usual, usual, 1)
        variety = float(np.interp(1 if temperature is None else temperature, *points))
    dropped = {"temperature"} if variety else {"temperature", "top_k", "top_p", "min_p", "noise"}
    return {name: value for name, value in sent.items() if name not in dropped} | {"variety": variety}


def overruling(standing: DecodingSettings, sent: dict[str, Any]) -> DecodingSettings:
    """A request's fields over a server's flags, less those flags that choose another way of decoding."""
    sent = _on_the_dial(standing, sent)
    asked, overruled = DecodingSettings(**sent), set[str]()
    if asked.variety is not None or asked.paper:
        overruled = {"variety", "paper", "mean", *standing.by_hand()}
    elif asked.by_hand():
        overruled = {"variety", "paper"}
    if sent.get("abstain") is False:
        overruled |= {"min_confidence"}
    if asked.mean:
        overruled |= {"noise", "fixed_draw", "independent"}
    return DecodingSettings(**{**standing.model_dump(exclude_unset=True, exclude=overruled), **sent})


def choose_decoder(settings: DecodingSettings, card: ModelCard, *, as_in_format_1: bool = False) -> Decoder:
    """Flags that set a field by hand start from the paper's decoding, or from the dial if that is given too.

    `as_in_format_1` gives the decoder with which the first release would have begun a replies file.
    """
    by_hand = settings.by_hand()
    variety = settings.variety
    if variety is None and not (by_hand or settings.paper or settings.names_a_draw):
        variety = default_variety(card)
    if variety is not None:
        tuned = Decoder(**card.calibration["decoder"]) if "decoder" in card.calibration else UNCALIBRATED
        if tuned.avoidance and (as_in_format_1 or by_hand.keys() & _CONTRASTIVE_PARTS):
            tuned = CONTRASTIVE
        start = tuned.dialled(variety)
        if settings.names_a_draw and variety:
            start = replace(start, noise=start.noise or 1.0)
    elif settings.paper or not by_hand:
        start = _with_fields(Decoder(), DecodingSettings(**card.decoding).by_hand())
        if card.rendering == "chat" and not (
            settings.paper or settings.names_a_draw or card.decoding or as_in_format_1
        ):
            start = replace(start, longest=UNCALIBRATED.longest)
    else:
        start = Decoder()
    return replace(_with_fields(start, by_hand), **settings.filters_off())


def _with_fields(decoder: Decoder, fields: dict[str, Any]) -> Decoder:
    filters = fields.keys() & {"top_k", "top_p", "min_p"}
    implied = {"temperature": 1.0} if filters and not decoder.temperature else {}
    return replace(decoder, **{**implied, **fields})
