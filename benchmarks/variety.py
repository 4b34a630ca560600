"""The default decoder beside its rivals. Replies are kept in --work, and a run resumes.

many     questions with many right answers
seeds    the same, each reply a request of its own
open     open prompts: writes the replies, for `open_labels.py`
one      questions with one answer, on which every sibling must be as right as greedy
chats    long chats in which the user says next to nothing
talk     DailyDialog's contexts, for a model that follows no instructions
time     eight siblings against eight samples

On the test split, figures go to results/variety/NAME.json. A system is `ours`, `greedy`, `temperature 0.7`,
`min-p 0.1` (at temperature 1.5), `list` (which takes no --cap), `paper` (greedy under weight draws), or `earlier`,
which needs the checkout d9058cc on the PYTHONPATH.
"""

import argparse
import json
import re
import time
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import bodeb

DATA, RESULTS = Path(__file__).with_name("data"), Path(__file__).parents[1] / "results" / "variety"
SIBLINGS = 8
LIST = "\n\nGive 8 different replies to this, as a numbered list with one reply on each line."


def records(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def settings_of(system: str) -> dict:
    name, _, value = system.partition(" ")
    plain = {"mean": True, "confidence": False}
    return {
        "ours": {},
        "earlier": {"variety": 0.5},
        "greedy": plain,
        "paper": {"paper": True, "confidence": False},
        "temperature": plain | {"temperature": float(value or 0)},
        "min-p": plain | {"temperature": 1.5, "min_p": float(value or 0)},
        "list": plain | {"temperature": 0.7},
    }[name]


def store(out: Path, name: str, figures: dict) -> None:
    figures = {key: round(x, 3) for key, x in figures.items() if x is not None}
    out.parent.mkdir(exist_ok=True)
    stored = (json.loads(out.read_text()) if out.exists() else {}) | {name: figures}
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(stored.items())]
    out.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(out.stem, name, figures, flush=True)


def drafts_of(model: bodeb.Model) -> list:
    """Grows by all that the engine is asked to write from now on: plans, and what is dropped, too."""
    from bodeb.replying.model import replier_of

    engine, drafts = replier_of(model).engine, []
    submit = engine.submit
    engine.submit = lambda asked: drafts.append(submit(asked)) or drafts[-1]
    return drafts


def tokens_in(drafts: list) -> int:
    return sum(len(each.reply.tokens) for each in drafts)


def open_prompts(split: str, data: Path) -> list[dict]:
    """Half are model-written, and half NoveltyBench's, of whose lines the even ones are for validation."""
    theirs = records(data / "questions" / "noveltybench.jsonl")[split == "test" :: 2]
    chosen = [each for at, each in enumerate(theirs) if at % 5 in (0, 2)]
    return [
        {"question": each["prompt"], "answers": ["-"]}
        | ({"system": each["system"]} if "system" in each else {})
        for each in records(DATA / "open" / f"{split}.jsonl") + chosen
    ]


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    @cached_property
    def model(self) -> bodeb.Model:
        return bodeb.load(self.options.model, dtype=self.options.dtype)

    def ask(
        self, row: str, system: str, items: list[dict], draws: int = SIBLINGS, **more: object
    ) -> list[dict]:
        options, items = self.options, items[:: self.options.every]
        file = options.work / f"{options.name} {options.split} {row} {system}.jsonl"
        settings = settings_of(system) | more | ({"max_new_tokens": options.cap} if options.cap else {})
        if system == "list":
            items = [each | {"question": each["question"] + LIST} for each in items]
            settings["max_new_tokens"] = 400
        if not (done := file.with_suffix(".done")).exists():
            bodeb.generate(
                self.model, items, file, draws=1 if system in ("greedy", "list") else draws, **settings
            )
            done.touch()
        return (
            [each for row in records(file) for each in items_of(row)] if system == "list" else records(file)
        )


def items_of(row: dict) -> list[dict]:
    """A list's first eight items, and nothing for each that it lacks."""
    texts = re.findall(r"^\s*\d+[.)]\s*(.+)", row["response"], re.MULTILINE) or row["response"].splitlines()
    context = [row["context"][0].removesuffix(LIST)]
    return [row | {"context": context, "response": text} for text in (texts + [""] * SIBLINGS)[:SIBLINGS]]


def scored(rows: list[dict], *metrics: str) -> dict:
    kept = ("context", "response", "reference", "dialogue_id", "finish_reason")
    return bodeb.evaluate(
        [{name: row[name] for name in kept if name in row} for row in rows], metrics
    ).metrics


def many(bench: Bench, system: str) -> dict:
    items = records(DATA / "many-answers" / f"{bench.options.split}.jsonl")
    drafts = [] if system == "earlier" else drafts_of(bench.model)
    rows = bench.ask("many", system, items)
    cost = {"tokens a set": tokens_in(drafts) * SIBLINGS / len(rows) or None}
    return scored(rows, "distinct_right", "accuracy", "length") | cost


def seeds(bench: Bench, system: str) -> dict:
    items = records(DATA / "many-answers" / f"{bench.options.split}.jsonl")
    rows = [row for seed in range(SIBLINGS) for row in bench.ask(f"seed {seed}", system, items, 1, seed=seed)]
    return scored(rows, "distinct_right", "accuracy")


