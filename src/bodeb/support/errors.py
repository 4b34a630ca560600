"""The one exception that bodeb raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class BodebError(Exception):
    """Something the user can put right. The message names the file, the place and the fix."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, with a space before it; or "" if no known name is close."""
    return "".join(f" Did you mean {close}?" for close in get_close_matches(name, list(known), 1))
