"""How often the tests find a difference between two seeds of one system. It should be about 5%.

    python benchmarks/scoring_false_positives.py POOL.jsonl

The pool is the output of `bodeb generate --draws N`, or DailyDialog++ (Sai et al. 2020), whose five good
replies to each context stand for five draws. Each repeat takes two different draws for each of some contexts.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from bodeb.scoring.comparison.alignment import dialogue_numbers
from bodeb.scoring.evaluate import measure
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.replies import read_replies
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample, draw_groups
from bodeb.scoring.significance import holm, permutation_test, t_test

METRICS = ["dist1", "dist2", "mattr", "mtld", "hdd", "length"]
ALPHA = 0.05
RESAMPLES = 399


def read_pool(path: Path) -> list[Reply]:
    records = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    if "positive_responses" not in records[0]:
        return read_replies(path)
    return [Reply(tuple(each["context"]), text) for each in records for text in each["positive_responses"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pool", type=Path)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--contexts", type=int, default=150)
    parser.add_argument("--metrics", nargs="+", default=METRICS)
    arguments = parser.parse_args()
    pool = read_pool(arguments.pool)
    groups = [group for group in draw_groups(pool) if len(group) > 1]
    dialogues = dialogue_numbers([pool[group[0]] for group in groups])
    measurements = measure(Sample(pool, ScoreOptions()), arguments.metrics).values()

    random = np.random.default_rng(0)
    p_values: dict[str, list[list[float]]] = {"permutation": [], "t": []}
    for seed in range(arguments.repeats):
        chosen = np.sort(random.permutation(len(groups))[: arguments.contexts])
        first, second = np.array([random.choice(groups[at], 2, replace=False) for at in chosen]).T
        pair = (first, second, np.unique(dialogues[chosen], return_inverse=True)[1], seed)
        p_values["permutation"].append([permutation_test(each, *pair, RESAMPLES) for each in measurements])
        p_values["t"].append([t_test(each, *pair) for each in measurements])

    print(
        f"| Test | {' | '.join(arguments.metrics)} | Any, after Holm |\n|:--|{'--:|' * (len(measurements) + 1)}"
    )
    for test, repeats in p_values.items():
        rates = [
            *(np.array(repeats) < ALPHA).mean(axis=0),
            np.mean([min(holm(ps)) < ALPHA for ps in repeats]),
        ]
        print(f"| {test} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |")
    print(
        f"\nA true {ALPHA:.0%} would vary by ±{1.96 * np.sqrt(ALPHA * (1 - ALPHA) / arguments.repeats):.1%}."
    )


if __name__ == "__main__":
    main()