def open_(bench: Bench, system: str) -> dict:
    rows = bench.ask("open", system, open_prompts(bench.options.split, bench.options.data))
    different = Counter(
        row["dialogue_id"] for row in {(r["dialogue_id"], r["response"]): r for r in rows}.values()
    )
    return scored(rows, "length") | {"prompts with one text": sum(count == 1 for count in different.values())}


def one(bench: Bench, system: str) -> dict:
    """A question that is surely taken for exact gets greedy's reply in every sibling, so only the rest are asked."""
    from confidence_questions import questions

    from bodeb.variety.kinds import kind_of, may_be_open

    facts = records(DATA / "facts" / f"{bench.options.split}.jsonl")
    sets = {name: questions(name, bench.options.split, bench.options.data) for name in ("sciq", "coqa")}
    sets["facts"], found = [([each["question"]], each["answers"], each["system"], "") for each in facts], {}
    for name, whole in sets.items():
        asked, lost, varied = whole[:: bench.options.every], 0.0, 0
        for turns, answers, persona, _ in asked:
            heard = turns[-1], [persona, *turns[-3::-2]]
            if kind_of(*heard) == "exact" and not may_be_open(*heard):
                continue
            (greedy,), ours = (
                bench.model.answers(turns, count, system=persona, max_new_tokens=32, **settings_of(which))
                for which, count in (("greedy", 1), (system, SIBLINGS))
            )
            rows = [
                {"context": turns, "response": each.text, "reference": answers} for each in (greedy, *ours)
            ]
            lost += scored(rows[:1], "accuracy")["accuracy"] - scored(rows[1:], "accuracy")["accuracy"]
            varied += 1
        found |= {
            f"{name}: asked": varied,
            f"{name}: of": len(asked),
            f"{name}: points lost": 100 * lost / len(asked),
        }
    return found


def chats(bench: Bench, system: str) -> dict:
    scripts = [each["turns"] for each in records(DATA / "chats" / f"{bench.options.split}.jsonl")]
    histories, rows = [() for _ in scripts], []
    for said in zip(*scripts, strict=True):
        asked = [(*history, text) for history, text in zip(histories, said, strict=True)]
        written = bench.model.replies(asked, max_new_tokens=bench.options.cap, **settings_of(system))
        histories = [(*turns, text) for turns, text in zip(asked, written, strict=True)]
        rows += [
            {"context": own[:-1], "response": own[-1], "dialogue_id": str(n)}
            for n, own in enumerate(histories)
        ]
        (bench.options.work / f"{bench.options.name} chats {system}.json").write_text(
            json.dumps(histories, indent=1)
        )
    return scored(rows, "ruts", "length")


def talk(bench: Bench, system: str) -> dict:
    options = bench.options
    file, corpus = options.work / f"{options.name} talk {system}.jsonl", options.data / "dailydialog"
    more = {"limit": 300, "split": options.split, "exclude_leaks": True, "max_new_tokens": 64}
    if not file.exists():
        bodeb.generate(bench.model, corpus, file, **more, **settings_of(system))
    return scored(records(file), "dist2", "nasl", "loops", "coherence")


def time_(bench: Bench, system: str) -> dict:
    """Against temperature 0.7, in turns, on every `--every`-th prompt."""
    split, found = bench.options.split, {}
    sets = {
        "many": records(DATA / "many-answers" / f"{split}.jsonl"),
        "open": open_prompts(split, bench.options.data),
    }
    for name, items in sets.items():
        seconds = Counter()
        for at, item in enumerate(items[:: bench.options.every]):
            for which in (system, "temperature 0.7")[:: 1 if at % 2 else -1]:
                began, more = (
                    time.perf_counter(),
                    {"system": item.get("system"), "max_new_tokens": bench.options.cap},
                )
                bench.model.answers(item["question"], SIBLINGS, **more, **settings_of(which))
                seconds[which] += time.perf_counter() - began
        found[name] = seconds[system] / seconds["temperature 0.7"]
    return found


ROWS: dict[str, Callable] = {
    row.__name__.rstrip("_"): row for row in (many, seeds, open_, one, chats, talk, time_)
}

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("rows", nargs="+", choices=ROWS)
    flags.add_argument("--model", required=True)
    flags.add_argument("--name", required=True, help="one word, for the model and its engine")
    flags.add_argument("--systems", nargs="+", default=["ours"])
    flags.add_argument(
        "--data", type=Path, help="holds questions/{sciq,coqa,noveltybench}.jsonl and dailydialog/"
    )
    flags.add_argument("--work", required=True, type=Path, help="a folder outside the repository")
    flags.add_argument("--split", default="test", choices=["validation", "test"])
    flags.add_argument("--every", type=int, default=1, help="take only every n-th prompt")
    flags.add_argument("--cap", type=int, help="the most tokens in a reply")
    flags.add_argument("--dtype")
    arguments = flags.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    lab, out = (
        Bench(arguments),
        (RESULTS if arguments.split == "test" else arguments.work) / f"{arguments.name}.json",
    )
    for row_name in arguments.rows:
        for system_name in arguments.systems:
            sizes = {name: x for name in ("cap", "every") if (x := getattr(arguments, name)) not in (None, 1)}
            store(out, f"{row_name}: {system_name}", ROWS[row_name](lab, system_name) | sizes)
