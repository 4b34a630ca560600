"""The questions on which `confidence` is chosen (validation) and reported (test)."""

import json
from pathlib import Path
from typing import NamedTuple

DATA = Path(__file__).with_name("data")
BRIEF = "Answer in a few words."
LONGEST = 32
SETS = ("sciq", "coqa", "faq", "small-talk", "trivia", "many-answers")


class Question(NamedTuple):
    turns: list[str]
    answers: list[str]
    """None of them where the question has no answer that the bot could know."""
    system: str
    group: str
    """Questions about one story or one shop are not independent."""


def _records(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def questions(name: str, split: str, data: Path) -> list[Question]:
    """SciQ's halves, and CoQA's alternate stories, of which validation has a part."""
    later = split == "validation"
    if name == "sciq":
        rows = _records(data / "questions" / "sciq.jsonl")[500 * later :][: 400 if later else 500]
        return [Question([each["question"]], [each["answer"]], BRIEF, str(n)) for n, each in enumerate(rows)]
    if name == "coqa":
        found = []
        for story in _records(data / "questions" / "coqa.jsonl")[later::2][:: 2 if later else 1]:
            turns: list[str] = []
            for turn in story["turns"][:10]:
                turns.append(turn["question"] if turns else f"{story['story']}\n\n{turn['question']}")
                found.append(Question(list(turns), turn["answers"], BRIEF, story["id"]))
                turns.append(turn["answers"][0])
        return found
    if name == "small-talk":
        shops, lines = (
            _records(DATA / "faq" / f"{split}.jsonl"),
            (DATA / name / f"{split}.txt").read_text().splitlines(),
        )
        return [Question([line], [], shops[n % 3]["system"], f"talk {n % 3}") for n, line in enumerate(lines)]
    rows = _records(DATA / name / f"{split}.jsonl")
    if name == "faq":
        return [
            Question([question], answers, shop["system"], str(n))
            for n, shop in enumerate(rows)
            for question, answers in shop["questions"].items()
        ]
    return [Question([each["question"]], each["answers"], BRIEF, str(n)) for n, each in enumerate(rows)]
