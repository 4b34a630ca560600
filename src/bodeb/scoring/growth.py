"""How the number of different answers grows with the number of draws, so that a user can see when to stop."""

from collections.abc import Collection, Hashable, Sequence
from itertools import count, takewhile
from statistics import fmean

from bodeb.scoring.metrics.variety import answer_classes, pairs_among_draws
from bodeb.scoring.sample import Sample


def _steps(most: int) -> list[int]:
    """1, 2, 5, 10, 20, 50 and so on, and last `most`."""
    round_numbers = (digit * 10**power for power in count() for digit in (1, 2, 5))
    return [*takewhile(lambda step: step < most, round_numbers), most]


def _as_drawn(sample: Sample, rows: list[int], classes: Sequence[Hashable]) -> list[Hashable]:
    """A file may have been shuffled or sorted since."""
    draws = [str(sample.replies[row].extra.get("draw")) for row in rows]
    if not all(map(str.isdecimal, draws)):
        return list(classes)
    return [classes[at] for at in sorted(range(len(rows)), key=lambda at: int(draws[at]))]


def growth(sample: Sample, metrics: Collection[str]) -> dict[str, list[float]]:
    """At each number of `draws`, the mean count among a context's first replies. Empty without several draws.

    Replies are put into classes once, so a curve never falls. A context that has run
    dry keeps its last count. `different_answers` needs models, so it comes only with `distinct_answers`.
    """
    if not sample.has_draws():
        return {}
    groups = [rows for rows in sample.groups if len(rows) > 1]
    classes: dict[str, list[Sequence[Hashable]]] = {
        "different_replies": [[tuple(sample.words[row]) for row in rows] for rows in groups]
    }
    if "distinct_answers" in metrics:
        likeness = sample.once(pairs_among_draws).likeness
        classes["different_answers"] = [answer_classes(likeness[rows[0]]).tolist() for rows in groups]
    steps = _steps(max(map(len, groups)))
    curves: dict[str, list[float]] = {"draws": [*steps]}
    for name, found in classes.items():
        drawn = [_as_drawn(sample, rows, each) for rows, each in zip(groups, found, strict=True)]
        curves[name] = [fmean(len(set(each[:step])) for each in drawn) for step in steps]
    return curves
