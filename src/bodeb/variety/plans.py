"""A plan: the model lists short ideas, each in sight of the earlier ones, before any is written out."""

import re
from dataclasses import replace

from bodeb.engines.protocol import Continuation, Draft
from bodeb.support.seeds import derive_seed

_ITEM = re.compile(r"\s*(?:\d+\s*[.)]|[-*•])\s*(.+)")
_EXPLANATION = re.compile(r"\s*(?::|\s[-–—]\s|\().*")
_TOKENS_AN_ANSWER, _TOKENS_A_TOPIC, _ITEMS = 7, 8, 10


def with_note(asked: Continuation, note: str) -> Continuation:
    """The note follows the last message, so that all before it is found in the engine's cache."""
    return replace(asked, turns=[*asked.turns[:-1], f"{asked.turns[-1]}\n\n{note}"])


def listing(
    asked: Continuation, request: str, opening: str, number: int, *, of_answers: bool
) -> Continuation:
    """The plan with this `number`. What a caller asked of a reply's form does not hold for it."""
    return replace(
        with_note(asked, request),
        begun=opening,
        seed=derive_seed(asked.seed, "plan", number),
        sampling=replace(asked.sampling, candidates=1),
        most_tokens=_ITEMS * (_TOKENS_AN_ANSWER if of_answers else _TOKENS_A_TOPIC),
        stops=(f"\n{_ITEMS + 1}.",),
        logprobs=None,
        schema=None,
        processors=(),
    )


def ideas_in(plan: Draft) -> list[str]:
    """Those that are whole so far, without their numbers, marks and explanations."""
    lines = (plan.asked.begun + plan.reply.text).split("\n")
    ideas = []
    for line in lines if plan.reply.finish_reason == "stop" else lines[:-1]:
        if item := _ITEM.fullmatch(line):
            ideas.append(_EXPLANATION.sub("", item[1].replace("**", "")).strip(' .,;"“”'))
    return list(filter(None, ideas))[:_ITEMS]
