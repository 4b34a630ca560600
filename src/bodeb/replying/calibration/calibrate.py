"""Run a search, and store its result in the model folder."""

import os
import shlex
from pathlib import Path
from typing import Any

from bodeb.corpus import Corpus
from bodeb.engine.settings import LoadingSettings
from bodeb.models.folder import CARD, ModelCard, read_card
from bodeb.replying.calibration.confidence import fit_confidence
from bodeb.replying.calibration.plot import plot_calibration, plot_confidence
from bodeb.replying.calibration.settings import CalibrationSettings
from bodeb.replying.calibration.top_k import search_top_k
from bodeb.replying.calibration.variety import VarietySearch
from bodeb.replying.loading import load_replier
from bodeb.scoring.options import ScoreOptions
from bodeb.support.errors import BodebError
from bodeb.support.files import exclusive, write_text

PLOT, CONFIDENCE_PLOT = "calibration.svg", "confidence.svg"


def calibrate_model(
    folder: Path, corpus: Corpus, settings: CalibrationSettings, loading: LoadingSettings
) -> dict[str, Any]:
    """Returns what this search stored under `calibration`. Until it ends, the folder is untouched."""
    search = settings.search_for(bool(corpus.store.report["questions"]))
    if read_card(folder) is None:
        raise BodebError(
            f"{folder}: not a bodeb model folder, so there is nowhere to store the result. "
            f"Check the path, or make one: bodeb convert {shlex.quote(str(folder))} --out DIR"
        )
    if not os.access(folder, os.W_OK):
        raise BodebError(
            f"{folder}: the result cannot be written here. Calibrate a copy that you can write to."
        )
    corpus.warn_of_leaks("validation")
    with exclusive(folder):
        model = load_replier(folder, loading)
        decoding, before = model.card.decoding, model.card.calibration
        if search == "confidence":
            fit = fit_confidence(model, corpus, settings) | {"corpus_fingerprint": corpus.fingerprint}
            _store(folder, model.card, calibration=before | {"confidence": fit})
            plot_confidence(fit, folder / CONFIDENCE_PLOT)
            return {"search": search, **fit}
        if search == "top-k":
            record = search_top_k(model, corpus, settings)
            decoding = {**decoding, "top_k": record["chosen"]["top_k"], "temperature": 1.0}
        else:
            scoring = ScoreOptions(device=loading.device, judge_dtype=settings.judge_dtype)
            record = VarietySearch(model, settings, scoring).run(corpus)
        record["corpus_fingerprint"] = corpus.fingerprint
        kept = {"confidence": before["confidence"]} if "confidence" in before else {}
        _store(folder, model.card, decoding=decoding, calibration=record | kept)
        plot_calibration(record, folder / PLOT)
    return record


def _store(folder: Path, card: ModelCard, **changes: object) -> None:
    write_text(folder / CARD, card.model_copy(update=changes).model_dump_json(indent=2) + "\n")
