"""A messenger's stream of messages -> conversations, which end at long silences."""

import re
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import chain, pairwise
from typing import NamedTuple

from bodeb.corpus.limits import CONVERSATION_TURNS
from bodeb.corpus.reading import Draft, Place, Reading, Turn

HOUR, DAY = 3600, 86400
_SILENCE = 36 * HOUR
_SETTLED_TURNS, _SETTLED_SILENCE = 10, 6 * HOUR
"""A short exchange may be taken up the next day. One of ten turns has had its say by nightfall."""
_AFTERNOON = re.compile(r"(?i)p\.?\s?m|下午|中午|晚上|傍晚|午後|오후|م|nachm|abends|μ\.μ|ös|ip\.|ch\b")
_MORNING = re.compile(r"(?i)a\.?\s?m|上午|凌晨|午前|오전|ص|nachts|π\.μ|öö|ap\.|sa\b")
_DATE_ORDERS = ((2, 1, 0), (2, 0, 1), (0, 1, 2))
"""Where the year, month and day may stand."""


class LoggedMessage(NamedTuple):
    time: float
    speaker: str
    text: str
    aside: str = ""
    id: str = ""
    reply_to: str = ""
    thread: str = ""
    silence: float = _SILENCE
    """After this long, it opens a new conversation."""
    place: Place = 1


def seconds(clock: str) -> int:
    """`8:10 p. m.` or `下午8:10`, since midnight."""
    hour, minute = map(int, re.findall(r"\d+", clock)[:2])
    hour = hour % 12 + 12 if _AFTERNOON.search(clock) else hour % 12 if _MORNING.search(clock) else hour
    return hour * HOUR + minute * 60


def midnight(day: str, order: tuple[int, ...]) -> int:
    numbers = re.findall(r"\d+", day)
    year, month, number = (int(numbers[at]) for at in order)
    is_date = 1 <= month <= 12 and number <= 31
    return (date(2000 + year % 100, month, 1).toordinal() + number) * DAY if is_date else 0


def date_order(days: list[str]) -> tuple[int, ...]:
    """An export does not say whether the day or the month comes first. The right order takes small steps."""

    def cost(order: tuple[int, ...]) -> tuple[int, int]:
        times = [midnight(day, order) for day in days]
        return times.count(0), sum(abs(after - before) for before, after in pairwise(times))

    return min(_DATE_ORDERS, key=cost)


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


def conversations(messages: Iterable[LoggedMessage], reading: Reading, name: str = "") -> Iterator[Draft]:
    def called(user: str) -> str:
        return reading.people.get(user, user)

    for burst in filter(None, _bursts(messages, reading)):
        if len({message.speaker for message in burst}) == 1:
            reading.skip("unanswered messages (--scene-turns 0 ignores silences)", burst[0].place)
            continue
        texts = (
            re.sub(r"<@(\w+)[^<>]*>", lambda user: "@" + called(user[1]), message.text) for message in burst
        )
        turns = [Turn(called(message.speaker), text) for message, text in zip(burst, texts, strict=True)]
        yield Draft(turns, burst[0].place, name)


def backlog_chats(reading: Reading) -> Iterator[tuple[Iterator[Draft], str | None]]:
    """Each chat's conversations, and the split that its file names."""
    for group in reading.backlog.groups():
        first = next(group)
        reading.name, name, split = first[0]
        yield (
            conversations((LoggedMessage(*item[1:]) for item in chain([first], group)), reading, name),
            split,
        )
