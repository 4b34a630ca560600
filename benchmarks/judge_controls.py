"""Whether a score puts good replies above bad ones that are easy to make.

    python benchmarks/judge_controls.py --corpus DAILYDIALOG --plusplus DAILYDIALOG_PLUSPLUS.jsonl

The first compares a corpus's human replies with the control rows. The second takes one good, one random and
one on-topic but wrong reply to each context of DailyDialog++ (Sai et al. 2020).
"""

import argparse
import json
from pathlib import Path

import numpy as np

from bodeb.corpus import open_corpus
from bodeb.scoring.comparison.comparing import compare
from bodeb.scoring.comparison.findings import CompareOptions
from bodeb.scoring.evaluate import evaluate
from bodeb.scoring.reply import Reply


def against_controls(corpus: str, limit: int, metric: str) -> None:
    contexts = open_corpus(corpus).contexts("test", limit)
    human = [Reply(each.turns, each.reference, (each.reference,), each.dialogue_id) for each in contexts]
    options = CompareOptions(controls=("shuffled", "echo", "constant", "loop"), alpha=0.01)
    found = compare({"human": human}, [metric], options)
    print(f"| {found.contexts} contexts | `{metric}` | p against human, after Holm |\n|:--|--:|--:|")
    for name, system in found.systems.items():
        cell = system.scores[metric]
        p = f"{cell.p_holm:.4f}" if cell.p_holm else ""
        print(f"| {name} | {cell.value:.3f} ±{cell.margin:.3f} | {p} |")


def against_wrong_replies(path: Path, limit: int, metric: str) -> None:
    records = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    random = np.random.default_rng(0)
    chosen = [(records[row], random.random()) for row in random.permutation(len(records))[:limit]]

    def scores(kind: str) -> np.ndarray:
        replies = [
            Reply(tuple(each["context"]), each[kind][int(at * len(each[kind]))]) for each, at in chosen
        ]
        return np.array([row[metric] for row in evaluate(replies, [metric]).per_reply], dtype=float)

    good = scores("positive_responses")
    for kind in ("random_negative_responses", "adversarial_negative_responses"):
        wins = good > scores(kind)
        margin = 1.96 * wins.std() / np.sqrt(len(wins))
        print(f"A good reply beats {kind}: {wins.mean():.1%} ±{margin:.1%} of {len(wins)} contexts")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--corpus")
    parser.add_argument("--plusplus", type=Path)
    parser.add_argument("--limit", type=int, default=500, help="contexts from each")
    parser.add_argument("--metric", default="coherence")
    arguments = parser.parse_args()
    if not (arguments.corpus or arguments.plusplus):
        parser.error("give --corpus, --plusplus or both")
    if arguments.corpus:
        against_controls(arguments.corpus, arguments.limit, arguments.metric)
    if arguments.plusplus:
        against_wrong_replies(arguments.plusplus, arguments.limit, arguments.metric)


if __name__ == "__main__":
    main()
