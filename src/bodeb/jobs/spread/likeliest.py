"""A question's likeliest short answers: those with which the teacher could begin a list of them.

Further down a list, a small model repeats itself. So only the first item is written, and then written again from
each of the likeliest tokens that it passed over.
"""

import re
from dataclasses import dataclass, field, replace

from bodeb.engines.protocol import Continuation, Draft, Engine, Generated
from bodeb.variety.plans import ideas_in, listing
from bodeb.variety.words import stems, wording_for

_WAVES = (1, 19, 8)
"""How many openings are followed at once. Those of a later wave may fork from any answer before it."""
_FORKS, _TOKENS_OF_AN_ANSWER = 20, 8
_ENDS = ("\n", ":", " (", " - ", ",")
_FIRST_ITEM = "1."
_ARTICLE = re.compile(r"^(?:The|An?) +")
"""As a first token it would take a share of its own, and then repeat the other answers."""


@dataclass
class _Search:
    """Texts, each after its log-probability."""

    plan: Continuation
    openings: list[tuple[float, str]] = field(default_factory=lambda: [(0.0, _FIRST_ITEM)])
    found: list[tuple[float, str]] = field(default_factory=list)

    def wave(self, width: int) -> list[tuple[float, Continuation]]:
        self.openings.sort(reverse=True)
        best, self.openings = self.openings[:width], self.openings[width:]
        item = replace(self.plan, stops=_ENDS, most_tokens=_TOKENS_OF_AN_ANSWER, logprobs=_FORKS)
        return [(odds, replace(item, begun=begun)) for odds, begun in best]

    def note(self, odds: float, begun: str, reply: Generated) -> None:
        whole = (begun + reply.text).rstrip()
        for token in reply.tokens:
            if len(begun) >= len(whole):
                break
            self.openings += [
                (odds + value, begun + text)
                for text, value in token.top_logprobs
                if text != token.text and text.strip().isalnum()
            ]
            odds, begun = odds + (token.logprob or 0), begun + token.text
        if reply.finish_reason == "stop":
            self.found.append((odds, whole.removeprefix(_FIRST_ITEM)))


def _written(engine: Engine, asked: list[Continuation]) -> list[Draft]:
    drafts = [engine.submit(each) for each in asked]
    while not all(draft.is_over for draft in drafts):
        engine.step()
    for draft in drafts:
        if draft.error:
            raise draft.error
    return drafts


def _distinct(answers: list[str], question: str) -> list[str]:
    """Without those that only narrow or widen an earlier one."""
    kept: dict[frozenset[str], str] = {}
    for answer in (_ARTICLE.sub("", each.strip(' .*"“”')) for each in answers):
        words = stems(answer) - stems(question)
        if words and answer[0].isalnum() and not any(words <= other or other <= words for other in kept):
            kept[words] = answer
    return list(kept.values())


def likeliest_answers(engine: Engine, questions: list[str]) -> list[list[str]]:
    """For each question, best first. An engine that gives no forks writes out its list instead."""
    opening = _FIRST_ITEM * engine.abilities.continues_openings
    searches = [
        _Search(listing(Continuation([text]), wording_for(text)["answers"], opening, 0, of_answers=True))
        for text in questions
    ]
    for width in _WAVES if opening else ():
        wave = [(search, *each) for search in searches for each in search.wave(width)]
        for (search, odds, asked), draft in zip(
            wave, _written(engine, [each[2] for each in wave]), strict=True
        ):
            search.note(odds, asked.begun, draft.reply)
    unforked = [search for search in searches if len(search.found) < 2]
    for search, draft in zip(unforked, _written(engine, [each.plan for each in unforked]), strict=True):
        search.found = [(-place, idea) for place, idea in enumerate(ideas_in(draft))]
    return [
        _distinct([answer for _, answer in sorted(search.found, reverse=True)], question)
        for search, question in zip(searches, questions, strict=True)
    ]
