"""A user's own metric: a function of one reply, or a number that each reply already carries."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from bodeb.scoring.measurement import Measurement, average
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample
from bodeb.support.errors import BodebError

_PARTS: dict[str, Callable[[Reply], Any]] = {
    "response": lambda reply: reply.response,
    "context": lambda reply: list(reply.context),
    "references": lambda reply: list(reply.references),
    "reference": lambda reply: next(iter(reply.references), None),
    "system": lambda reply: reply.system,
}


def field_of(reply: Reply, name: str) -> Any:
    """A dot goes one level down, as in `uncertainty.total`."""
    if name in reply.extra:
        return reply.extra[name]
    held: Any = reply.extra
    for key in name.split("."):
        held = held.get(key) if isinstance(held, Mapping) else None
    return held


def _place(name: str, reply: Reply) -> str:
    return f"The metric {name!r}, on the reply {reply.response[:50]!r}"


def _number(value: Any, name: str, reply: Reply) -> float:
    """A table's cells are text, in which a missing value is blank and a flag is a word."""
    if isinstance(value, str):
        value = {"": None, "true": 1, "false": 0}.get(value.strip().lower(), value)
    try:
        number = math.nan if value is None else float(value)
    except (TypeError, ValueError):
        number = math.inf
    if math.isinf(number):
        raise BodebError(
            f"{_place(name, reply)}, is {value!r:.60}. It must be a finite number, such as 0.5, or be missing."
        )
    return number


def field(sample: Sample, name: str) -> Measurement:
    return average([_number(field_of(reply, name), name, reply) for reply in sample.replies], "field")


def function(sample: Sample, name: str, score: Callable[..., Any]) -> Measurement:
    """Each parameter gets the part or the field of that name. A lone one of any other name gets the text."""
    known = {*_PARTS, *(key for reply in sample.replies for key in reply.extra)}
    named = [
        each
        for each in inspect.signature(score).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    wanted = [each.name for each in named if each.name in known or each.default is each.empty]
    takes_text = len(wanted) <= 1 and known.isdisjoint(wanted)
    if not takes_text and (unknown := [each for each in wanted if each not in known]):
        raise BodebError(
            f"The metric {name!r} takes {unknown[0]!r}, which no reply has. Name its parameters among "
            f"{', '.join(_PARTS)}, or after a field of the replies."
        )

    def value(reply: Reply) -> float:
        given = {each: _PARTS[each](reply) if each in _PARTS else reply.extra.get(each) for each in wanted}
        try:
            found = score(reply.response) if takes_text else score(**given)
        except Exception as error:
            hint = f" It is given the text. For more, name parameters {', '.join(_PARTS)}." * takes_text
            raise BodebError(f"{_place(name, reply)}, raised {error!r}.{hint}") from error
        return _number(found, name, reply)

    return average([value(reply) for reply in sample.replies], "function")
