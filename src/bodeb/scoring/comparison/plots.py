"""A comparison's charts. Systems appear by number: their names are in the page, where they can wrap."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bodeb.scoring.comparison.findings import Findings
from bodeb.scoring.comparison.names import sweeps
from bodeb.scoring.words import words
from bodeb.support.plots import COLOURS, GREY

_COHERENCE = ("coherence", "pmi", "sense", "similarity", "ue", "bleu2", "rouge2")
_DIVERSITY = ("dist2", "dist1", "dist3", "mattr", "mtld", "hdd", "vendi", "distinct_replies")
_WIDTH_INCHES = 3.5
"""A phone's. On a wider screen the chart grows, and the page's style keeps its text small."""
_CORNERS = ((-8, -8), (8, 7), (-8, 7), (8, -8))
"""Labels take them in turn, so that those of two like systems stay apart."""


def colours_of(comparison: Findings) -> dict[str, str]:
    """The systems of one sweep share a colour."""
    family = {name: stem for stem, members in sweeps(comparison.systems).items() for name, _ in members}
    numbers: dict[str, int] = {}
    return {
        name: GREY
        if system.is_control
        else COLOURS[numbers.setdefault(family.get(name, name), len(numbers)) % len(COLOURS)]
        for name, system in comparison.systems.items()
    }


def trade_off(comparison: Findings) -> Figure | None:
    """Diversity across and coherence up, or the nearest to them that were computed."""
    across = next((name for name in _DIVERSITY if name in comparison.defined_metrics), None)
    up = next((name for name in _COHERENCE if name in comparison.defined_metrics), None)
    if not (across and up):
        return None
    (figure, axes), colours, points = _blank(3.0), colours_of(comparison), {}
    for number, (name, system) in enumerate(comparison.systems.items(), 1):
        x, y = system.scores[across], system.scores[up]
        if x.value is not None and y.value is not None:
            points[name] = x.value, y.value
            bars = axes.errorbar(*points[name], y.margin, x.margin, "o", color=colours[name], ms=4, lw=0.8)
            bars.set_label(f"{number}. {name}")
            corner = _CORNERS[number % len(_CORNERS)]
            tag = axes.annotate(str(number), points[name], corner, textcoords="offset points")
            tag.set(gid=f"point-{number}", ha="center", va="center")
    for at, members in enumerate(sweeps(points).values()):
        curve = [points[name] for name, _ in members]
        axes.plot(*zip(*curve, strict=True), color=colours[members[0][0]], gid=f"sweep-{at}")
    axes.set(xlabel=comparison.catalog[across].label, ylabel=comparison.catalog[up].label)
    axes.margins(0.1)
    axes.locator_params(nbins=5)
    return figure


def lengths(comparison: Findings) -> Figure:
    figure, axes = _blank(0.7 + 0.25 * len(comparison.systems))
    counts = [[len(words(reply.response)) for reply in each.replies] for each in comparison.systems.values()]
    grey = {"color": GREY}
    boxes = axes.boxplot(
        counts,
        orientation="horizontal",
        whis=(2, 98),
        widths=0.6,
        showfliers=False,
        patch_artist=True,
        whiskerprops=grey,
        capprops=grey,
    )
    for box, median, colour in zip(
        boxes["boxes"], boxes["medians"], colours_of(comparison).values(), strict=True
    ):
        box.set(color=colour, alpha=0.4)
        median.set(color=colour, linewidth=2)
    axes.set(xlabel="Words a reply", ylabel="System", xlim=(0, None))
    axes.locator_params(axis="x", integer=True, nbins=6)
    axes.invert_yaxis()
    return figure


def _blank(height_inches: float) -> tuple[Figure, Axes]:
    figure = Figure((_WIDTH_INCHES, height_inches), layout="constrained")
    axes = figure.subplots()
    axes.tick_params(color=GREY)
    axes.spines[:].set_color(GREY)
    return figure, axes
