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
    """Choose a model's decoding on validation dialogues, and store it. Every other command then uses it.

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

    from bodeb.replying.calibration.calibrate import PLOT, calibrate_model

    record = calibrate_model(model, opened, settings or CalibrationSettings(), loading or LoadingSettings())
    if as_json:
        print(json.dumps(record, indent=2))
        return
    if record["search"] == "variety":
        _show_variety(record)
    else:
        print(f"Chosen: top-k {record['chosen']['top_k']}, with BLEU-2 {record['chosen']['bleu2'] or 0:.4f}.")
    print(printable(f"Stored, from {record['contexts']} validation contexts. The plot is {model / PLOT}."))
