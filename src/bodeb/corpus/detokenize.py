"""Undo the spacing that word tokenisers leave in English text.

Moses's and the Treebank's detokenisers expect their own tokens, and miss DailyDialog's `don ’ t`,
`I ’ Ve`, `a . m .` and `right.But`. Only spaces change, apart from straightening an apostrophe,
`'Ve`'s capital and the ideographic full stop.
"""

import re
from collections.abc import Callable

_ABBREVIATION = r"(?:[ap] ?\. ?m|u ?\. ?s(?: ?\. ?a)?|u ?\. ?k|e ?\. ?g|i ?\. ?e|d ?\. ?c|ph ?\. ?d)"


def _closed_up(found: re.Match[str]) -> str:
    return found[0].replace(" ", "")


def _contraction(found: re.Match[str]) -> str:
    return "'" + ("ve" if found[1] == "Ve" else found[1])


def _single_quoted(found: re.Match[str]) -> str:
    before, inside = found[1], found[2]
    if before == "s" and inside.endswith("s") and inside[0].islower():
        return found[0]  # Two plural possessives, which a later rule closes up.
    return f" '{inside}'" if before else f"'{inside}'"


def _double_quoted(found: re.Match[str]) -> str:
    return f'"{found[1].strip()}"' if found.string.count('"') % 2 == 0 else found[0]


_Rule = tuple[str, str | Callable[[re.Match[str]], str]]

# Each group runs only on text that has its cue. Most turns have few, and the cues are quick to look for.
_RULES: dict[str, list[_Rule]] = {
    "。": [(r"(?<=[A-Za-z0-9]) ?。 ?", ". ")],
    r"[’‘]| '|' | n't": [
        (r"(?<=\w)(?: ['’‘] | ?’ ?|' | ')((?i:s|t|m|d|ll|re|ve))\b(?![-'’])", _contraction),
        (r"(?i)(?<=\w) (n't)\b", r"\1"),
        (r"(?i)\b(o(?= ['’] (?:clock|(?-i:[A-Z])))|ma(?= ['’] am\b)|y(?= ['’] all\b)) ['’] ", r"\1'"),
    ],
    r"\. ?[mskgecdMSKGECD]\b": [
        (rf"(?i)(?<![a-z'.]){_ABBREVIATION}\b(?: \.)?", _closed_up),
        (r"\b([ap]\.m\.)(?=[A-Za-z])", r"\1 "),
    ],
    # Glued sentences: `right.But`, but not `Ph.D`, `U.S.A` or `www.Example.com`.
    r"[.?!][A-Z]": [
        (r"(?<!www)(?<!\bPh)(?:(?<=[a-z0-9%)])|(?<=[A-Z]{2}))([.?!]+)(?=[A-Z](?![A-Z.])|OK\b)", r"\1 ")
    ],
    r"[0-9]": [
        (r"(?<!\d , )\b\d{1,3}(?: , (?:000|\d00))+\b(?! , \d)", _closed_up),
        (r"\b\d{1,2} ?: [0-5]\d\b", _closed_up),
        (r"[$£¥€￥] ?\d[\d,]* ?\. \d\d\b", _closed_up),
        (r"([$£¥€￥#]) (?=\d)", r"\1"),
        (r"(?<=\d) %", "%"),
        (r"(?<=\d) - (?=[a-z])", "-"),
    ],
    r" [-/] ": [(r"(?<= )- -(?= )", "--"), (r"(?<=\w) / (?=\w)", "/")],
    r" ['’]": [
        (r"(?:^|(?<=(\S)) )' ((?:[^']|(?<=\w)'(?=\w))+?) '(?= |$)", _single_quoted),
        (r"(?<=s) ['’](?= |$)", "'"),
    ],
    r"[()\[\]“”‘’]": [(r"([(\[“‘]) ", r"\1"), (r" ([)\]”’])(?!\w)", r"\1")],
    # A mark that starts a word (`.com`) or a face (`:)`) keeps its space.
    " ": [(r" ([.,?!]+(?![\w.])|[;:](?![^ ]))", r"\1")],
    '"': [(r'"([^"]*)"', _double_quoted)],
}
_COMPILED = [
    (re.compile(cue), [(re.compile(pattern), replacement) for pattern, replacement in rules])
    for cue, rules in _RULES.items()
]


def detokenize(text: str) -> str:
    """`I ’ ll pay $ 5 , OK ?` becomes `I'll pay $5, OK?`. Ordinary prose passes through."""
    text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    for cue, rules in _COMPILED:
        if cue.search(text):
            for pattern, replacement in rules:
                text = pattern.sub(replacement, text)
    return text.strip()
