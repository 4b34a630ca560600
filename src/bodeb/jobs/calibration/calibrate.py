"""Run a search, and store its result in the model's folder, or for a model that has none in the user's own data."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

from bodeb.corpus import Corpus
from bodeb.engines.settings import LoadingSettings
from bodeb.jobs.calibration.confidence import fit_confidence
from bodeb.jobs.calibration.plot import plot_calibration, plot_confidence
from bodeb.jobs.calibration.settings import CalibrationSettings
from bodeb.jobs.calibration.top_k import search_top_k
from bodeb.jobs.calibration.variety import search_variety
from bodeb.models.folder import CARD, ModelCard
from bodeb.models.held_out import held_out
from bodeb.replying.replier import Replier, load_replier
from bodeb.scoring.options import ScoreOptions
from bodeb.support.errors import BodebError
from bodeb.support.files import exclusive, write_text, writing

PLOT, CONFIDENCE_PLOT = "calibration.svg", "confidence.svg"


def calibrate_model(
    source: str, corpus: Corpus, settings: CalibrationSettings, loading: LoadingSettings
) -> tuple[dict[str, Any], Path]:
    """Returns what this search stored under `calibration`, and its plot. Until it ends, nothing is changed."""
    search = settings.search_for(bool(corpus.store.report["questions"]))
    model = load_replier(source, loading)
    with closing(model.engine):
        return _calibrated(model, search, corpus, settings, loading)


def _calibrated(
    model: Replier, search: str, corpus: Corpus, settings: CalibrationSettings, loading: LoadingSettings
) -> tuple[dict[str, Any], Path]:
    folder = model.home
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise BodebError(
            f"{folder}: the result cannot be written here. Calibrate a copy that you can write to."
        )
    corpus, split = held_out(
        corpus, model.folder, None if search == "confidence" else "validation", usual="validation"
    )
    with exclusive(folder):
        decoding, before = model.card.decoding, model.card.calibration
        if search == "confidence":
            fit = fit_confidence(model, corpus, split, settings) | {"corpus_fingerprint": corpus.fingerprint}
            _store(folder, model.card, calibration=before | {"confidence": fit})
            plot_confidence(fit, folder / CONFIDENCE_PLOT)
            return {"search": search, **fit}, folder / CONFIDENCE_PLOT
        if search == "top-k":
            record = search_top_k(model, corpus, settings)
            decoding = {**decoding, "top_k": record["chosen"]["top_k"], "temperature": 1.0}
        else:
            scoring = ScoreOptions(device=loading.device, judge_dtype=settings.judge_dtype)
            record = search_variety(model, corpus, settings, scoring)
        record["corpus_fingerprint"] = corpus.fingerprint
        kept = {"confidence": before["confidence"]} if "confidence" in before else {}
        _store(folder, model.card, decoding=decoding, calibration=record | kept)
        plot_calibration(record, folder / PLOT)
    return record, folder / PLOT


def _store(folder: Path, card: ModelCard, **changes: object) -> None:
    write_text(folder / CARD, card.model_copy(update=changes).model_dump_json(indent=2) + "\n")
