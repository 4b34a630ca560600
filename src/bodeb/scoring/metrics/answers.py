"""Whether a reply gives one of the acceptable answers that its references list. No model is asked.

A text is read as a row of words and marks, with each acceptable answer in it taken as one item. The reply's answer is
the first such item that it stands by: one that it does not deny, and does not offer among other candidates.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bodeb.scoring.content import ARTICLES, HEDGES, is_content
from bodeb.scoring.measurement import Measurement, average
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import words

MANY = 3
"""This many candidates are a list, not an answer."""
_LONGEST_CANDIDATE = 3
_SETTINGS = f"ignore=case+articles+punctuation,numbers=whole,list={MANY}"

_MARK = "|"
_JOINS = frozenset({_MARK, "and", "or"})
_BREAK = re.compile(r"(?:^|\n)\s*\d+[.)]\s|\s\d\)\s|[;:!?/|•\n，、。]|(?<!\d)[.,]|[.,](?!\d)|\s[-–—]\s")
_INSIDE_A_WORD = re.compile(r"(?<=\d),(?=\d{3}(?!\d))|(?<=\b[^\W\d])\.(?=[^\W\d]\b)")
_NUMBER = re.compile(
    r"""(?<![a-z\d.])
    (?P<sign> (?<![)%-]) [-−–] (?:[$£€¥])? | (?<!\d[ ]) (?:minus|negative) [ ] )?
    (?P<digits> (?:\d+[ ](?=\d+/\d))? \.?\d+ (?: [.:/⁄]\d+ | ,\d\d?(?![\d,]) )* (?:e[-+]?\d+)? ) (?P<half>[ap]m\b)?""",
    re.VERBOSE | re.IGNORECASE,
)
_SPELT = str.maketrans(
    {".": "point", ",": "point", ":": "colon", "/": "over", "⁄": "over", " ": "and", "-": "minus", "+": ""}
)
_IDLE_ZEROS = re.compile(r"^0(?=\d:|[.,])|(?::00|[.,]0+)$|([.,]\d+?)0+$")

AnswerWords = tuple[str, ...]
Item = str | AnswerWords


class _AnswerPiece(NamedTuple):
    """What lies between two marks or conjunctions."""

    after: str
    items: list[Item]


def accuracy(sample: Sample) -> Measurement:
    given = zip(sample.once(_answers_given), sample.replies, strict=True)
    return average([bool(answer) if reply.references else math.nan for answer, reply in given], _SETTINGS)


def distinct_right(sample: Sample) -> Measurement:
    given = sample.once(_answers_given)

    def count(rows: list[int]) -> float:
        return len({given[row] for row in rows} - {None}) if sample.replies[rows[0]].references else math.nan

    return sample.by_context(count, _SETTINGS, fewest=1)


def _answers_given(sample: Sample) -> list[AnswerWords | None]:
    return [answer_given(reply) if reply.references else None for reply in sample.replies]


def answer_given(reply: Reply) -> AnswerWords | None:
    acceptable = sorted(filter(None, map(_as_answer, reply.references)), key=len, reverse=True)
    items = _items(_tokens(reply.response), acceptable)
    if not 0 < len({item for item in items if isinstance(item, tuple)}) < MANY:
        return None
    pieces, asked = _pieces(items), set(words(" ".join(reply.context[-1:])))
    for at, piece in enumerate(pieces):
        for place, item in enumerate(piece.items):
            if isinstance(item, str) or _is_denied(piece.items[:place]):
                continue
            if not _is_one_of_several(pieces, at, place, asked):
                return item
    return None


def _as_one_word(number: re.Match[str]) -> str:
    spelt = _IDLE_ZEROS.sub(r"\1", number["digits"]).translate(_SPELT) or "0"
    return "minus" * bool(number["sign"]) + spelt + (f" {number['half']}" if number["half"] else "")


def _tokens(text: str) -> list[str]:
    """`U.S.A.`, `1,000`, `-5`, `6:30` and `3.5` are one word each, so that 3 is not found in 3.5. 45.00 is 45."""
    text = _NUMBER.sub(_as_one_word, _INSIDE_A_WORD.sub("", text))
    return [token for part in _BREAK.split(text) for token in (*words(part), _MARK)]


def _as_answer(reference: str) -> AnswerWords:
    """A last `a` is no article: vitamin A is not any vitamin."""
    spelled = [token.replace("'", "") for token in _tokens(reference) if token != _MARK]
    return (*(word for word in spelled[:-1] if word not in ARTICLES), *spelled[-1:])


def _items(tokens: Sequence[str], acceptable: Sequence[AnswerWords]) -> list[Item]:
    items: list[Item] = []
    at = 0
    while at < len(tokens):
        matches = ((each, end) for each in acceptable if (end := _end_of(each, tokens, at)))
        item, at = next(matches, (tokens[at], at + 1))
        items.append(item)
    return items


def _end_of(answer: AnswerWords, tokens: Sequence[str], start: int) -> int | None:
    """Where the answer ends, if it starts here."""
    matched = 0
    for at in range(start, len(tokens)):
        if answer[matched] in (tokens[at].replace("'", ""), tokens[at].removesuffix("'s")):
            matched += 1
        elif not matched or tokens[at] not in (*ARTICLES, _MARK):
            return None
        if matched == len(answer):
            # The "no" of "I have no idea" and the "a" of "a pity" answer nothing.
            stands_alone = tokens[at + 1] == _MARK or (start == 0 and tokens[at + 1] not in ("idea", "one"))
            return at + 1 if stands_alone or answer not in (("no",), ("a",)) else None
    return None


def _pieces(items: Sequence[Item]) -> list[_AnswerPiece]:
    pieces = [_AnswerPiece(_MARK, [])]
    for item in items:
        if isinstance(item, str) and item in _JOINS:
            pieces.append(_AnswerPiece(item, []))
        elif item not in ARTICLES | HEDGES:
            pieces[-1].items.append(item)
    return [piece for piece in pieces if piece.items]


def _is_denied(before: Sequence[Item]) -> bool:
    last = before[-1] if before else ""
    return isinstance(last, str) and (last in ("not", "never", "neither", "nor") or last.endswith("n't"))


def _is_one_of_several(pieces: Sequence[_AnswerPiece], at: int, place: int, asked: set[str]) -> bool:
    """Whether the answer at this place of this piece is an entry in a list, or one side of a guess with `or`."""

    def is_new(item: Item) -> bool:
        return isinstance(item, tuple) or (is_content(item) and item not in asked)

    def lead_in(piece: _AnswerPiece) -> list[Item]:
        return piece.items[: int(np.argmax([is_new(item) for item in piece.items]))]

    def has_candidate(piece: _AnswerPiece) -> bool:
        return any(isinstance(item, tuple) or is_content(item) for item in piece.items)

    def continues(piece: _AnswerPiece, before: _AnswerPiece) -> bool:
        """As in "Paris, Rome", or "It is Paris. It is Rome", but not "Paris. It is big"."""
        opens_alike = lead_in(piece) in ([], lead_in(before))
        is_short = sum(map(is_new, piece.items)) <= _LONGEST_CANDIDATE
        return has_candidate(before) and has_candidate(piece) and is_short and opens_alike

    first = last = at
    if not any(map(is_new, pieces[at].items[:place])):
        while first and continues(pieces[first], pieces[first - 1]):
            first -= 1
    if not any(map(is_new, pieces[at].items[place + 1 :])):
        while last + 1 < len(pieces) and continues(pieces[last + 1], pieces[last]):
            last += 1
    entries = pieces[first : last + 1]
    is_a_guess = any(piece.after == "or" for piece in entries[1:]) and not all(
        any(isinstance(item, tuple) for item in piece.items) for piece in entries
    )
    return len(entries) >= MANY or is_a_guess
