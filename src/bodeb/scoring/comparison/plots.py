"""The geometry of the report's plots, in pixels. The page's template draws them as SVG."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bodeb.scoring.comparison.findings import Cell, Findings
from bodeb.scoring.words import words

WIDTH, HEIGHT = 1040, 460
LEFT, RIGHT, TOP, BOTTOM = 64, WIDTH - 16, 12, HEIGHT - 48
_LETTER_WIDTH, _LINE_HEIGHT = 7, 15
_MOST_BARS = 30
_COHERENCE = ("coherence", "pmi", "sense", "similarity", "ue", "bleu2", "rouge2")
_DIVERSITY = ("dist2", "dist1", "dist3", "mattr", "mtld", "hdd", "vendi", "distinct_replies")
_LONGEST_LABEL = 39
_SETTING = re.compile(
    r"(?<![a-z])(t|p|k|temp|temperature|top[pk]|minp|nucleus|typical|penalty|variety|noise|alpha|sigma|scale)[\W_]?$",
    re.IGNORECASE,
)
_NAME_PART = re.compile(r"(?:[^\W_]|\.(?=\d)){1,12}[\W_]?|.", re.DOTALL)

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Axis:
    metric: str
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, metric: str, cells: Iterable[Cell], start: float, end: float) -> "Axis":
        values = [value for cell in cells for value in (cell.value, cell.low, cell.high) if value is not None]
        room = (max(values) - min(values)) * 0.08 or 0.05
        return cls(metric, min(values) - room, max(values) + room, start, end)

    def pixel(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def span(self, cell: Cell) -> list[float]:
        """The pixels of a score and of its interval's two ends."""
        return [self.pixel(cell.value or 0 if at is None else at) for at in (cell.value, cell.low, cell.high)]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        rough = (self.high - self.low) / 8
        power = math.floor(math.log10(rough))
        step = next(size * 10.0**power for size in (1, 2, 5, 10) if size * 10.0**power >= rough)
        digits = max(-math.floor(math.log10(step) + 1e-9), 0)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self.pixel(count * step), f"{count * step:.{digits}f}") for count in counts]


@dataclass(frozen=True)
class Point:
    name: str
    x: list[float]
    y: list[float]
    label: str
    label_at: tuple[float, float]


@dataclass(frozen=True)
class Scatter:
    x: Axis
    y: Axis
    points: list[Point]
    curves: list[list[Point]]


def sweeps(names: Iterable[str]) -> dict[str, list[tuple[str, str]]]:
    """Names that differ only in a last number, as (name, number) in rising order, by what they share.

    `top_k=5` and `temperature-0.7` are settings. `run1`, `seed=2` and `gpt-3.5` are not.
    """
    families = defaultdict(list)
    for name in names:
        if found := re.fullmatch(r"(.*?)(\d+(?:\.\d+)?)", name):
            families[found[1]].append((name, found[2]))
    return {
        stem: sorted(members, key=lambda member: float(member[1]))
        for stem, members in families.items()
        if len(members) > 1
        and "seed" not in stem.lower()[-5:]
        and (stem.endswith("=") or (_SETTING.search(stem) and any("." in number for _, number in members)))
    }


def short_names(names: Iterable[str], longest: int) -> dict[str, str]:
    """A label for each name, and no two alike. A long name loses first the words that most others have too."""
    parts = {name: _NAME_PART.findall(name) for name in names}
    holders = Counter(part for own in parts.values() for part in set(own))
    labels = {name: name for name in parts}
    for name, own in parts.items():
        for *_, at in sorted((-holders[part], abs(at - len(own) / 2), at) for at, part in enumerate(own)):
            shorter = [*own[:at], "…", *own[at + 1 :]]
            label = re.sub("…+", "…", "".join(shorter))
            if len(labels[name]) > longest and label not in labels.values():
                own, labels[name] = shorter, label
    return labels


def trade_off(comparison: Findings) -> Scatter | None:
    """Coherence against diversity, or the nearest metrics to them that were computed."""
    across = next((name for name in _DIVERSITY if name in comparison.defined_metrics), None)
    up = next((name for name in _COHERENCE if name in comparison.defined_metrics), None)
    if across is None or up is None:
        return None
    pairs = {name: (system.scores[across], system.scores[up]) for name, system in comparison.systems.items()}
    pairs = {name: pair for name, pair in pairs.items() if all(cell.value is not None for cell in pair)}
    if not pairs:
        return None
    x = Axis.around(across, (pair[0] for pair in pairs.values()), LEFT, RIGHT)
    y = Axis.around(up, (pair[1] for pair in pairs.values()), BOTTOM, TOP)
    spans = {name: (x.span(pair[0]), y.span(pair[1])) for name, pair in pairs.items()}
    families = sweeps(pairs).values()
    labels = short_names(pairs, _LONGEST_LABEL)
    labels |= {name: number for members in families for name, number in members[:-1]}
    taken: list[Box] = [(xs[0] - 6, ys[0] - 6, xs[0] + 6, ys[0] + 6) for xs, ys in spans.values()]
    points = {}
    for name, (xs, ys) in spans.items():
        points[name] = Point(name, xs, ys, labels[name], _place_label(labels[name], xs[0], ys[0], taken))
    return Scatter(x, y, list(points.values()), [[points[name] for name, _ in each] for each in families])


def _place_label(label: str, x: float, y: float, taken: list[Box]) -> tuple[float, float]:
    """The nearest corner of a point that is inside the plot and free, which is then marked as taken."""
    width = len(label) * _LETTER_WIDTH

    def clashes(box: Box) -> int:
        outside = box[0] < LEFT or box[2] > RIGHT or box[1] < TOP or box[3] > BOTTOM
        return 99 * outside + sum(
            box[0] < b[2] and b[0] < box[2] and box[1] < b[3] and b[1] < box[3] for b in taken
        )

    boxes = [
        (left, top, left + width, top + _LINE_HEIGHT)
        for gap in (3, 19, 35)
        for top in (y - gap - _LINE_HEIGHT, y + gap)
        for left in (x + 8, x - 8 - width)
    ]
    taken.append(min(boxes, key=clashes))
    return (taken[-1][0] + taken[-1][2]) / 2, taken[-1][3] - 3


@dataclass(frozen=True)
class Lengths:
    bins: list[str]
    shares: dict[str, list[float]]
    medians: dict[str, float]
    tallest: float


def lengths(comparison: Findings) -> Lengths:
    """Histograms of words a reply, on shared axes. The last bin holds everything longer."""
    counts = {
        name: np.array([len(words(reply.response)) for reply in system.replies])
        for name, system in comparison.systems.items()
    }
    longest = max(np.percentile(each, 98) for each in counts.values())
    step = max(math.ceil(longest / _MOST_BARS), 1)
    last = max(math.ceil(longest / step), 10)
    shares = {
        name: (np.bincount(np.minimum(each // step, last), minlength=last + 1) / len(each)).tolist()
        for name, each in counts.items()
    }
    # A control of one length would flatten every other histogram, so its bar is cut at the top instead.
    rivals: Sequence[str] = [name for name, system in comparison.systems.items() if not system.is_control]
    return Lengths(
        bins=[f"{at * step}" + (f"–{(at + 1) * step - 1}" if step > 1 else "") for at in range(last)]
        + [f"{last * step}+"],
        shares=shares,
        medians={name: float(np.median(each)) for name, each in counts.items()},
        tallest=max(max(shares[name]) for name in rivals),
    )
