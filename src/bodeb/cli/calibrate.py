"""`bodeb calibrate`."""

import json
from typing import Annotated, Any

from cyclopts import Parameter

from bodeb.cli.tables import print_table
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.engines.settings import LoadingSettings
from bodeb.jobs.calibration.settings import CalibrationSettings
from bodeb.support.terminal import printable

_COLUMNS = {
    "Semantic diversity": "{semantic_diversity:.3f}",
    "Human Dist-2": "{variety:.0%}",
    "Coherence": "{coherence:.3f}",
    "Human length": "{length:.0%}",
    "Loops": "{loops:.1%}",
}


def _show_variety(record: dict[str, Any]) -> None:
    def row(name: str) -> list[str]:
        return [name.capitalize(), *(form.format_map(record[name]) for form in _COLUMNS.values())]

    print_table(["", *_COLUMNS], map(row, ("greedy", "chosen")))
    print(f"The default is now what --variety {record['dial']:g} was before any calibration.")


def _show_confidence(fit: dict[str, Any]) -> None:
    print(
        f"{fit['accuracy']:.0%} of {fit['questions']:,} questions were answered rightly. On questions left out of the "
        f"fit, the confidence has an AUROC of {fit['auroc']:.2f} and an ECE of {fit['ece']:.3f}."
    )
    at = fit.get("at_threshold", fit["most_accurate"])
    leaves = (
        f"{at['answered']:,} of {fit['questions']:,} questions answered, {at['accuracy']:.0%} of them rightly "
        f"(95% interval: {at['interval'][0]:.0%} to {at['interval'][1]:.0%})"
    )
    if "threshold" in fit:
        print(f"--abstain withholds replies below {at['threshold']:.3f}. That leaves {leaves}.")
    elif fit["wanted_accuracy"]:
        print(
            f"An accuracy of {fit['wanted_accuracy']:.0%} cannot be had, so no threshold is set. "
            f"The best leaves {leaves}."
        )
    else:
        print("--accuracy would also set a threshold for --abstain.")


def calibrate(
    model: str,
    corpus: str,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
    settings: Annotated[CalibrationSettings | None, Parameter(name="*", group="Search")] = None,
    loading: Annotated[LoadingSettings | None, Parameter(name="*", group="Hardware")] = None,
    reading: Annotated[CorpusOptions | None, Parameter(name="*", group="Reading the corpus")] = None,
) -> None:
    """Choose a model's decoding on conversations, or fit its confidence on questions. Other commands then use it.

    Parameters
    ----------
    model
        A model folder, a Hub name, a GGUF file or a server's address.
    corpus
        A file, a folder of splits, an archive or a known name.
    as_json
        Print every trial, as JSON.
    """
    opened = open_corpus(corpus, reading)

    from bodeb.jobs.calibration.calibrate import calibrate_model

    record, plot = calibrate_model(
        model, opened, settings or CalibrationSettings(), loading or LoadingSettings()
    )
    if as_json:
        print(json.dumps(record, indent=2))
        return
    if record["search"] == "confidence":
        _show_confidence(record)
        print(printable(f"The fit is stored. Its plots are in {plot}."))
        return
    if record["search"] == "variety":
        _show_variety(record)
    else:
        print(f"Chosen: top-k {record['chosen']['top_k']}, with BLEU-2 {record['chosen']['bleu2'] or 0:.4f}.")
    print(printable(f"Stored, from {record['contexts']} validation contexts. The plot is {plot}."))
