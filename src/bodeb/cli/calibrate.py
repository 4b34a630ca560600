"""`bodeb calibrate`."""

import json
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from rich import box
from rich.table import Table

from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.engine.settings import LoadingSettings
from bodeb.replying.calibration.settings import CalibrationSettings
from bodeb.support.terminal import printable, stdout

_SHOWN = ("avoidance", "temperature", "plausible", "repeat_penalty", "noise")


def _show_variety(record: dict[str, Any]) -> None:
    table = Table(
        "",
        "Semantic diversity",
        "Human Dist-2",
        "Coherence",
        "Human length",
        "Loops",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    for name in ("greedy", "chosen"):
        row = record[name]
        cells = (
            f"{row['semantic_diversity']:.3f}",
            f"{row['variety']:.0%}",
            f"{row['coherence']:.3f}",
            f"{row['length']:.0%}",
            f"{row['loops']:.1%}",
        )
        table.add_row(name.capitalize(), *cells)
    stdout.print(table)
    print(
        "Chosen: "
        + ", ".join(f"{name.replace('_', ' ')} {record['decoder'][name]:g}" for name in _SHOWN)
        + "."
    )
    if rule := record.get("abstention"):
        print(
            f"--abstain withholds {rule['share']:.0%} of replies by the measure {rule['measure']}. "
            f"On {rule['replies']} replies, coherence went from {rule['coherence']:.3f} to "
            f"{rule['coherence_kept']:.3f}."
        )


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
    model: Path,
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
        A model folder, from `bodeb train` or `bodeb convert`.
    corpus
        A file, a folder of splits, an archive or a known name.
    as_json
        Print every trial, as JSON.
    """
    opened = open_corpus(corpus, reading)

    from bodeb.replying.calibration.calibrate import CONFIDENCE_PLOT, PLOT, calibrate_model

    record = calibrate_model(model, opened, settings or CalibrationSettings(), loading or LoadingSettings())
    if as_json:
        print(json.dumps(record, indent=2))
        return
    if record["search"] == "confidence":
        _show_confidence(record)
        print(printable(f"The fit is stored. Its plots are in {model / CONFIDENCE_PLOT}."))
        return
    if record["search"] == "variety":
        _show_variety(record)
    else:
        print(f"Chosen: top-k {record['chosen']['top_k']}, with BLEU-2 {record['chosen']['bleu2'] or 0:.4f}.")
    print(printable(f"Stored, from {record['contexts']} validation contexts. The plot is {model / PLOT}."))
