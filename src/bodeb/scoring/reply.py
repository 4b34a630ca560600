"""One reply to score, and the settings for reading a file of them."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from bodeb.support.settings import Settings


@dataclass(frozen=True, slots=True)
class Reply:
    context: tuple[str, ...]
    response: str
    references: tuple[str, ...] = ()
    dialogue_id: str | None = None
    finish_reason: str | None = None
    system: str | None = None
    """The system prompt, when there was one."""
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The other keys of its record, such as `seed` and `draw`."""


class ReplyLayout(Settings):
    """Where a file keeps what, for files that do not say."""

    contexts: Path | None = None
    """A text file with one context a line, to go with a file that has only the replies."""
    references: tuple[Path, ...] = ()
    """A text file with one reference a line. Repeat the flag for several references."""
    response_column: str | None = None
    """The column or key that holds the replies."""
    context_column: str | None = None
    """The column or key that holds the contexts."""
    reference_column: str | None = None
    """The column or key that holds the references."""
    turn_separator: str | None = None
    """What divides a context given as one text. By default `__eou__`, `|||`, a tab and the like."""
    encoding: str | None = None
    """The files' encoding, such as cp1250, if it is detected wrongly."""

    @property
    def side_files(self) -> list[Path]:
        return [*filter(None, [self.contexts]), *self.references]


class ListedLayout(ReplyLayout):
    """From Python, `contexts` and `references` may be the texts themselves, in place of files."""

    lists: dict[str, list[Any]] = Field(default_factory=dict)


def lists_apart(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Keyword arguments, with those that hold texts moved under `lists`."""

    def names_a_file(item: object) -> bool:
        is_text = isinstance(item, str) and not (os.path.isfile(item) or re.fullmatch(r"\S+\.txt", item))  # noqa: PTH113
        return isinstance(item, str | os.PathLike) and not is_text

    found: dict[str, Any] = {**settings, "lists": {}}
    for role in ("contexts", "references"):
        given = settings.get(role)
        if isinstance(given, str | os.PathLike):
            found[role] = given if role == "contexts" else [given]
        elif isinstance(given, Iterable):
            found[role] = given = list(given)
            if role == "contexts" or not all(map(names_a_file, given)):
                found["lists"][role] = found.pop(role)
    return found
