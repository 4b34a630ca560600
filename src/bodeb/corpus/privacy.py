"""Card numbers, secrets, e-mail addresses and phone numbers, which a tuned model would repeat to anyone."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from bodeb.corpus.dialogue import Dialogue

Detail = tuple[str, str]
"""Its kind, and one spelling for it."""

_KINDS = {"card": "card numbers", "secret": "secrets", "email": "e-mail addresses", "phone": "phone numbers"}
_OWN_FROM = 3
"""An address or a number is the bot's own once it is the first to give it in this many conversations."""
_CUE = re.compile(
    r"@|\d(?:[ ().-]{0,2}\d){6}|[\w-]{16}|[Pp]ass|PASS|[Tt]oken|TOKEN|[Kk]ey|KEY|[Ss]ecret|SECRET|Bearer"
)
"""Most text has none of them, and this is much the quicker to look for."""
_PRIVATE = re.compile(
    r"""(?P<label> (?: pass(?:word|wd|code) | secret | (?:api|access|secret)[ _-]?key | token ) ["']?
                   (?: [ ]*[:=][ ]* | [ ]is:?[ ] ) ["']? | \bbearer[ ] | ://[\w.-]+: (?=[^\s/@]+@) )?
      (?P<secret> (?(label)
          (?=[^\s"']*\d) [^\s"'(\[<{$][^\s"'(\[]{5,}? (?= @[\w-]+\.[a-z] | [.,;!?)]*(?:[\s"']|$) )
        | (?<![\w-]) (?-i: (?: sk- | [sr]k_(?:live|test)_ | gh[pousr]_ | github_pat_ | glpat- | hf_(?![a-z]*_)
                              | xox[abprs]- | AIza | npm_(?![a-z]*_) | pypi-Ag ) (?![a-z]+-[a-z]+-[a-z]+\b)[\w-]{16,}
            | (?:AKIA|ASIA)[A-Z\d]{16} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}
            | -----BEGIN[A-Z ]+PRIVATE[ ]KEY----- (?: [^-]*-----END[A-Z ]+----- | [\w\s+/=]* ) ) ))
    | (?P<email> (?<![\w.%+-]) [\w.%+-]++ @ (?:[a-z\d-]+\.)+ [a-z]{2,} )
    | (?<![\w/=$£€#+-]) (?<!\d[.,]) (?:
        (?P<card> [2-6]\d{3} (?: \d{9,15} | (?:[ .\xa0-]\d{4}){3} | [ -]\d{6}[ -]\d{4,5} ) )
      | (?P<phone> \+\d (?:[ ().-]{0,2}\d){7,14}                      # with its country code
          | (?!\d\d[.-]\d\d[.-]\d{4}\b) \(?0[1-9] (?:[ ).-]{0,2}\d){7,9}  # with a trunk prefix, but not a date
          | (?:1[ .-])? \(?\d{3} [ ).-]{1,2} \d{3,4} [ .-] \d{4} | (?P<bare>\d{10,11}) | [2-9]\d\d-\d\d(?!00)\d\d )
    ) (?![.,-]?\d | \w)""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_OF_PHONES = re.compile(
    r"(?i)phone|\b(?:call|ring|text|mobile|cell|tel\b|whatsapp|contact|reach|(?:my|y?our|his|her) number)"
)


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _is_the_bots(dialogue: Dialogue, at: int) -> bool:
    """The assistant's; or with no roles, the chosen speaker's or the one's who answers."""
    if dialogue.speakers and "assistant" in dialogue.speakers:
        return dialogue.speakers[at] == "assistant" and (at == 0 or at in dialogue.replies)
    return at % 2 == 1 if dialogue.chosen is None else at in dialogue.chosen


class Screen:
    """Whose a number is shows only over the whole corpus, so every dialogue is surveyed before any is masked."""

    def __init__(self, masks: bool | None) -> None:
        """None masks all but the bot's own addresses and numbers."""
        self._masks = masks
        self._mentions: Counter[Detail] = Counter()
        self._first_by: Counter[tuple[Detail, bool]] = Counter()
        """In how many conversations the bot, or else someone else, was the first to give it."""
        self._answers: set[Detail] = set()
        self._has_numbers_for_names = False

    def _detail(self, match: re.Match[str], dialogue: Dialogue) -> Detail | None:
        is_a_quantity = match["bare"] and not self._masks and not any(map(_OF_PHONES.search, dialogue.turns))
        if is_a_quantity or (match["card"] and not _passes_luhn(match[0])):
            return None
        return str(match.lastgroup), re.sub(r"\D", "", match[0])[-7:] if match["phone"] else match[0].lower()

    def _is_masked(self, detail: Detail) -> bool:
        is_given_out = self._first_by[detail, True] >= max(_OWN_FROM, self._first_by[detail, False])
        is_own = detail[0] in ("email", "phone") and (is_given_out or detail in self._answers)
        return not is_own if self._masks is None else self._masks

    def surveyed(self, dialogue: Dialogue) -> Dialogue:
        self._has_numbers_for_names |= any(map(_PRIVATE.search, set(dialogue.speakers or ())))
        given: dict[Detail, bool] = {}
        for at, text in enumerate((dialogue.system or "", *dialogue.turns), -1):
            for match in _PRIVATE.finditer(text) if _CUE.search(text) else ():
                if detail := self._detail(match, dialogue):
                    self._mentions[detail] += 1
                    given.setdefault(detail, at < 0 or _is_the_bots(dialogue, at))
                    if dialogue.answers and at > 0 and dialogue.answers[at]:
                        self._answers.add(detail)
        self._first_by.update(given.items())
        return dialogue

    def masked(self, dialogue: Dialogue) -> Dialogue:
        def mask(match: re.Match[str]) -> str:
            detail = self._detail(match, dialogue)
            return f"{match['label'] or ''}[{detail[0]}]" if detail and self._is_masked(detail) else match[0]

        def without(*texts: str) -> tuple[str, ...]:
            return tuple(_PRIVATE.sub(mask, text) if _CUE.search(text) else text for text in texts)

        system, *turns = without(dialogue.system or "", *dialogue.turns)
        # A messenger calls a stranger by their number.
        names = dialogue.speakers or ()
        names = tuple(f"speaker {names.index(name) + 1}" if _PRIVATE.search(name) else name for name in names)
        answers = dialogue.answers and tuple(without(*each) for each in dialogue.answers)
        return replace(
            dialogue, turns=tuple(turns), system=system or None, speakers=names or None, answers=answers
        )

    @property
    def has_work(self) -> bool:
        masks_names = self._has_numbers_for_names and self._masks is not False
        return masks_names or any(map(self._is_masked, self._mentions))

    def report(self) -> dict[str, Any]:
        """The mentions of each kind, and what was done with them in one line, which is empty if there are none."""
        masked, kept = Counter[str](), Counter[str]()
        for detail, count in self._mentions.items():
            (masked if self._is_masked(detail) else kept)[detail[0]] += count
        hidden, shown = (
            ", ".join(f"{name}: {counts[kind]:,}" for kind, name in _KINDS.items() if counts[kind])
            for counts in (masked, kept)
        )
        why = "as the bot's own" if self._masks is None else "unmasked"
        done = [f"Masked {hidden} (--no-mask-private keeps them)."] * bool(hidden)
        done += [f"Kept {why} {shown} (--mask-private hides them)."] * bool(shown)
        return {"private": {kind: masked[kind] + kept[kind] for kind in _KINDS}, "masking": " ".join(done)}
