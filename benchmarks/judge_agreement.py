"""How well `coherence` agrees with people on sets that had no part in its fit, and the fit itself.

    python benchmarks/judge_agreement.py grade.jsonl zhao.jsonl usr_topical.jsonl --gamed REPLIES [--write FILE]

Each line holds `corpus`, `context`, `response` and a list of `ratings`. A set is one file's corpus. Each set is held
out in turn. The others choose a design, by holding out each of themselves in turn, and then fit it. The ratings hold
too few gamed replies to ask for a defence, so a design must also put people ahead on the even lines of `--gamed`.
The first run takes about ten minutes on one core; later ones come from the score cache.
"""

import argparse
import json
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from bodeb.scoring.metrics import coherence
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.replies import read_replies

# A logistic curve of a normal variable with this spread is nearly uniform, like a percentile.
LOGIT_SPREAD = 1.7
WELL_RATED = 0.5
"""In standard deviations above the set's mean. These replies stand for what people's own do."""
RIDGE = 1000
PEOPLES_LEAD = 0.06


class Design(NamedTuple):
    """Weights are for standardised signals, and limits are quantiles among the well-rated replies."""

    probe: float
    sense: float
    pmi: str
    cap: float
    excess: float
    staleness: float
    reuse: float


DESIGNS = [
    Design(*each)
    for each in product(
        (0, 2), (0, 0.5), ("pmi", "new_pmi"), (0.5, 0.75), (0, 1, 2), (0, 0.75, 1.5), (0.5, 1.25)
    )
]


def first_version(signals: coherence.Signals) -> np.ndarray:
    """The relevance of `coherence:v=1`."""
    return expit(
        -1.9 + 1.23 * np.arcsinh(signals["pmi"]) + 0.56 * signals["sense"] + 3.92 * signals["similarity"]
    )


def spearman(one: np.ndarray, other: np.ndarray) -> float:
    return np.corrcoef(rankdata(one), rankdata(other))[0, 1]


