"""Results go to stdout, progress and warnings to stderr, and users' text never acts on the terminal."""

import logging
import re

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TextColumn,
    TimeRemainingColumn,
)

log = logging.getLogger("bodeb")
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot move the cursor or recolour the screen."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class _RateColumn(ProgressColumn):
    def render(self, task: Task) -> str:
        return f"{task.speed:,.1f} a second" if task.speed else ""


def progress_bar(*, counted: bool = True, rated: bool = False, shown: bool = True) -> Progress:
    """A bar with time left, drawn only on a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *([MofNCompleteColumn()] if counted else []),
        *([_RateColumn()] if rated else []),
        TimeRemainingColumn(),
        console=stderr,
        transient=True,
        disable=not (shown and stderr.is_terminal),
        speed_estimate_period=300,
    )
