"""Dates and clocks in any locale -> seconds, and messages into the order in which they were sent."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, TypeVar

from dateutil import parser

from bodeb.corpus.formats.values import as_number, as_text, find_key, is_number
from bodeb.corpus.formats.vocabulary import TIME

T = TypeVar("T")
HOUR, DAY = 3600, 86400
_DATE = re.compile(r"(\d{1,4})[-/.] ?(\d\d?)[-/.] ?(\d{1,4})")
_CLOCK = re.compile(r"(\d\d?)(?:[:.]| h )(\d\d)(?:[:.](\d\d))?")
_AFTERNOON = re.compile(r"(?i)p\.?\s?m|下午|中午|晚上|傍晚|午後|오후|م|nachm|abends|μ\.μ|ös|ip\.|ch\b")
_MORNING = re.compile(r"(?i)a\.?\s?m|上午|凌晨|午前|오전|ص|nachts|π\.μ|öö|ap\.|sa\b")
_DATE_ORDERS = ((3, 2, 1), (3, 1, 2), (1, 2, 3))
"""Where the year, month and day may stand."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DATED = 10**8
"""Fewer seconds than this are a time of day, a count or an offset, and not a date."""


def as_moment(value: Any, order: tuple[int, ...] = _DATE_ORDERS[0]) -> float | None:
    if is_number(value):
        return as_number(value)
    stamp = str(value).strip()
    with suppress(ValueError):
        moment = datetime.fromisoformat(stamp)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    with suppress(ValueError, OverflowError):
        if not (date := _DATE.search(stamp)):
            with warnings.catch_warnings(action="ignore"):
                return parser.parse(stamp, default=_EPOCH).timestamp()
        year, month, day = (int(date[at]) for at in order)
        month_start = datetime(year + 2000 * (year < 100), month, 1, tzinfo=UTC).timestamp()
        return month_start + (day - 1) * DAY + _seconds(stamp[date.end() :]) if day <= 31 else None
    return None


def _seconds(clock: str) -> int:
    """`8:10 p. m.` or `下午8:10`, since midnight."""
    hour, minute, second = map(int, found.groups("0")) if (found := _CLOCK.search(clock)) else (0, 0, 0)
    hour = hour % 12 + 12 if _AFTERNOON.search(clock) else hour % 12 if _MORNING.search(clock) else hour
    return hour * HOUR + minute * 60 + second


def time_reader(stamps: Iterable[str]) -> Callable[[str], float | None]:
    """No file says whether the day or the month comes first. The right order goes one way, in small steps."""
    days = dict.fromkeys(found[0] for stamp in stamps if (found := _DATE.search(stamp)))

    def cost(order: tuple[int, ...]) -> tuple[int, int, float]:
        times = [as_moment(day, order) for day in days]
        steps = [after - before for before, after in pairwise(filter(None, times))]
        return times.count(None), len({step > 0 for step in steps if step}), sum(map(abs, steps))

    return partial(as_moment, order=min(_DATE_ORDERS, key=cost))


@lru_cache(maxsize=1024)
def time_keys(keys: tuple[Any, ...]) -> tuple[Any, ...]:
    apart = (find_key(keys, ["date"]), find_key(keys, ["time"]))
    return apart if all(apart) else tuple(filter(None, [find_key(keys, TIME)]))


def stamp_of(record: Any) -> str:
    keys = time_keys(tuple(record)) if isinstance(record, Mapping) else ()
    stamp = " ".join(as_text(record[key]) for key in keys).strip()
    is_duration = keys == ("time",) and 0 <= (as_number(stamp) or -1) < _DATED
    return "" if is_duration else stamp


def in_time_order(items: Sequence[T], stamps: list[str], *, may_restart: bool = False) -> Sequence[T]:
    """As they are, unless all have times but the first few, such as a system prompt. Ties keep their order."""
    untimed = next((at for at, stamp in enumerate(stamps) if stamp), len(stamps))
    head, rest, stamps = items[:untimed], items[untimed:], stamps[untimed:]
    times = [time for time in map(time_reader(stamps), stamps) if time is not None] if rest else []
    if len(times) < len(rest) or times == sorted(times):
        return items
    starts_again = min(times) < _DATED and (may_restart or not is_number(stamps[0]))
    if times == sorted(times, reverse=True) and 2 * len(set(times)) > len(times) + 2 * starts_again:
        return [*head, *rest[::-1]]
    in_order = sorted(range(len(rest)), key=times.__getitem__)
    return items if starts_again else [*head, *(rest[at] for at in in_order)]
