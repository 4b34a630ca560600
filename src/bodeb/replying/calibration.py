"""What `bodeb calibrate` has stored for a model, by this release or an earlier one, and where."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import BaseModel, Field, FiniteFloat

from bodeb.engines.protocol import Abilities, Sampling
from bodeb.models.folder import ModelCard, blaming_the_card
from bodeb.replying.confidence import ReplySignals
from bodeb.replying.settings import USUAL_VARIETY, DecodingSettings


@dataclass(frozen=True)
class Calibration:
    dial: float | None = None
    """The point of the uncalibrated dial to which its middle has moved."""
    small_talk: Sampling | None = None
    weights: dict[str, float] | None = None
    """Of the confidence's signals."""
    threshold: float | None = None
    had_a_rule: bool = False
    """It withheld replies by a measure of uncertainty, which can no longer be done."""


class _Fit(BaseModel, strict=True):
    weights: dict[str, FiniteFloat]
    threshold: float | None = Field(None, ge=0, le=1)


class _Dial(BaseModel, strict=True):
    dial: float | None = Field(None, gt=0, le=1)


class _EarlierDecoder(BaseModel, strict=True, extra="forbid", allow_inf_nan=False):
    """As releases numbered 0.1.0 stored it. The second had `avoidance`, and 1.5 as its usual temperature."""

    noise: float = Field(1.0, ge=0)
    temperature: float = Field(0.0, ge=0)
    top_k: int = Field(0, ge=0)
    top_p: float = Field(1.0, gt=0, le=1)
    min_p: float = Field(0.0, ge=0, le=1)
    contrast: float = Field(0.0, ge=0)
    plausible: float = Field(0.1, gt=0)
    phrase_penalty: float = Field(0.0, ge=0, alias="repeat_penalty")
    length_bonus: float = 0.0
    candidates: int | None = Field(None, gt=0)
    avoidance: float = 0.0
    longest: int = 64


def _migrated(stored: Any) -> Calibration:
    earlier = _EarlierDecoder.model_validate(stored)
    if earlier.avoidance:
        return Calibration(dial=min(max(USUAL_VARIETY * earlier.temperature / 1.5, 0.1), 1))
    return Calibration(USUAL_VARIETY, Sampling(**earlier.model_dump(exclude={"avoidance", "longest"})))


def read_calibration(home: Path, card: ModelCard) -> Calibration:
    """It is checked when the model is opened, and not at its first reply."""
    stored = card.calibration
    with blaming_the_card(home, "decoding"):
        DecodingSettings(**card.decoding)
    with blaming_the_card(home, "calibration.decoder" if "decoder" in stored else "calibration"):
        found = _migrated(stored["decoder"]) if "decoder" in stored else Calibration(_Dial(**stored).dial)
    if "confidence" in stored:
        with blaming_the_card(home, "calibration.confidence"):
            fit = _Fit.model_validate(stored["confidence"])
            if not fit.weights.keys() <= set(ReplySignals._fields):
                raise ValueError(f"the weights must be among {', '.join(ReplySignals._fields)}")
        found = replace(found, weights=fit.weights, threshold=fit.threshold)
    return replace(found, had_a_rule="abstention" in stored)


def home_elsewhere(engine: Abilities) -> Path:
    """The folder for the card of a model that has none: by the weights, so that a changed port loses nothing."""
    digest = hashlib.sha256(f"{engine.name} {engine.model}".encode()).hexdigest()[:16]
    return platformdirs.user_data_path("bodeb") / "calibrations" / digest
