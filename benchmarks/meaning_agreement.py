"""How well the scores of variety agree with people, and the choice of their thresholds.

    python benchmarks/meaning_agreement.py --diversity diversity.jsonl --novelty noveltybench.jsonl

`--diversity` has `test`, `context`, `responses`, `rating` and `label` on each line, as for the sets of Tevet and
Berant (2021). `--novelty` has `prompt`, `answers` and `classes`, as for NoveltyBench (Zhang et al. 2025).
Thresholds are chosen on the even lines and reported on the odd ones.
"""

import argparse
import json
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from bodeb.scoring.content import content_lemmas
from bodeb.scoring.evaluate import measure
from bodeb.scoring.metrics import ruts, variety
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.paraphrase import TextPair, closeness
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample

THRESHOLDS = np.arange(0.05, 1, 0.05).round(2)
KEPT_APART = (0.99, 0.98, 0.95)
"""Eight replies make 28 pairs, so joining even a few different pairs in a hundred would spoil most counts."""
FALSE_RUTS = 0.05


def records(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def as_sample(sets: Sequence[dict], context: str, replies: str, options: ScoreOptions) -> Sample:
    lines = [
        Reply((each[context],), text.strip(), dialogue_id=str(at))
        for at, each in enumerate(sets)
        for text in each[replies]
    ]
    return Sample(lines, options)


def against_ratings(sets: list[dict], options: ScoreOptions) -> None:
    sample = as_sample(sets, "context", "responses", options)
    found = measure(sample, ["semantic_diversity", "distinct_answers", "vendi", "dist1", "dist2", "dist3"])
    scores = {name: [each.on(np.array(rows)) for rows in sample.groups] for name, each in found.items()}
    ratings = np.array([each["rating"] for each in sets])
    resamples = np.random.default_rng(0).integers(len(sets), size=(1000, len(sets)))
    print(f"\n{sets[0]['test']}, {len(sets)} sets: Spearman with people, and its 95% bootstrap interval")
    for name, score in scores.items():
        again = [spearmanr(np.array(score)[rows], ratings[rows]).statistic for rows in resamples]
        low, high = np.percentile(again, [2.5, 97.5])
        print(f"| `{name}` | {spearmanr(score, ratings).statistic:.3f} | {low:.2f} to {high:.2f} |")


def against_paraphrases(sets: list[dict], options: ScoreOptions) -> None:
    """Label 0 marks five wordings of one reply, and label 1 five replies that differ in content."""
    pairs = [
        TextPair(*texts) for each in sets for texts in combinations(map(str.strip, each["responses"]), 2)
    ]
    likeness = closeness(pairs, options).likeness.reshape(len(sets), -1)
    differs = np.array([each["label"] == 1 for each in sets])
    odd = np.arange(len(sets)) % 2 == 1
    chosen = next(at for at in THRESHOLDS if (likeness[differs & ~odd] >= at).mean() <= FALSE_RUTS)
    caught, mistaken = ((likeness[rows & odd] >= chosen).mean() for rows in (~differs, differs))
    print(
        f"\n`ruts` at {chosen} (in use: {ruts.SAID_AGAIN}): {caught:.1%} of rewordings, {mistaken:.1%} of the others"
    )


def against_classes(prompts: list[dict], options: ScoreOptions) -> None:
    def together(classes: Sequence[Sequence[int]]) -> np.ndarray:
        return np.array([[one == other for one, other in combinations(each, 2)] for each in classes])

    def agreement(threshold: float, half: slice) -> tuple[float, float]:
        joined = together([variety.answer_classes(each, threshold) for each in likeness[half]])
        return joined[same[half]].mean(), 1 - joined[~same[half]].mean()

    likeness = list(
        variety.pairs_among_draws(as_sample(prompts, "prompt", "answers", options)).likeness.values()
    )
    same = together([each["classes"] for each in prompts])
    even, odd = slice(0, None, 2), slice(1, None, 2)
    print(
        f"\n`distinct_answers` on {same[odd].sum()} same-class and {(~same[odd]).sum()} other held-out pairs"
    )
    for wanted in KEPT_APART:
        chosen = next(at for at in THRESHOLDS if agreement(at, even)[1] >= wanted)
        print(
            "Chosen to keep {:.0%} apart: {}; {:.1%} and {:.1%}".format(
                wanted, chosen, *agreement(chosen, odd)
            )
        )
    counts = [
        (variety.answer_classes(ours).max(), len(set(p["classes"])))
        for ours, p in zip(likeness, prompts, strict=True)
    ]
    ours, theirs = np.array(counts)[odd].T
    print("In use: {}; {:.1%} and {:.1%}".format(variety.SAME_ANSWER, *agreement(variety.SAME_ANSWER, odd)))
    print(f"Mean count {ours.mean():.2f} against {theirs.mean():.2f}")
    unrelated = [
        [
            set(content_lemmas([one])).isdisjoint(content_lemmas([other]))
            for one, other in combinations(each["answers"], 2)
        ]
        for each in prompts
    ]
    print(f"{np.array(unrelated)[odd][same[odd]].mean():.0%} of those same-class pairs share no content word")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--diversity", type=Path)
    parser.add_argument("--novelty", type=Path)
    parser.add_argument("--tests", nargs="+", default=["conTest", "decTest"])
    parser.add_argument("--judge-dtype", default="float32")
    arguments = parser.parse_args()
    options = ScoreOptions(judge_dtype=arguments.judge_dtype)
    if arguments.novelty:
        against_classes(records(arguments.novelty), options)
    for test in arguments.tests if arguments.diversity else []:
        sets = [each for each in records(arguments.diversity) if each["test"] == test]
        against_ratings(sets, options)
        if test == "conTest":
            against_paraphrases(sets, options)


if __name__ == "__main__":
    main()