class Ratings:
    def __init__(self, paths: list[Path], gamed: Path, options: ScoreOptions) -> None:
        rated = [(path, reply) for path in paths for reply in read_replies(path)]
        replies = [reply for _, reply in rated]
        self.set = np.array([f"{path.stem} {reply.extra['corpus']}" for path, reply in rated])
        self.sets = tuple(dict.fromkeys(self.set.tolist()))
        self.signals, _ = coherence.signals_of(replies, options)
        self.originality = np.array([coherence.originality_of(reply) for reply in replies])
        self.rating = np.array([np.mean(reply.extra["ratings"]) for reply in replies])
        for name in self.sets:
            own = self.rating[self.set == name]
            self.rating[self.set == name] = (own - own.mean()) / own.std()
        written = read_replies(gamed)[::2]
        people = [replace(reply, response=reply.references[0]) for reply in written]
        self.rivals = [
            (
                coherence.signals_of(side, options)[0],
                np.array([coherence.originality_of(each) for each in side]),
            )
            for side in (people, written)
        ]
        self.probe, self.seen, self.fit = cache(self._probe), cache(self._seen), cache(self._fit)

    def _probe(self, sets: tuple[str, ...]) -> np.ndarray:
        """A ridge regression from each half of the states to the ratings, within sets. The halves count equally."""
        rows = [(self.set == name) & (self.originality == 1) for name in sets]
        states = np.vstack(
            [self.signals["states"][each] - self.signals["states"][each].mean(0) for each in rows]
        )
        ratings = np.concatenate([self.rating[each] for each in rows])
        halves = []
        for half in np.hsplit(states, 2):
            scaled = (half / half.std(0)).astype(np.float32)
            weights = np.linalg.solve(scaled.T @ scaled + RIDGE * np.eye(half.shape[1]), scaled.T @ ratings)
            halves.append(weights / half.std(0) / (scaled @ weights).std())
        return np.concatenate(halves)

    def _seen(self, sets: tuple[str, ...]) -> tuple[coherence.Signals, np.ndarray]:
        """The signals of these sets' ordinary replies, and which of those are well rated."""
        rows = np.isin(self.set, sets) & (self.originality == 1)
        signals = self.of(rows)
        signals["probe"] = signals.pop("states") @ self.probe(sets)
        return signals, self.rating[rows] > WELL_RATED

    def of(self, rows: np.ndarray) -> coherence.Signals:
        return {name: values[rows] for name, values in self.signals.items()}

    def _fit(self, design: Design, sets: tuple[str, ...]) -> dict:
        signals, good = self.seen(sets)

        def term(name: str, weight: float, low: float | None = None, high: float | None = None) -> tuple:
            limits = (at and np.quantile(signals[name][good], at) for at in (low, high))
            return name, weight / signals[name].std(), *limits

        def capped(name: str) -> tuple:
            high = np.quantile(signals[name][good], design.cap)
            return name, 1 / np.minimum(signals[name], high).std(), None, high

        terms = [
            term("probe", design.probe),
            term("sense", design.sense),
            capped("similarity"),
            capped(design.pmi),
            term("pmi", -design.excess, low=0.75, high=0.99),
            term("surprise", design.staleness, high=0.5),
            term("surprise", -0.5, low=0.9),
            term("reuse", -design.reuse, low=0.75),
            term("recital", -1.5, low=0.9),
            term("repeats", -0.5, low=0.75),
        ]
        total = sum(weight * np.clip(signals[name], low, high) for name, weight, low, high in terms)
        scale = LOGIT_SPREAD / total.std()
        return {
            "bias": -scale * total.mean(),
            "terms": [(name, scale * weight, *limits) for name, weight, *limits in terms if weight],
            "probe": self.probe(sets),
        }

    def choose(self, sets: tuple[str, ...]) -> Design:
        def lead(design: Design) -> float:
            fit = self.fit(design, sets)
            people, gamed = ((free * coherence.relevance(each, fit)).mean() for each, free in self.rivals)
            return people - gamed

        designs = [design for design in DESIGNS if lead(design) >= PEOPLES_LEAD]
        merits = np.zeros(len(designs))
        for name in sets:
            rows, rest = self.set == name, tuple(each for each in sets if each != name)
            signals = self.of(rows)
            scores = (coherence.relevance(signals, self.fit(design, rest)) for design in designs)
            merits += [spearman(self.originality[rows] * each, self.rating[rows]) for each in scores]
        return designs[merits.argmax()]

    def agreement(self, score: np.ndarray, rows: np.ndarray) -> list[float]:
        each = (rows[self.set[rows] == name] for name in self.sets)
        return [spearman(score[some], self.rating[some]) for some in each]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ratings", type=Path, nargs="+")
    parser.add_argument(
        "--gamed", type=Path, required=True, help="replies written with contrast, and references"
    )
    parser.add_argument("--write", type=Path, help="where to put the fit on every set, as coherence.json")
    parser.add_argument("--judge-dtype", default="float32")
    arguments = parser.parse_args()
    rated = Ratings(arguments.ratings, arguments.gamed, ScoreOptions(judge_dtype=arguments.judge_dtype))

    design = rated.choose(rated.sets)
    fit = rated.fit(design, rated.sets)
    print(f"On every set: {design}\nbias {fit['bias']:.3f}, terms {json.dumps(fit['terms'])}", flush=True)
    if arguments.write:
        rounded = json.loads(
            json.dumps(fit, default=list), parse_float=lambda text: float(f"{float(text):.5g}")
        )
        arguments.write.write_text(json.dumps(rounded) + "\n")

    held_out = rated.originality.copy()
    for name in rated.sets:
        rest = tuple(each for each in rated.sets if each != name)
        design = rated.choose(rest)
        print(f"Without {name}: {design}", flush=True)
        held_out[rated.set == name] *= coherence.relevance(
            rated.of(rated.set == name), rated.fit(design, rest)
        )

    before = rated.originality * first_version(rated.signals)
    scores = {"held out": held_out, "v=1": before} | {
        name: rated.signals[name] for name in ("pmi", "sense", "similarity")
    }
    print(f"\n| Score | {' | '.join(rated.sets)} | Mean |\n|:--|{'--:|' * (len(rated.sets) + 1)}")
    for label, score in scores.items():
        found = rated.agreement(score, np.arange(len(score)))
        print(f"| {label} | " + " | ".join(f"{value:.3f}" for value in [*found, np.mean(found)]) + " |")
    resamples = np.random.default_rng(0).integers(len(before), size=(500, len(before)))
    ours, theirs = (
        np.array([np.mean(rated.agreement(score, rows)) for rows in resamples])
        for score in (held_out, before)
    )
    for label, means in (("the held-out mean", ours), ("its gain over v=1", ours - theirs)):
        print(
            "95% bootstrap interval of {}: {:.3f} to {:.3f}".format(label, *np.percentile(means, [2.5, 97.5]))
        )


if __name__ == "__main__":
    main()
