"""Questions with their acceptable answers, as in SQuAD, CoQA, SciQ, TriviaQA and NoveltyBench."""

from collections.abc import Iterator, Mapping
from typing import Any

from bodeb.corpus.formats.values import as_text, find_key, parsed_list
from bodeb.corpus.formats.vocabulary import ANSWERS
from bodeb.corpus.reading import Turn


def answered(value: Any) -> Turn:
    """The first answer is the one that is said. All of them are acceptable."""
    value = parsed_list(value)
    if isinstance(value, Mapping):
        value = [value["value"], *value["aliases"]] if {"value", "aliases"} <= {*value} else value.get("text")
    answers = tuple(filter(str.strip, map(as_text, value if isinstance(value, list | tuple) else [value])))
    if not answers:
        return Turn("assistant", "", aside="questions with no answer left out")
    return Turn("assistant", answers[0], answers=answers)


def asked(exchanges: list[tuple[Any, Any]], passage: Any) -> Iterator[Turn]:
    """The passage opens the first question: a system prompt would be lost to `--system`."""
    passage = as_text(passage).strip()
    for question, answers in exchanges:
        yield Turn("user", "\n\n".join(filter(None, (passage, as_text(question).strip()))), scored=False)
        yield answered(answers)
        passage = ""


def exchanges_in(items: Any) -> list[tuple[Any, Any]]:
    found = [item for item in items if isinstance(item, Mapping)] if isinstance(items, list) else []
    return [(item.get("question"), item.get(find_key(item, ANSWERS))) for item in found]


def is_quiz(items: Any, has_passage: bool) -> bool:
    """Without a passage or alternatives, a list of questions and answers is an ordinary conversation."""
    answers = (answers for question, answers in exchanges_in(items) if question and answers)
    return any(has_passage or isinstance(each, list) for each in answers)


def is_fact(answer: Any) -> bool:
    """`Darwin` can be marked right or wrong. The sentences of an FAQ cannot."""
    if not isinstance(answer := parsed_list(answer), str):
        return True
    return len(answer.split()) <= 5 and not answer.rstrip().endswith((".", "!", "?", "。"))
