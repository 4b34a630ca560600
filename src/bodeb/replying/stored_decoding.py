"""What a card says about decoding, checked when the model is opened and not at its first reply."""

import json
from pathlib import Path

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter

from bodeb.engine.decoder import Decoder
from bodeb.engine.settings import DecodingSettings
from bodeb.models.folder import ModelCard, blaming_the_card
from bodeb.replying.confidence import ReplySignals
from bodeb.replying.messages import MEASURES


class _AbstentionRule(BaseModel, strict=True):
    measure: str
    threshold: FiniteFloat


class _ConfidenceFit(BaseModel, strict=True):
    weights: dict[str, FiniteFloat]
    threshold: float | None = Field(None, ge=0, le=1)


def check_decoding(folder: Path, card: ModelCard) -> None:
    with blaming_the_card(folder, "decoding"):
        DecodingSettings(**card.decoding)
    with blaming_the_card(folder, "calibration.decoder"):
        tuned = card.calibration.get("decoder", {})
        TypeAdapter(Decoder).validate_json(json.dumps(tuned), strict=True)  # the types
        Decoder(**tuned)  # the names
        DecodingSettings.taken_from(tuned)  # the ranges
    with blaming_the_card(folder, "calibration.abstention"):
        rule = card.calibration.get("abstention")
        if rule is not None and _AbstentionRule.model_validate(rule).measure not in MEASURES:
            raise ValueError(f"the measure must be one of {', '.join(MEASURES)}")
    with blaming_the_card(folder, "calibration.confidence"):
        fit = _ConfidenceFit.model_validate(card.calibration.get("confidence", {"weights": {}}))
        if not fit.weights.keys() <= set(ReplySignals._fields):
            raise ValueError(f"the weights must be among {', '.join(ReplySignals._fields)}")
