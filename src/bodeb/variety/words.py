"""The words that carry what a text says, found with no model and no tokenizer."""

import tomllib
from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

import regex

from bodeb.scoring.content import is_content

# A script with no spaces counts by character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+(?:['’][^\W_{_UNSPACED}]+)*")
_WORDINGS: dict[str, dict[str, str]] = tomllib.loads(
    (files("bodeb.variety") / "wording.toml").read_text("utf-8")
)
_GRAMMARS = {language: frozenset(own["grammar"].split()) for language, own in _WORDINGS.items()}
_GRAMMAR = frozenset().union(*_GRAMMARS.values())
_MURMURS = frozenset(word for own in _WORDINGS.values() for word in own.get("murmurs", "").split())
_ENDING = regex.compile(r"(?:'s|ies|es|ing|ed|(?<!s)s|e|y)$")
_STEM = 6


class Word(NamedTuple):
    stem: str
    start: int
    end: int


def content_words(text: str) -> Iterator[Word]:
    """A stem is enough of a word to match its other forms, as `strawberry` and `strawberries` do."""
    for found in WORD.finditer(text):
        word = found[0].casefold().replace("’", "'")
        if word not in _GRAMMAR and is_content(word):
            if not word[0].isdigit() and len(word) > 3:
                word = _ENDING.sub("", word)[:_STEM]
            yield Word(word, *found.span())


def stems(*texts: str | None) -> frozenset[str]:
    return frozenset(word.stem for text in texts for word in content_words(text or ""))


def is_a_murmur(message: str) -> bool:
    """Such as `Hmm, I see.`, which only hands the turn back."""
    words = WORD.findall(message[:100].casefold())
    return bool(words) and _MURMURS.issuperset(words)


def wording_for(message: str) -> dict[str, str]:
    """The phrases of a plan, in the message's language."""
    words = WORD.findall(message.casefold()[-1000:])
    shared = {language: sum(word in own for word in words) for language, own in _GRAMMARS.items()}
    best = max(shared, key=shared.__getitem__)
    return _WORDINGS[best if shared[best] or message.isascii() else "other"]


def _has(message: str, pattern: str) -> bool:
    wording = wording_for(message)
    return pattern in wording and bool(regex.search(wording[pattern], message[:1000], regex.IGNORECASE))


def voices_for(message: str) -> list[str]:
    """Ways to say it, if the message asks for an utterance. Otherwise there are none."""
    if not _has(message, "utterance") or _has(message, "composition"):
        return []
    return wording_for(message)["tones" if _has(message, "length") else "voices"].split("|")


def openings_for(message: str) -> list[str]:
    """First words for an utterance."""
    form = next((form for form in ("question", "request") if _has(message, form)), "statement")
    return wording_for(message).get(f"{form}_openings", "").split("|")
