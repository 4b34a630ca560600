"""One value of a record, as text, a number or a list, whichever program wrote it."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from bodeb.corpus.sources.table import column_key

_LITERAL = re.compile(r"""("(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|\})(\s+(?=["'{]))?""")
_NUMBER = re.compile(r"\s*[-+]?\d{1,18}(?:[.,]\d+)?\s*")
_STARTS_A_LIST = re.compile(r"""\s*\[\s*["'{\[]""")


class Unreadable(Exception):
    """One record cannot be read. The message is the reason it is counted under."""


def as_text(value: Any) -> str:
    """A scalar as text, or the text among a message's parts."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, Mapping):
        return as_text(value.get("text") or value.get("parts") or value.get("content") or value.get("value"))
    if isinstance(value, list | tuple):
        return "\n".join(filter(None, map(as_text, value)))
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return json.dumps(value) if isinstance(value, bool) else str(value)


def as_id(value: Any) -> str:
    """pandas writes whole numbers as floats in a column that has gaps."""
    return as_text(value).strip().removesuffix(".0")


def is_number(value: Any) -> bool:
    return bool(_NUMBER.fullmatch(value)) if isinstance(value, str) else isinstance(value, int | float)


def as_number(value: Any) -> float | None:
    return float(str(value).replace(",", ".")) if is_number(value) and not isinstance(value, bool) else None


def is_zero(value: Any) -> bool:
    return value is not None and str(value).strip().lower() in ("0", "0.0", "0,0", "false")


def looks_like_name(text: Any) -> bool:
    return isinstance(text, str) and 0 < len(text.split()) <= 3 and not re.search(r"[?!,]|\w{4}\.$", text)


def parsed_list(value: Any) -> Any:
    """A list that was saved into a cell as JSON, or as Python or NumPy prints it; anything else as it is."""
    if not isinstance(value, str):
        return value.tolist() if hasattr(value, "tolist") else value
    if not (_STARTS_A_LIST.match(value) and value.rstrip().endswith("]")):
        return [] if value == "[]" else value
    with suppress(ValueError, RecursionError):
        return json.loads(value, strict=False)
    # NumPy prints no commas, and Python would silently join the neighbouring strings.
    with_commas = _LITERAL.sub(lambda found: found[1] + ("," if found[2] else ""), value.strip())
    faults = ValueError, TypeError, SyntaxError, RecursionError, MemoryError
    with suppress(*faults), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(with_commas)
    return value


def find_key(keys: Iterable[Any], names: Iterable[str]) -> Any:
    """The key, as it is written, that is the first of `names` to be present."""
    written = {column_key(str(key)): key for key in keys}
    return next((written[name] for name in names if name in written), None)
