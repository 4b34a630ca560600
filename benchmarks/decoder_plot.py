"""Different right answers against accuracy, from the figures that `decoder.py rivals parts` has stored."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

CROWDED = {"0.5": (-12, 7), "no fading": (-22, -14), "no chance": (9, -6)}
"""Where these labels go, in points from their marks, to keep clear of each other."""

source, out = map(Path, sys.argv[1:])
families = defaultdict(list)
for name, row in json.loads(source.read_text()).items():
    kind, family, *setting = name.split(": ")
    if kind in ("rivals", "parts"):
        label = "Ours, with one part changed" if kind == "parts" else family
        families[label].append(
            (float(*setting or [0]), row["accuracy"], row["distinct_right"], *(setting or [family]))
        )

figure = Figure(figsize=(9, 5.5), layout="constrained")
axes = figure.add_subplot()
for (label, points), marker in zip(families.items(), "Xos^vDP.*", strict=False):
    _, x, y, notes = zip(*sorted(points), strict=True)
    apart = label.endswith("changed")
    colour = {"color": "#c2410c"} if label.startswith("Ours") else {"alpha": 0.8}
    axes.plot(
        x,
        y,
        marker="o" if apart else marker,
        linestyle="" if apart else "-",
        label=label,
        markerfacecolor="white" if apart else None,
        **colour,
    )
    for note, *place in zip(notes, x, y, strict=True):
        shift = CROWDED.get(note, (5, 3)) if label.startswith("Ours") else (5, 3)
        axes.annotate(
            note * (note != label), place, shift, textcoords="offset points", fontsize=7.5, color="#374151"
        )
axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
axes.set(xlabel="Replies that are right", ylabel="Different right answers among 8 replies", ylim=(0, None))
axes.set_title(f"{source.stem}, on 40 test questions. A number is the decoder's setting", loc="left")
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, loc="lower left", ncols=2)
figure.savefig(out, dpi=130)
