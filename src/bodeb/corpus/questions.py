"""Questions with their acceptable answers, as in SQuAD, CoQA, SciQ, TriviaQA and NoveltyBench."""

from collections.abc import Iterator, Mapping
from typing import Any

from bodeb.corpus.reading import Turn
from bodeb.corpus.turns import as_text, parsed_list


def answered(value: Any) -> Turn:
    """The first answer is the one that is said. All of them are acceptable."""
    value = parsed_list(value)
    if isinstance(value, Mapping):
        value = [value["value"], *value["aliases"]] if {"value", "aliases"} <= {*value} else value.get("text")
    answers = tuple(filter(str.strip, map(as_text, value if isinstance(value, list | tuple) else [value])))
    return Turn("assistant", answers[0] if answers else "", answers=answers)


def asked(exchanges: list[tuple[Any, Any]], passage: Any) -> Iterator[Turn]:
    """The passage opens the first question: a system prompt would be lost to `--system`."""
    passage = as_text(passage).strip()
    for question, answers in exchanges:
        yield Turn("user", "\n\n".join(filter(None, (passage, as_text(question).strip()))), scored=False)
        yield answered(answers)
        passage = ""


def is_fact(answer: Any) -> bool:
    """`Darwin` can be marked right or wrong. The sentences of an FAQ cannot."""
    if not isinstance(answer := parsed_list(answer), str):
        return True
    return len(answer.split()) <= 5 and not answer.rstrip().endswith((".", "!", "?", "。"))
