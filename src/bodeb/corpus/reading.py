"""What a format's reader yields, and where it accounts for everything it does not yield."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.spool import Spool
from bodeb.support.errors import BodebError

Place = int | str
"""A line's number, or a phrase such as `row 7`."""

CONVERSATION_TURNS = 10_000
"""A script that runs on for longer with no boundary is continued as a new conversation."""
_PLACES_KEPT = 10


class Turn(NamedTuple):
    speaker: str | None
    text: str
    scored: bool = True
    answers: tuple[str, ...] = ()
    aside: str = ""
    """Why it is not speech, if it is not. It is counted under that reason."""
    role: str = ""
    """`user` or `assistant`, where the file says so apart from the speaker's name."""


SIDES = ("user", "assistant")
NOTICE, MEDIA, REASONING = "notices left out", "media left out", "reasoning left out"
TOOL, REJECTED, PRIVATE = "tool messages left out", "rejected answers left out", "private notes left out"


class Record(NamedTuple):
    """A JSON value, a table's row or a Python object."""

    value: Any
    place: Place
    split: str | None = None
    id: str | None = None


@dataclass(slots=True)
class RawDialogue:
    """A conversation as its file has it: turns may be empty, unmerged or system prompts."""

    turns: list[Turn]
    place: Place
    id: str | None = None
    system: str | None = None
    split: str | None = None
    tokenised: bool = False
    is_exact: bool = False
    """Its text is taken as it stands, with its spaces, line ends and tags."""


def describe_place(name: str, place: Place | None) -> str:
    return f"{name}, line {place}" if isinstance(place, int) else f"{name}, {place}" if place else name


class Tally(dict[str, dict[str, Any]]):
    """Counts by reason, each with the first few places."""

    def add(self, reason: str, name: str, place: Place | None = None) -> None:
        entry = self.setdefault(reason, {"reason": reason, "count": 0, "places": []})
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
    split: str | None = None
    """The file being read, and the split that its path names."""
    formats: Counter[str] = field(default_factory=Counter)
    encodings: Counter[str] = field(default_factory=Counter)
    files_by_split: Counter[str | None] = field(default_factory=Counter)
    layouts: dict[str, None] = field(default_factory=dict)
    """How columns and keys were understood, as an ordered set."""
    skipped: Tally = field(default_factory=Tally)
    notes: Tally = field(default_factory=Tally)
    waiting: dict[str, Any] = field(default_factory=dict)
    """What a format has read of the first of its two files, by the error to give if no second comes."""
    backlog: Spool = field(default_factory=Spool)
    """Messengers' messages, whose chats may go on in a later file."""
    people: dict[str, str] = field(default_factory=dict)
    """Names by user id, which may come after the messages."""
    dropped: int = 0
    """Characters of what looked like speech, but is in no conversation."""
    rows_read: int = 0
    """Sound records in this file, where several make one conversation."""
    unreadable: int = 0
    first_fault: str = ""

    def skip(self, reason: str, place: Place | None = None, text: str = "") -> None:
        """A sound record that gives no conversation."""
        self.dropped += len(text)
        self.skipped.add(reason, self.name, place)

    def reject(self, reason: str, place: Place | None) -> None:
        """A record that cannot be read. Too many of these make the file an error."""
        self.skip(reason, place)
        self.unreadable += 1
        self.first_fault = self.first_fault or f"{describe_place(self.name, place)}: {reason}"

    def insist(self, fix: str) -> None:
        """Where no record may be lost, one that could not be read is an error."""
        if self.first_fault:
            raise BodebError(f"{self.first_fault}. {fix}")

    def note(self, reason: str, place: Place | None = None) -> None:
        """Something left out or changed by design, which `bodeb data` lists and nothing warns of."""
        self.notes.add(reason, self.name, place)
