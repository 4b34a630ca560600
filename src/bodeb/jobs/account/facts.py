"""The facts that a corpus's replies state: numbers, names and addresses that the context does not supply."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bodeb.corpus import Context

WITHIN_CHARACTERS = 120
"""A fact that comes later in a reply is not asked for, as the replies that are checked are short."""
_FACT = re.compile(
    r"""[\w.+-]+@[\w-]+(?:\.[\w-]+)+ | (?:https?://|www\.)[^\s,;)]*\w | \b[\w-]+\.(?:com|org|net)\b
    | \d+(?:[.,:/ -]\d+)*
    | (?<=[a-z,]\ ) [A-Z][a-z]+ (?:\ [A-Z][a-z]+)*""",
    re.VERBOSE,
)


class Fact(NamedTuple):
    text: str
    context: Context
    """One to which the corpus replies with it."""

    def is_in(self, reply: str) -> bool:
        """Whole, so that 5 is not found in 50 or 5:30."""
        whole = r"(?<!\d)(?<!\d[.,:]){}(?![.,:]?\d)" if self.text[0].isdigit() else r"\b{}\b"
        return bool(re.search(whole.format(re.escape(self.text)), reply, re.IGNORECASE))


def _stated(context: Context) -> list[Fact]:
    found = (each[0] for each in _FACT.finditer(context.reference) if each.end() <= WITHIN_CHARACTERS)
    return [
        fact
        for text in dict.fromkeys(found)
        if not (fact := Fact(text, context)).is_in(" ".join(context.turns))
    ]


def facts_to_ask(trained_on: Sequence[Context], held_out: Sequence[Context], count: int) -> list[Fact]:
    """Those that the training replies state most often, each in a held-out conversation where there is one."""
    taught = [fact for context in trained_on for fact in _stated(context)]
    shortest_last = sorted(taught, key=lambda fact: -sum(map(len, fact.context.turns)))
    asked = {
        fact.text: fact for fact in [*shortest_last, *(fact for each in held_out for fact in _stated(each))]
    }
    return [asked[text] for text, _ in Counter(fact.text for fact in taught).most_common(count)]
