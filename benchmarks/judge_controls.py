"""Whether `coherence` puts good replies above bad ones, beside what its first version did.

`--replies` takes files of replies to the same contexts, and sets them and some controls against the references.
`--samples` takes a file with many draws for each context, and prints the one that the judge likes best, to be read.
`--plusplus` is DailyDialog++ (Sai et al. 2020), and `--mutual` is MuTual (Cui et al. 2020).
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from judge_agreement import first_version

from bodeb.jobs.calibration.trial import dist2_on_equal_words
from bodeb.scoring.comparison.alignment import dialogue_numbers
from bodeb.scoring.comparison.controls import parrot
from bodeb.scoring.evaluate import evaluate
from bodeb.scoring.measurement import average
from bodeb.scoring.metrics import coherence
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.replies import read_replies
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import draw_groups
from bodeb.scoring.significance import margin
from bodeb.scoring.words import words


def judged(replies: Sequence[Reply], options: ScoreOptions) -> np.ndarray:
    """(2, replies): this version's scores, then the first's."""
    signals, _ = coherence.signals_of(replies, options)
    originality = np.array([coherence.originality_of(reply) for reply in replies])
    return originality * np.array([coherence.relevance(signals, coherence.fitted()), first_version(signals)])


def against_people(paths: list[Path], options: ScoreOptions) -> None:
    like = read_replies(paths[0])
    dialogue, random = dialogue_numbers(like), np.random.default_rng(0)
    texts = {
        "Human": [reply.references[0] for reply in like],
        "Parrot": [parrot(reply.context[-1], seed=0) for reply in like],
        "Reordered": [" ".join(random.permutation(words(reply.context[-1]))) for reply in like],
        **{path.stem: [reply.response for reply in read_replies(path)] for path in paths},
    }

    def with_margin(values: np.ndarray) -> str:
        return f"{values.mean():.3f} ±{margin(average(values, ''), np.arange(len(like)), dialogue, 0):.3f}"

    print(f"| {len(like)} contexts | Coherence | Less the human | v=1 | Variety | Length | Loops |")
    scores = {}
    for name, responses in texts.items():
        replies = [replace(reply, response=text) for reply, text in zip(like, responses, strict=True)]
        scores[name], before = judged(replies, options)
        ours, theirs = dist2_on_equal_words(responses, texts["Human"])
        plain = evaluate(replies, ["nasl", "loops"]).metrics
        print(
            f"| {name} | {with_margin(scores[name])} | {with_margin(scores[name] - scores['Human'])} | "
            f"{before.mean():.3f} | {ours / theirs:.0%} | {plain['nasl']:.0%} | {plain['loops']:.1%} |",
            flush=True,
        )
    unseen = (scores[paths[0].stem] - scores["Human"])[1::2]
    print(f"{paths[0].stem} less the human on the odd lines, which no fit sees: {unseen.mean():.3f}")
    for path in paths[1:]:
        print(f"{paths[0].stem} less {path.stem}: {with_margin(scores[paths[0].stem] - scores[path.stem])}")


def best_samples(path: Path, options: ScoreOptions) -> None:
    replies = read_replies(path)
    scores, groups = judged(replies, options), draw_groups(replies)
    people = [replace(replies[rows[0]], response=replies[rows[0]].references[0]) for rows in groups]
    for rows in groups:
        print(f"\n{replies[rows[0]].context[-1]}")
        for version, each in zip(("now", "v=1"), scores, strict=True):
            print(f"  {version} {each[rows].max():.2f}: {replies[rows[each[rows].argmax()]].response}")
    best = np.mean([scores[0, rows].max() for rows in groups])
    print(
        f"\nSamples {scores[0].mean():.3f}, winners {best:.3f}, people {judged(people, options)[0].mean():.3f}"
    )


def report_choices(label: str, choices: list[tuple[list[str], list[str]]], options: ScoreOptions) -> None:
    """Each is a context and its replies, of which the first is right."""
    replies = [Reply(tuple(context), text) for context, texts in choices for text in texts]
    scores = judged(replies, options).reshape(2, len(choices), -1)
    now, before = (scores[..., 0] > scores[..., 1:].max(axis=2)).mean(axis=1)
    spread = 1.96 * np.sqrt(now * (1 - now) / len(choices))
    print(f"| {label}, {len(choices)} contexts | {now:.0%} ±{spread:.0%} | {before:.0%} |", flush=True)


def some_records(path: Path, limit: int) -> list[dict]:
    lines = path.read_text("utf-8").splitlines()
    return [json.loads(lines[row]) for row in np.random.default_rng(0).permutation(len(lines))[:limit]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replies", type=Path, nargs="+")
    for flag in ("--samples", "--plusplus", "--mutual"):
        parser.add_argument(flag, type=Path)
    parser.add_argument("--limit", type=int, default=500, help="contexts from DailyDialog++ and from MuTual")
    parser.add_argument("--judge-dtype", default="float32")
    arguments = parser.parse_args()
    options = ScoreOptions(judge_dtype=arguments.judge_dtype)
    if arguments.samples:
        best_samples(arguments.samples, options)
    if arguments.replies:
        against_people(arguments.replies, options)
    if arguments.plusplus:
        records = some_records(arguments.plusplus, arguments.limit)
        for kind in ("random", "adversarial"):
            pairs = [
                (each["context"], [each["positive_responses"][0], each[f"{kind}_negative_responses"][0]])
                for each in records
            ]
            report_choices(f"DailyDialog++, {kind}", pairs, options)
    if arguments.mutual:
        records = some_records(arguments.mutual, arguments.limit)
        choices = [(each["context"], np.roll(each["options"], -each["answer"]).tolist()) for each in records]
        report_choices("MuTual", choices, options)


if __name__ == "__main__":
    main()
