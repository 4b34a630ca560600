"""A spreadsheet runs a CSV cell that starts like a formula, unless an apostrophe comes first."""

import re

_FORMULA = re.compile(r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r])")
"""Apostrophes before it count, so that a text which already has one comes back with it."""
_NUMBER = re.compile(r"[-+](?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)


def escaped(text: str) -> str:
    """`=1+1` becomes `'=1+1`. A plain number such as `-5` is harmless, and stays a number."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
