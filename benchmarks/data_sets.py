"""Is generated data better than temperature's? Rows are kept in --work, and a run resumes.

intents   write messages for CLINC150's intents from a line about each, train a classifier, and test it on people's
hundreds  200 rows for each of three open prompts, and the number of different answers among them
schema    100 rows to a JSON Schema

On the test split, figures go to results/data_sets.json. A system is `ours`, or such as `temperature 0.7`.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

import jsonschema
import numpy as np
from variety import DATA, drafts_of, records, settings_of, tokens_in

import bodeb

RESULTS = Path(__file__).parents[1] / "results" / "data_sets.json"
ASK = "Write a message that a user might send to a virtual assistant to {}."
LONGEST = 64
OPEN = [
    "Write a one-sentence customer complaint about a late delivery.",
    "Write one question that a child might ask at a science museum.",
    "Write a message that a guest might send to a hotel's front desk.",
]
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "age": {"type": "integer", "minimum": 18, "maximum": 99},
        "city": {"type": "string", "maxLength": 40},
    },
    "required": ["name", "age", "city"],
    "additionalProperties": False,
}


def written(
    options: argparse.Namespace, row: str, system: str, prompts: list, draws: int, **more: object
) -> tuple[list[dict], int]:
    """The rows, and every token that the engine wrote for them, in plans and in what was dropped too."""
    file = options.work / f"{options.name} {options.split} {row} {system}.jsonl"
    if not (cost := file.with_suffix(f".{draws}.tokens")).exists():
        drafts = drafts_of(model := bodeb.load(options.model, dtype=options.dtype))
        settings = settings_of(system) | more | {"unique": system == "ours", "max_new_tokens": LONGEST}
        bodeb.generate(model, prompts, file, draws=draws, **settings)
        cost.write_text(str(tokens_in(drafts)))
    return records(file), int(cost.read_text())


def grams(text: str) -> Counter:
    padded = f" {' '.join(text.lower().split())} "
    return Counter(padded[at : at + 4] for at in range(len(padded) - 3))


def marks(train: list[tuple[str, str]], test: list[tuple[str, str]]) -> np.ndarray:
    """Whether each test message is nearest to its own intent's centroid, by TF-IDF of character 4-grams."""
    counts = Counter(gram for text, _ in train for gram in grams(text))
    place, labels = {gram: at for at, gram in enumerate(counts)}, sorted({label for _, label in train})
    rarity = np.log((1 + len(train)) / (1 + np.array(list(counts.values())))) + 1

    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)

    def vectors(pairs: list[tuple[str, str]]) -> np.ndarray:
        found = np.zeros((len(pairs), len(place)))
        for row, (text, _) in zip(found, pairs, strict=True):
            row[[place[gram] for gram in grams(text) if gram in place]] = 1
        return unit(found * rarity)

    known, of = vectors(train), np.array([label for _, label in train])
    centroids = unit(np.array([known[of == label].mean(0) for label in labels]))
    return np.array(labels)[(vectors(test) @ centroids.T).argmax(1)] == [label for _, label in test]


def intents(options: argparse.Namespace) -> dict:
    lines = (DATA / "intents" / f"{options.split}.tsv").read_text().splitlines()
    prompts = [
        {"prompt": ASK.format(about), "label": label} for label, about in (line.split("\t") for line in lines)
    ]
    theirs, labels = (
        records(options.data / "questions" / "clinc150.jsonl"),
        [each["label"] for each in prompts],
    )

    def of_people(split: str, label: str) -> list[tuple[str, str]]:
        return [(each["text"], label) for each in theirs if (each["split"], each["intent"]) == (split, label)]

    test = [pair for label in labels for pair in of_people(options.split, label)]
    samples = (
        [
            pair
            for label in labels
            for pair in random.Random(seed).sample(of_people("train", label), options.rows)
        ]
        for seed in range(10)
    )
    right, found = {"people": np.mean([marks(train, test) for train in samples], 0)}, {"people": {}}
    made = {system: written(options, "intents", system, prompts, options.rows) for system in options.systems}
    least = min(tokens for _, tokens in made.values())
    for system, (rows, tokens) in made.items():
        # At equal tokens a system keeps as many of its first rows as the cheapest one's tokens would have bought.
        share = round(options.rows * least / tokens)
        for name, own in (
            (system, rows),
            (f"{system}, at equal tokens", [r for r in rows if r["draw"] < share]),
        ):
            right[name] = marks([(each["response"], each["label"]) for each in own], test)
            found[name] = {"rows": len(own), "tokens": tokens if name == system else least}
    resamples = np.random.default_rng(0).integers(len(test), size=(2000, len(test)))
    means = {name: own[resamples].mean(1) for name, own in right.items()}
    for name, own in right.items():
        found[name] |= {"accuracy": own.mean(), "95%": np.quantile(means[name], [0.025, 0.975]).tolist()}
    for ending in ("", ", at equal tokens") if "ours" in made and len(made) > 1 else ():
        best = max(
            (f"{each}{ending}" for each in made if each != "ours"), key=lambda name: right[name].mean()
        )
        ours, rival, people = (right[name].mean() for name in (f"ours{ending}", best, "people"))
        closed = (means[f"ours{ending}"] - means[best]) / (means["people"] - means[best])
        found[f"gap closed{ending}"] = {
            "share": (ours - rival) / (people - rival),
            "95%": np.quantile(closed, [0.025, 0.975]).tolist(),
        }
    return found


def hundreds(options: argparse.Namespace) -> dict:
    found = {}
    for system in options.systems:
        rows, tokens = written(options, "hundreds", system, OPEN, 200)
        sets = [
            [{"context": [prompt], "response": r["response"]} for r in rows if r["prompt"] == prompt]
            for prompt in OPEN
        ]
        different = [bodeb.evaluate(own, ["distinct_answers"]).metrics["distinct_answers"] for own in sets]
        found[system] = {"rows": list(map(len, sets)), "tokens": tokens, "distinct_answers": different}
    return found


def schema(options: argparse.Namespace) -> dict:
    rows, _ = written(options, "schema", "ours", ["Invent a customer of a bank."], 100, schema=PERSON)
    people = [json.loads(each["response"]) for each in rows]
    different = {f"different {name}s": len({each[name] for each in people}) for name in ("name", "age")}
    valid = sum(map(jsonschema.Draft202012Validator(PERSON).is_valid, people))
    return {
        "rows": len(rows),
        "valid": valid,
        **different,
        "different cities": len({each["city"] for each in people}),
    }


ROWS = {row.__name__: row for row in (intents, hundreds, schema)}

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("row", choices=ROWS)
    flags.add_argument("--model", required=True)
    flags.add_argument("--name", required=True, help="one word, for the model and its engine")
    flags.add_argument("--systems", nargs="+", default=["ours"])
    flags.add_argument("--data", type=Path, help="holds questions/clinc150.jsonl")
    flags.add_argument("--work", required=True, type=Path, help="a folder outside the repository")
    flags.add_argument("--split", default="test", choices=["validation", "test"])
    flags.add_argument("--rows", type=int, default=12, help="for each intent")
    flags.add_argument("--dtype")
    arguments = flags.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    figures = json.loads(json.dumps(ROWS[arguments.row](arguments)), parse_float=lambda x: round(float(x), 3))
    print(*(f"{name}: {value}" for name, value in figures.items()), sep="\n")
    if arguments.split == "test":
        stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        RESULTS.write_text(
            json.dumps(stored | {f"{arguments.row}: {arguments.name}": figures}, indent=1) + "\n"
        )
