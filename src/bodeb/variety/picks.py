"""Short answers among many. Those that several sources agree on come first, since junk is always novel.

The sources are a few lists, and the other tokens that the first reply could have had where it named its answer.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace

from bodeb.engines.protocol import Generated, Token
from bodeb.variety.words import content_words, stems

_TOKENS_SEARCHED, _LONGEST_ANSWER = 24, 5
_WORDS_OF_A_FRAME, _LETTERS_OF_A_START = 2, 4
_WEIGHT_OF_A_FORK, _LEAST_FORK = 0.6, 0.002


@dataclass(frozen=True)
class Pick:
    answer: str
    """Or, for a fork that no list holds, its start."""
    opening: tuple[Token, ...] = ()
    """The first reply up to its answer, and then this one."""
    is_listed: bool = True


def _forks(first: Generated, at: int, given: frozenset[str]) -> dict[str, float]:
    """The alternatives at a place that could begin a content word, and their probabilities."""
    texts = ((data.decode(errors="ignore"), value) for data, value in first.tokens[at].alternatives)
    after_a_letter = at and first.tokens[at - 1].text[-1:].isalnum()
    return {
        text: math.exp(value)
        for text, value in texts
        if text.strip().isalnum() and stems(text) - given and (text[0] == " " or not after_a_letter)
    }


def _begins(fork: str, answer: str) -> bool:
    return any(
        answer[word.start :].casefold().startswith(fork.strip().casefold())
        for word in list(content_words(answer))[:1]
    )


def ranked_picks(first: Generated, lists: list[list[str]], given: frozenset[str]) -> list[Pick]:
    votes: defaultdict[frozenset[str], float] = defaultdict(float)
    spelt: dict[frozenset[str], str] = {}
    for ideas in lists:
        own = {stems(idea) - given: idea for idea in ideas if len(idea.split()) <= _LONGEST_ANSWER}
        for place, (key, idea) in enumerate(own.items()):
            if key:
                votes[key] += 1 / (1 + place / 8)
                spelt.setdefault(key, idea)

    places = [_forks(first, at, given) for at in range(min(len(first.tokens), _TOKENS_SEARCHED))]
    # The answer stands where the most alternatives are in the lists. Elsewhere they are adjectives.
    listed = [
        sum(p**0.5 for fork, p in forks.items() if any(_begins(fork, each) for each in spelt.values()))
        for forks in places
    ]
    at = max(range(len(places)), key=lambda at: listed[at], default=0)
    forks = places[at] if places and listed[at] else {}
    # What stands before it is used again, unless it already says something of the first answer.
    frame = "".join(token.text for token in first.tokens[:at])
    is_neutral = len(stems(frame) - given) <= _WORDS_OF_A_FRAME and not re.search(r"\n|\d[.)]", frame.strip())

    def weight(fork: str) -> float:
        return _WEIGHT_OF_A_FORK * math.log10(max(forks[fork] / _LEAST_FORK, 1))

    def opening(fork: str, text: str) -> tuple[Token, ...]:
        if not is_neutral:
            return ()
        odds = math.log(forks[fork]) if text == fork else None
        return *first.tokens[:at], replace(
            first.tokens[at], text=text, data=text.encode(), logprob=odds, id=None
        )

    # A list gives every item a capital. The forks show whether these are names.
    starts = [
        fork[1:2] for fork in forks if fork[0] == " " and any(_begins(fork, each) for each in spelt.values())
    ]
    are_common = sum(map(str.islower, starts)) > len(starts) / 2
    scores: dict[Pick, float] = {}
    for key, answer in spelt.items():
        answer = answer.lower() if are_common and answer.istitle() else answer
        if any(other < key for other in spelt):  # as `engine block` only narrows `engine`
            votes[key] /= 2
        if fork := max((fork for fork in forks if _begins(fork, answer)), key=len, default=None):
            rest = answer[next(content_words(answer)).start + len(fork.strip()) :]
            # The model finishes a word by itself where it can, since a list may have it in the plural.
            rest *= " " in rest or (len(fork.strip()) < _LETTERS_OF_A_START and rest not in ("s", "es"))
            scores[Pick(answer, opening(fork, fork + rest))] = votes[key] + weight(fork)
        else:
            scores[Pick(answer)] = votes[key]
    for fork in forks:
        if weight(fork) and not any(_begins(fork, answer) for answer in spelt.values()):
            scores[Pick(fork.strip(), opening(fork, fork), is_listed=False)] = weight(fork)
    return sorted(scores, key=lambda pick: -scores[pick])
