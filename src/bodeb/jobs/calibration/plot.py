"""What a calibration tried and what it chose, as an SVG."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bodeb.support.files import write_text
from bodeb.support.plots import COLOURS, GREY, svg

_OTHER, _CHOSEN = COLOURS[:2]


def _variety(axes: Axes, record: dict[str, Any]) -> None:
    points = sorted([record["greedy"], *record["trials"]], key=lambda point: -point["semantic_diversity"])
    front = [p for at, p in enumerate(points) if all(p["coherence"] > q["coherence"] for q in points[:at])]
    axes.plot(
        *zip(*((p["semantic_diversity"], p["coherence"]) for p in front), strict=True),
        color=_OTHER,
        alpha=0.4,
    )
    for label, colour, shown in (
        ("Tried", _OTHER, record["trials"]),
        ("Greedy", "black", [record["greedy"]]),
        ("Chosen", _CHOSEN, [record["chosen"]]),
    ):
        x, y, error = (
            [point[key] for point in shown] for key in ("semantic_diversity", "coherence", "coherence_error")
        )
        axes.errorbar(x, y, error, fmt="o", color=colour, elinewidth=0.6, label=label)
    axes.axhline(record["least_coherence"], color=GREY, linestyle="--", linewidth=1, label="Coherence budget")
    axes.set(xlabel="Semantic diversity between two siblings", ylabel="Coherence (± one standard error)")


def _top_k(axes: Axes, record: dict[str, Any]) -> None:
    for label, colour, shown in (
        ("Tried", _OTHER, record["trials"]),
        ("Chosen", _CHOSEN, [record["chosen"]]),
    ):
        axes.plot(
            [p["top_k"] for p in shown], [p["bleu2"] or 0 for p in shown], "o", color=colour, label=label
        )
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="k (0 keeps every token)", ylabel="BLEU-2")


def plot_calibration(record: dict[str, Any], out: Path) -> None:
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.add_subplot()
    (_variety if record["search"] == "variety" else _top_k)(axes, record)
    axes.set_title(f"Calibration on {record['contexts']:,} validation contexts", loc="left")
    _save(figure, out)


def plot_confidence(fit: dict[str, Any], out: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    bins, covered = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    _, said, found = zip(*fit["reliability"], strict=True)
    bins.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1, label="Ideal")
    bins.plot(said, found, "o-", color=_OTHER, label="Bins of equal count")
    bins.set(xlabel="Confidence", ylabel="Share that is right")
    bins.set_title(f"Reliability: ECE {fit['ece']:.3f}", loc="left")
    answered, accuracy = zip(*fit["coverage"], strict=True)
    covered.plot(
        [count / fit["questions"] for count in answered], accuracy, color=_OTHER, label="Each threshold"
    )
    if fit["wanted_accuracy"]:
        covered.axhline(fit["wanted_accuracy"], color=GREY, linestyle="--", linewidth=1, label="Wanted")
    if at := fit.get("at_threshold"):
        error = [[abs(end - at["accuracy"])] for end in at["interval"]]
        covered.errorbar(
            at["answered"] / fit["questions"],
            at["accuracy"],
            error,
            fmt="o",
            color=_CHOSEN,
            label="--abstain",
        )
    covered.set(
        xlabel="Share of questions answered",
        ylabel="Share of those that is right",
        xlim=(0, 1.02),
        ylim=(0, 1.02),
    )
    covered.set_title(f"Accuracy against coverage, on {fit['questions']:,} questions", loc="left")
    _save(figure, out)


def _save(figure: Figure, out: Path) -> None:
    for axes in figure.axes:
        axes.legend(frameon=False)
    write_text(out, svg(figure))
