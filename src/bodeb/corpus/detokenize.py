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
    return f"{found[1]} '{found[2]}'".lstrip(" " if not found[1] else "")


_RULES: list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=[A-Za-z0-9]) ?。 ?", ". "),
        (r"(?<=\w)(?: ['’‘] |’ ?|' (?!am\b))((?i:s|t|m|d|ll|re|ve))\b(?![-'’])", _contraction),
        (r"(?<=\w) ['’]((?i:s|t|m|d|ll|re|ve))\b(?![-'’])", _contraction),
        (r"(?i)(?<=\w) (n't)\b", r"\1"),
        (r"(?i)\b(o(?= ['’] (?:clock|(?-i:[A-Z])))|ma(?= ['’] am\b)|y(?= ['’] all\b)) ['’] ", r"\1'"),
        (rf"(?i)(?<![a-z'.]){_ABBREVIATION}\b(?: \.)?", _closed_up),
        (r"\b([ap]\.m\.)(?=[A-Za-z])", r"\1 "),
        # Glued sentences: `right.But`, but not `Ph.D`, `U.S.A` or `www.Example.com`.
        (r"(?<!www)(?<!\bPh)(?:(?<=[a-z0-9%)])|(?<=[A-Z]{2}))([.?!]+)(?=[A-Z](?![A-Z.])|OK\b)", r"\1 "),
        (r"(?<!\d , )\b\d{1,3}(?: , (?:000|\d00))+\b(?! , \d)", _closed_up),
        (r"\b\d{1,2} ?: [0-5]\d\b", _closed_up),
        (r"[$£¥€￥] ?\d[\d,]* ?\. \d\d\b", _closed_up),
        (r"([$£¥€￥#]) (?=\d)", r"\1"),
        (r"(?<=\d) %", "%"),
        (r"(?<= )- -(?= )", "--"),
        (r"(?<=\d) - (?=[a-z])", "-"),
        (r"(?<=\w) / (?=\w)", "/"),
        (r"(^|\S(?= )) ?' ([^']+?(?:\w'\w[^']*?)*) '(?= |$)", _single_quoted),
        (r"(?<=s) ['’](?= |$)", "'"),
        (r"([(\[“‘]) ", r"\1"),
        (r" ([)\]”’])(?!\w)", r"\1"),
        # A mark that starts a word (`.com`) or a face (`:)`) keeps its space.
        (r" ([.,?!]+(?![\w.])|[;:](?![^ ]))", r"\1"),
    ]
]
_DOUBLE_QUOTED = re.compile(r'" ([^"]*?) ?"|"([^"]*)"')


def detokenize(text: str) -> str:
    """`I ’ ll pay $ 5 , OK ?` becomes `I'll pay $5, OK?`. Ordinary prose passes through."""
    text = re.sub(r"[^\S\n]+", " ", text).strip()
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    if '"' in text and text.count('"') % 2 == 0:
        text = _DOUBLE_QUOTED.sub(lambda found: f'"{(found[1] or found[2] or "").strip()}"', text)
    return text.strip()
