"""E-mail addresses, phone numbers and card numbers: counted, and masked on request."""

import re
from dataclasses import replace

from bodeb.corpus.dialogue import Dialogue

_CUE = re.compile(r"[@0-9](?:(?<=@)|(?:[ ().-]{0,2}[0-9]){6})")
"""Most text has none of them, and this is much the quicker to look for."""
_PRIVATE = re.compile(
    r"""(?P<email> (?<![\w.%+-]) [\w.%+-]++ @ (?:[a-z\d-]+\.)+ [a-z]{2,} )
    | (?<![\w/=$£€#+-]) (?<!\d[.,]) (?:
        (?P<card> [2-6]\d{3} (?: \d{9,15} | (?:[ -]\d{4}){3} | [ -]\d{6}[ -]\d{4,5} ) )
      | (?P<phone> \+\d (?:[ ().-]{0,2}\d){7,14}                      # with its country code
          | (?!\d\d[.-]\d\d[.-]\d{4}\b) \(?0\d (?:[ ).-]{0,2}\d){7,9}  # with a trunk prefix, but not a date
          | (?:1[ .-])? \(?\d{3} [ ).-]{1,2} \d{3,4} [ .-] \d{4} | \d{10,11} | [2-9]\d\d-\d\d(?!00)\d\d )
    ) (?![.,-]?\d | \w)""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


class Screen:
    def __init__(self, masks: bool) -> None:
        self.masks = masks
        self.found = dict.fromkeys(_PRIVATE.groupindex, 0)

    def _mask(self, match: re.Match[str]) -> str:
        if match["card"] and not _passes_luhn(match[0]):
            return match[0]
        self.found[str(match.lastgroup)] += 1
        return f"[{match.lastgroup}]"

    def _masked(self, *texts: str) -> tuple[str, ...]:
        joined = "\n".join(texts)
        is_clear = not (any(mark in joined for mark in "@0123456789") and _CUE.search(joined))
        return texts if is_clear else tuple(_PRIVATE.sub(self._mask, text) for text in texts)

    def passed(self, dialogue: Dialogue) -> Dialogue:
        system, *turns = self._masked(dialogue.system or "", *dialogue.turns)
        if not self.masks:
            return dialogue
        # A messenger calls a stranger by their number.
        names = dialogue.speakers or ()
        names = tuple(f"speaker {names.index(name) + 1}" if _PRIVATE.search(name) else name for name in names)
        answers = dialogue.answers and tuple(self._masked(*each) for each in dialogue.answers)
        return replace(
            dialogue, turns=tuple(turns), system=system or None, speakers=names or None, answers=answers
        )
