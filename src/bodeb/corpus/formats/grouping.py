"""Single messages -> conversations: rows by what they share, and a messenger's stream by its silences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bodeb.corpus.formats.times import HOUR, in_time_order
from bodeb.corpus.reading import CONVERSATION_TURNS, Place, RawDialogue, Reading, Turn
from bodeb.corpus.spool import Spool

_SILENCE = 36 * HOUR
_SETTLED_TURNS, _SETTLED_SILENCE = 10, 6 * HOUR
"""A short exchange may be taken up the next day. One of ten turns has had its say by nightfall."""


class TurnRow(NamedTuple):
    key: list[str]
    """What the rows of one conversation share."""
    split: str | None
    place: Place
    turns: list[Turn]
    system: str | None = None
    order: float | None = None
    time: str = ""
    id: str = ""
    parent: str = ""


def _draft(rows: Sequence[TurnRow]) -> RawDialogue:
    first = rows[0]
    system = next((row.system for row in rows if row.system), None)
    turns = [turn for row in rows for turn in row.turns]
    return RawDialogue(turns, first.place, "/".join(filter(None, first.key)), system, first.split)


class Runs:
    """Neighbouring rows with one key are a conversation, until their turn numbers start again."""

    def __init__(self) -> None:
        self.rows: list[TurnRow] = []

    def add(self, row: TurnRow) -> Iterator[RawDialogue]:
        if self.rows:
            last = self.rows[-1]
            restarts = row.order is not None and last.order is not None and row.order < last.order
            if restarts or row[:2] != last[:2] or len(self.rows) >= CONVERSATION_TURNS:
                yield from self.finish()
        self.rows.append(row)

    def finish(self) -> Iterator[RawDialogue]:
        rows, self.rows = self.rows, []
        if rows:
            stamps = [row.time * (row.order is None) for row in rows]
            yield _draft(in_time_order(rows, stamps, may_restart=True))


class Groups:
    """Rows with one id, or else in one tree of replies, are a conversation wherever they are."""

    def __init__(self, by_tree: bool) -> None:
        self.by_tree, self.spool = by_tree, Spool()
        self.parents: dict[str, str] = {}

    def add(self, row: TurnRow) -> Iterator[RawDialogue]:
        if self.by_tree and row.parent:
            self.parents[ascii(row.id)] = ascii(row.parent)
        self.spool.add(ascii(row.id if self.by_tree else row[:2]), row)
        return iter(())

    def _root(self, key: str) -> str:
        path: dict[str, None] = {}
        while key in self.parents and key not in path:
            path[key], key = None, self.parents[key]
        self.parents.update(dict.fromkeys(path, key))
        return key

    def finish(self) -> Iterator[RawDialogue]:
        for rows in map(list, self.spool.groups(self._root if self.by_tree else str)):
            yield from _threads(rows) if any(row.parent for row in rows) else _in_order(rows)


def _in_order(rows: list[TurnRow]) -> Iterator[RawDialogue]:
    """Sorted by turn number, or else by time. A number that comes again means that the id was reused."""
    if any(row.order is None for row in rows):
        yield _draft(in_time_order(rows, [row.time for row in rows]))
        return
    conversations: list[list[TurnRow]] = [[]]
    seen: set[float | None] = set()
    for row in rows:
        if row.order in seen and row.order != conversations[-1][-1].order:
            conversations.append([])
            seen.clear()
        seen.add(row.order)
        conversations[-1].append(row)
    for conversation in conversations:
        yield _draft(sorted(conversation, key=lambda row: row.order or 0))


def _threads(rows: Iterable[TurnRow]) -> Iterator[RawDialogue]:
    """Each path from the root of a reply tree to a leaf. A shared turn is scored in the first path only."""
    by_id = {row.id: row for row in rows}
    answered = {row.parent for row in by_id.values()}
    used: set[str] = set()
    for leaf in [name for name in by_id if name not in answered] or [next(iter(by_id))]:
        path: dict[str, TurnRow] = {}
        while leaf in by_id and leaf not in path:
            row = by_id[leaf]
            path[leaf] = row._replace(turns=[turn._replace(scored=leaf not in used) for turn in row.turns])
            leaf = row.parent
        used.update(path)
        yield _draft(list(reversed(path.values())))


class LoggedMessage(NamedTuple):
    time: float
    speaker: str
    text: str
    aside: str = ""
    account: str = ""
    """What tells two speakers of one name apart."""
    role: str = ""
    id: str = ""
    reply_to: str = ""
    thread: str = ""
    silence: float = _SILENCE
    """After this long, it opens a new conversation."""
    place: Place = 1


def _named(messages: Iterable[LoggedMessage], people: dict[str, str]) -> Iterator[LoggedMessage]:
    """With names for user ids, and a number after the second person to have one name."""
    namesakes: dict[str, dict[str, int]] = {}
    for message in messages:
        name = people.get(message.speaker, message.speaker)
        accounts = namesakes.setdefault(name.casefold(), {})
        number = accounts.setdefault(message.account, len(accounts) + 1)
        text = re.sub(r"<@(\w+)[^<>]*>", lambda user: "@" + people.get(user[1], user[1]), message.text)
        yield message._replace(speaker=name if number == 1 else f"{name} ({number})", text=text)


def _bursts(messages: Iterable[LoggedMessage], reading: Reading) -> Iterator[list[LoggedMessage]]:
    burst: list[LoggedMessage] = []
    turns = 0
    for message in messages:
        if message.aside:
            reading.note(message.aside, message.place)
            continue
        longest = min(message.silence, _SETTLED_SILENCE) if turns >= _SETTLED_TURNS else message.silence
        is_late = burst and abs(message.time - burst[-1].time) > longest and reading.options.scene_turns != 0
        if len(burst) >= CONVERSATION_TURNS or (
            is_late and not (message.reply_to and any(message.reply_to == other.id for other in burst))
        ):
            yield burst
            burst, turns = [], 0
        turns += not burst or burst[-1].speaker != message.speaker
        burst.append(message)
    yield burst


def conversations(said: Iterable[LoggedMessage], reading: Reading, name: str = "") -> Iterator[RawDialogue]:
    for burst in filter(None, _bursts(_named(said, reading.people), reading)):
        turns = [Turn(message.speaker, message.text, role=message.role) for message in burst]
        if len({(turn.speaker, turn.role) for turn in turns}) == 1:
            reading.skip("unanswered messages (--scene-turns 0 ignores silences)", burst[0].place)
        else:
            yield RawDialogue(turns, burst[0].place, name)
