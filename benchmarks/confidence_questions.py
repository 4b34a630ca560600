"""The questions on which `confidence` is chosen (validation) and reported (test)."""

import json
from pathlib import Path
from typing import NamedTuple

DATA = Path(__file__).with_name("data")
BRIEF = "Answer in a few words."
LONGEST = 32
SETS = ("sciq", "coqa", "faq", "many-answers")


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
    """SciQ's halves, and CoQA's alternate stories. What shaped the default decoder lies in validation."""
    later = split == "validation"
    if name == "sciq":
        rows = _records(data / "questions" / "sciq.jsonl")[500 * later :][:500]
        return [Question([each["question"]], [each["answer"]], BRIEF, str(n)) for n, each in enumerate(rows)]
    if name == "coqa":
        found = []
        for story in _records(data / "questions" / "coqa.jsonl")[later::2]:
            turns: list[str] = []
            for turn in story["turns"][:10]:
                turns.append(turn["question"] if turns else f"{story['story']}\n\n{turn['question']}")
                found.append(Question(list(turns), turn["answers"], BRIEF, story["id"]))
                turns.append(turn["answers"][0])
        return found
    rows = _records(DATA / name / f"{split}.jsonl")
    if name == "faq":
        return [
            Question([question], answers, shop["system"], str(n))
            for n, shop in enumerate(rows)
            for question, answers in shop["questions"].items()
        ]
    return [Question([each["question"]], each["answers"], BRIEF, str(n)) for n, each in enumerate(rows)]
