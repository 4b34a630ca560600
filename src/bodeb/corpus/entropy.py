"""Positional entropy: Figure 1 of Olabiyi and Mueller, "Multi-turn Dialogue Response Generation with
Autoregressive Transformer Models".

    H_j = -sum_v p_j(v) log2 p_j(v)

where p_j is the distribution of the j-th token among the sequences that are at least that long. Turns
open predictably, so their curve starts low; chunks cut at random from the running text give a flat one.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bodeb.support.errors import BodebError
from bodeb.support.files import atomic_path

_TOKEN = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|\w+(?:'\w+)*|[^\w\s]")
_END_OF_TURN = ""


def _entropy(tokens: np.ndarray) -> float:
    shares = np.unique(tokens, return_counts=True)[1] / len(tokens)
    return float(np.sum(shares * np.log2(1 / shares)))


def positional_entropy(turns: Iterable[str], positions: int = 40) -> dict[str, list[Any]]:
    """Bits at each position for utterances and for random chunks, with the number of sequences behind them.

    An estimate from few sequences is too low, and few utterances are long. `thinned_chunks` shows how much:
    it uses only as many chunks as there are utterances at each position.
    """
    vocabulary, stream = {_END_OF_TURN: 0}, list[int]()
    for turn in turns:
        words = (*_TOKEN.findall(turn.lower()), _END_OF_TURN)
        stream += (vocabulary.setdefault(word, len(vocabulary)) for word in words)
    ends = np.flatnonzero((tokens := np.array(stream)) == 0)
    lengths = np.diff(ends, prepend=-1) - 1
    opening = ends - lengths
    chunks = np.random.default_rng(0).integers(len(tokens), size=len(opening))
    curves: dict[str, list[Any]] = {"utterances": [], "chunks": [], "thinned_chunks": [], "sequences": []}
    for position in range(min(positions, lengths.max())):
        reaching = opening[lengths > position]
        curves["utterances"].append(_entropy(tokens[reaching + position]))
        in_chunks = tokens[(chunks + position) % len(tokens)]
        curves["chunks"].append(_entropy(in_chunks))
        curves["thinned_chunks"].append(_entropy(in_chunks[: len(reaching)]))
        curves["sequences"].append(len(reaching))
    return curves


def plot_entropy(curves: dict[str, list[Any]], target: Path) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(7, 5), dpi=150, layout="constrained")
    kind = target.suffix.removeprefix(".").lower()
    if kind not in ("png", "svg", "pdf"):
        raise BodebError(f"{target}: name the plot with .png, .svg or .pdf.")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    positions = np.arange(1, len(curves["sequences"]) + 1)
    top.plot(positions, curves["utterances"], marker="o", markersize=3, label="Utterances")
    top.plot(positions, curves["chunks"], linestyle="--", label="Random chunks")
    top.plot(positions, curves["thinned_chunks"], ":", c="0.5", label="Random chunks, as few as utterances")
    top.set(ylabel="Entropy (bits)", title="Positional entropy")
    top.legend(frameon=False)
    bottom.bar(positions, curves["sequences"], color="0.7")
    bottom.set(xlabel="Position (words and punctuation)", ylabel="Utterances")
    bottom.xaxis.get_major_locator().set_params(integer=True)
    for axes in (top, bottom):
        axes.spines[["top", "right"]].set_visible(False)
    with atomic_path(target) as scratch:
        figure.savefig(scratch, format=kind)
