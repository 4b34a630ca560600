"""What a format's reader yields, and where it accounts for everything it does not yield."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bodeb.corpus.options import CorpusOptions

Place = int | str
"""A line's number, or a phrase such as `row 7`."""

_PLACES_KEPT = 10


class Turn(NamedTuple):
    speaker: str | None
    text: str
    scored: bool = True
    answers: tuple[str, ...] = ()


@dataclass(slots=True)
class Draft:
    """A conversation as its file has it: turns may be empty, unmerged or system prompts."""

    turns: list[Turn]
    place: Place
    id: str | None = None
    system: str | None = None
    split: str | None = None
    tokenised: bool = False


def describe_place(name: str, place: Place | None) -> str:
    if place is None:
        return name
    return f"{name}, line {place}" if isinstance(place, int) else f"{name}, {place}"


@dataclass
class Tally:
    """Counts by reason, each with the first few places."""

    entries: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, reason: str, name: str, place: Place | None = None) -> None:
        entry = self.entries.setdefault(reason, {"reason": reason, "count": 0, "places": []})
        entry["count"] += 1
        if len(entry["places"]) < _PLACES_KEPT and describe_place(name, place) not in entry["places"]:
            entry["places"].append(describe_place(name, place))


def describe_entry(entry: dict[str, Any], places: int = 3) -> str:
    more = "; ..." if entry["count"] > places and len(entry["places"]) >= places else ""
    return f"{entry['reason']}: {entry['count']:,} ({'; '.join(entry['places'][:places])}{more})"


@dataclass
class Reading:
    """The state of one pass over a corpus."""

    options: CorpusOptions
    name: str = ""
    """The file being read."""
    formats: Counter[str] = field(default_factory=Counter)
    encodings: Counter[str] = field(default_factory=Counter)
    layouts: dict[str, None] = field(default_factory=dict)
    """How columns and keys were understood, as an ordered set."""
    skipped: Tally = field(default_factory=Tally)
    notes: Tally = field(default_factory=Tally)
    waiting: dict[str, Any] = field(default_factory=dict)
    """What a format has read of the first of its two files, by the error to give if no second comes."""
    rows_read: int = 0
    """Sound records in this file, where several make one conversation."""
    unreadable: int = 0
    first_fault: str = ""

    def skip(self, reason: str, place: Place | None) -> None:
        """A sound record that gives no conversation."""
        self.skipped.add(reason, self.name, place)

    def reject(self, reason: str, place: Place | None) -> None:
        """A record that cannot be read. Too many of these make the file an error."""
        self.skip(reason, place)
        self.unreadable += 1
        self.first_fault = self.first_fault or f"{describe_place(self.name, place)}: {reason}"

    def note(self, reason: str, place: Place | None = None) -> None:
        """Something left out or changed by design, which `bodeb data` lists and nothing warns of."""
        self.notes.add(reason, self.name, place)
