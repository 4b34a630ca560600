"""What kind of reply a message asks for, by a linear classifier on its wording. It costs the engine nothing.

`benchmarks/kinds.py` fits the weights, on model-written messages in eleven languages.
"""

import json
import math
from collections.abc import Container, Sequence
from functools import cache
from importlib.resources import files
from itertools import pairwise, takewhile
from typing import Literal, get_args

import regex

from bodeb.variety.words import WORD, is_a_murmur, stems

Kind = Literal["exact", "pick", "write", "talk"]
"""One right answer; a short one among many; a text to compose; small talk."""
KINDS: tuple[Kind, ...] = get_args(Kind)

LEAST_CHANCE_OF_EXACT, LEAST_AFTER_A_PASSAGE = 0.4, 0.15
"""Varying the one right answer is the worse mistake. A question that follows a passage is mostly about it."""
SURELY_EXACT, _EXACT_WITH_A_FIGURE, _LEAST_CHANCE_OF_TALK = 0.85, 0.55, 0.35
_WORDS_OF_A_PASSAGE, _WORDS_OF_A_FAQ, _FIGURES_OF_A_FAQ = 25, 10, 3
_NAMES_ITSELF = regex.compile(
    r"\bFAQ|frequently asked|^Q:|\b(only|following) (\w+ )?(context|document|facts|information)",
    regex.I | regex.M,
)
_SERVES = regex.compile(r"\b(support|customers?|policy|policies|facts|help ?desk)\b", regex.I)
_TOKEN = regex.compile(rf"{WORD.pattern}|[?？:*=+_\"]")
_WORDS_AT_EACH_END = 24


def tokens_of(message: str) -> list[str]:
    """A passage may stand before a question or after an order, so a long message counts by its two ends."""
    paragraphs = message.strip().casefold().replace("’", "'").split("\n\n")
    asks = paragraphs[-1] if paragraphs[-1].rstrip().endswith(("?", "？")) else " ".join(paragraphs)
    tokens = [
        "0" if token[0].isdigit() else token
        for token in _TOKEN.findall(asks[:2000] + " " + asks[2000:][-500:])
    ]
    middle = slice(_WORDS_AT_EACH_END, -_WORDS_AT_EACH_END)
    del tokens[middle]
    return tokens


def features(tokens: list[str], known: Container[str]) -> set[str]:
    """A rare word is `·`, so that `what is a · in ·` is a pattern."""
    line = ["^", *(token if token in known else "·" for token in tokens), "$"]
    return {
        *line,
        *map(" ".join, pairwise(line)),
        *(" ".join(line[at : at + 3]) for at in range(len(line) - 2)),
        " ".join(line[:4]),
        f"length {min(int(math.log2(len(line))), 5)}",
    }


@cache
def _weights() -> dict[str, list[float]]:
    return json.loads((files("bodeb.variety") / "kinds.json").read_bytes())


def chances(message: str) -> dict[Kind, float]:
    weights = _weights()
    rows = [weights[name] for name in features(tokens_of(message), weights) if name in weights]
    odds = [math.exp(math.fsum(column)) for column in zip(*rows, strict=True)]
    return {kind: own / sum(odds) for kind, own in zip(KINDS, odds, strict=True)}


def is_a_faq(system: str | None) -> bool:
    """Or any other sheet of facts to answer from. A character's card is as long, and must not count."""
    text = (system or "")[:4000]
    has_figures = len(regex.findall(r"\d+", text)) >= _FIGURES_OF_A_FAQ
    is_one = _NAMES_ITSELF.search(text) or (has_figures and _SERVES.search(text))
    return bool(is_one) and len(stems(text)) >= _WORDS_OF_A_FAQ


def has_passage(message: str, before: Sequence[str]) -> bool:
    """A FAQ, an earlier message, or a paragraph before this one's question."""
    texts = (message.strip().rpartition("\n\n")[0], *before[1:])
    return is_a_faq(before[0]) or any(len(stems(text[:2000])) >= _WORDS_OF_A_PASSAGE for text in texts)


def kind_of(message: str, before: Sequence[str] = ("",)) -> Kind:
    """`before` are the system prompt and the user's earlier messages."""
    found, is_question = chances(message), message.rstrip().endswith(("?", "？"))
    other = max(KINDS[1:], key=found.__getitem__)
    if not is_question and found["talk"] >= _LEAST_CHANCE_OF_TALK:
        return other
    if found["exact"] >= LEAST_CHANCE_OF_EXACT:
        return "exact"
    if is_question and other != "talk" and is_a_faq(before[0]):
        return "exact"
    is_about_a_passage = (
        is_question and found["exact"] >= LEAST_AFTER_A_PASSAGE and has_passage(message, before)
    )
    return "exact" if is_about_a_passage else other


def idle_turns(turns: Sequence[str], system: str | None) -> int:
    """How many of the user's last two messages only murmur. At a help desk, `okay` is an answer."""
    if _SERVES.search(system or "") or is_a_faq(system):
        return 0
    return sum(1 for _ in takewhile(is_a_murmur, turns[:0:-2][:2]))


def may_be_open(message: str, before: Sequence[str], reply: str = "") -> bool:
    """Of one that is taken for exact. A figure in the `reply`, which sampling would spoil, settles more of them."""
    has_a_figure = regex.search(r"\d", regex.sub(r"(?m)^\s*\d+[.)]", "", reply))
    return chances(message)["exact"] < (
        _EXACT_WITH_A_FIGURE if has_a_figure else SURELY_EXACT
    ) and not has_passage(message, before)
