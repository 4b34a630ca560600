"""Fits the classifier of messages in `bodeb.variety.kinds`, and reports it on messages that it was not fitted on."""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import optimize, sparse, special

from bodeb.variety import kinds

DATA, WEIGHTS = Path(__file__).with_name("data"), Path(kinds.__file__).with_suffix(".json")
PULL = 0.25


def labelled(name: str) -> list[list[str]]:
    return [line.split("\t") for line in (DATA / "kinds" / name).read_text().splitlines()]


def records(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def fit() -> None:
    labels, messages = zip(*labelled("train.tsv"), strict=True)
    tokens = [kinds.tokens_of(message) for message in messages]
    known = {word for word, count in Counter(w for own in tokens for w in set(own)).items() if count >= 2}
    # Each message is seen again with its less common words unknown, as a new message's will be.
    common = {word for word, count in Counter(w for own in tokens for w in set(own)).items() if count >= 6}
    rows = [kinds.features(own, words) for words in (known, common) for own in tokens]
    names = sorted(
        name
        for name, count in Counter(name for row in rows for name in row).items()
        if count >= 3 or name in known
    )
    place = {name: at for at, name in enumerate(names)}
    at, column = zip(
        *((n, place[name]) for n, row in enumerate(rows) for name in row if name in place), strict=True
    )
    x = sparse.csr_array((np.ones(len(at)), (at, column)))
    y = np.eye(4)[[kinds.KINDS.index(label) for label in labels * 2]]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = special.log_softmax(x @ flat.reshape(-1, 4), 1)
        return -(y * log_p).sum() + PULL * flat @ flat, (x.T @ (np.exp(log_p) - y)).ravel() + 2 * PULL * flat

    found = (
        optimize.minimize(loss, np.zeros(4 * len(names)), jac=True, method="L-BFGS-B")
        .x.reshape(-1, 4)
        .round(2)
    )
    kept = {
        name: row.tolist()
        for name, row in zip(names, found + 0.0, strict=True)
        if name in known or abs(row).max() > 0.05
    }
    WEIGHTS.write_text(json.dumps(kept, ensure_ascii=False, separators=(",", ":")) + "\n")


def report(split: str, data: Path | None, show: bool) -> None:
    """SciQ, CoQA and NoveltyBench are halved: the even lines are for validation."""
    sets = {
        "many answers": (
            False,
            [each["question"] for each in records(DATA / "many-answers" / f"{split}.jsonl")],
        ),
        "open": (False, [each["prompt"] for each in records(DATA / "open" / f"{split}.jsonl")]),
        "facts": (True, [each["question"] for each in records(DATA / "facts" / f"{split}.jsonl")]),
        "trivia": (True, [each["question"] for each in records(DATA / "trivia" / f"{split}.jsonl")]),
        "small talk": (False, (DATA / "small-talk" / f"{split}.txt").read_text().splitlines()),
    }
    if split == "validation":
        sets["written, exact"] = True, [text for kind, text in labelled("validation.tsv") if kind == "exact"]
        sets["written, others"] = (
            False,
            [text for kind, text in labelled("validation.tsv") if kind != "exact"],
        )
    if data:
        sciq, coqa, novelty = (
            records(data / "questions" / f"{name}.jsonl")[split == "test" :: 2]
            for name in ("sciq", "coqa", "noveltybench")
        )
        sets["SciQ"] = True, [each["question"] for each in sciq]
        sets["CoQA"] = True, [turn["question"] for story in coqa for turn in story["turns"]]
        sets["NoveltyBench"] = False, [each["prompt"] for each in novelty]
    for name, (is_exact, messages) in sets.items():
        wrong = [each for each in messages if (kinds.kind_of(each) == "exact") != is_exact]
        taken_for = "exact" if is_exact else "open"
        print(f"{name}: {len(messages) - len(wrong)} of {len(messages)} rightly taken for {taken_for}")
        for each in wrong[: 25 * show]:
            print(f"    {kinds.chances(each)['exact']:.2f} {kinds.kind_of(each)} {each[:140]}")


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("step", choices=["fit", "validation", "test"])
    flags.add_argument("--data", type=Path, help="holds questions/{sciq,coqa,noveltybench}.jsonl")
    options = flags.parse_args()
    if options.step == "fit":
        fit()
    report("test" if options.step == "test" else "validation", options.data, show=options.step != "test")
