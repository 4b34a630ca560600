"""A JSON object or a table's row -> `Reply`, under whichever names its system gave the fields."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from bodeb.corpus.layouts import context_columns
from bodeb.corpus.table import column_key
from bodeb.corpus.turns import TURN_MARKS, parsed_list
from bodeb.scoring.reply import Reply, ReplyLayout
from bodeb.support.errors import BodebError
from bodeb.support.text import encodable

# In order of preference, as `column_key` spells them.
_PREDICTED = (
    "prediction predict predicted predictedresponse hypothesis hyp pred generated generatedresponse generatedtext "
    "modelresponse generation modeloutput"
)
"""Beside one of these, `response` and its like are the corpus's own reply."""
_NAMES = {
    "response": f"response reply {_PREDICTED} output completion answer responses replies predictions",
    "context": "context history dialoguehistory prompt input source src query question messages contexts",
    "reference": "reference references ref refs target gold goldresponse groundtruth "
    "referenceresponse expected answers",
    "dialogue_id": "dialogueid dialogid conversationid convid",
    "finish_reason": "finishreason stopreason",
    "system": "system systemprompt",
}
_NUMBERED = {"context": re.compile(r"turn(\d+)"), "reference": re.compile(r"ref(?:erence)?(\d+)")}
_TURN_BREAKS = ("__eot__", "__eou__", *TURN_MARKS, "\t", "\n")


class RecordReader:
    def __init__(self, layout: ReplyLayout) -> None:
        self._separator = layout.turn_separator and layout.turn_separator.replace("\\t", "\t").replace(
            "\\n", "\n"
        )
        self._given = {
            "response": layout.response_column,
            "context": layout.context_column,
            "reference": layout.reference_column,
        }
        self._known_shapes: dict[tuple[str, ...], dict[str, list[str]]] = {}

    def candidates(self, keys: Sequence[str], role: str) -> list[str]:
        """The keys that could hold this field, likeliest first."""
        if given := self._given.get(role):
            return [key for key in keys if column_key(key) == column_key(given)]
        claimed = {column_key(name) for name in self._given.values() if name}
        names = [name for name in _NAMES[role].split() if name not in claimed]
        return [key for name in names for key in keys if column_key(str(key)) == name]

    def predictions(self, keys: Sequence[str]) -> list[str]:
        return [key for key in keys if column_key(str(key)) in _PREDICTED.split()]

    def describe(self) -> str:
        """Which key was taken for what."""
        found = next(iter(self._known_shapes.values()), {})
        used = (f"{role} = {' + '.join(found[role])}" for role in self._given if found.get(role))
        return ", ".join(used) or "one a line"

    def read(self, record: Any, place: str) -> Reply:
        if isinstance(record, str):
            return Reply((), _text(record, place, "reply"))
        if not isinstance(record, Mapping):
            raise BodebError(
                f'{place}: expected an object like {{"context": ["Hi."], "response": "Hello."}}.'
            )
        keys = self._keys(record, place)
        values = {role: [record[key] for key in found] for role, found in keys.items()}
        labels = {
            role: next((str(value).strip() or None for value in values[role] if not _is_missing(value)), None)
            for role in ("dialogue_id", "finish_reason", "system")
        }
        used = {key for found in keys.values() for key in found}
        return Reply(
            context=tuple(turn for value in values["context"] for turn in self.turns(value, place)),
            response=_text(values["response"][0], place, "reply"),
            references=tuple(each for value in values["reference"] for each in self.references(value, place)),
            extra={key: value for key, value in record.items() if key not in used},
            **labels,
        )

    def idle_columns(self) -> list[str]:
        """Those that were named, where no record has had columns."""
        return [] if self._known_shapes else [role for role, given in self._given.items() if given]

    def references(self, given: Any, place: str) -> list[str]:
        return list(filter(None, (_text(each, place, "reference") for each in _listed(given))))

    def turns(self, context: Any, place: str) -> list[str]:
        items = _listed(context)
        if isinstance(context, str) and items == [context]:
            mark = self._separator or next((mark for mark in _TURN_BREAKS if mark in context), "\n")
            items = [turn.replace(" __eou__", "") for turn in context.split(mark)]
        spoken = (item for item in items if not (isinstance(item, Mapping) and item.get("role") == "system"))
        return list(filter(None, (_text(item, place, "context") for item in spoken)))

    def _keys(self, record: Mapping[str, Any], place: str) -> dict[str, list[str]]:
        keys = tuple(record)
        if keys not in self._known_shapes:
            found = {role: self.candidates(keys, role)[:1] for role in _NAMES}
            if not self._given["context"]:
                found["context"] = context_columns(keys) or found["context"]
            replies = self.candidates(keys, "response")
            if predicted := [key for key in self.predictions(replies) if isinstance(record[key], str)]:
                others = [key for key in replies if key not in predicted]
                if found["reference"] and found["response"] != predicted[:1]:
                    raise BodebError(
                        f"{place}: the replies could be in {others[0]!r} or {predicted[0]!r}. "
                        "Choose with --response-column."
                    )
                labels = [key for key in keys if key in ("label", "labels") and isinstance(record[key], str)]
                found["response"], found["reference"] = (
                    predicted[:1],
                    (found["reference"] + others + labels)[:1],
                )
            for role, pattern in _NUMBERED.items():
                if not self._given[role]:
                    matches = ((pattern.fullmatch(column_key(str(key))), key) for key in keys)
                    found[role] += [key for _, key in sorted((int(m[1]), key) for m, key in matches if m)]
            for role, given in self._given.items():
                if not found[role] and (given or role == "response"):
                    raise BodebError(
                        f"{place}: there is no {given or role!r} among the keys {list(keys)}. "
                        f"Add it, or name the right one with --{role}-column."
                    )
            self._known_shapes[keys] = found
        return self._known_shapes[keys]


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _listed(value: Any) -> list[Any]:
    """A list, also one that JSON or pandas wrote into a cell; anything else is a list of one."""
    value = parsed_list(value)
    if _is_missing(value):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _text(value: Any, place: str, what: str) -> str:
    if isinstance(value, Mapping):  # a chat message
        value = next((value[key] for key in ("content", "text", "value") if key in value), value)
    if isinstance(value, int | float) and not isinstance(value, bool) and not _is_missing(value):
        value = str(value)
    if not isinstance(value, str):
        fix = "Give each reply a record of its own." if isinstance(value, list) else 'Write "" for no text.'
        shown = json.dumps(value, default=str)[:60]
        raise BodebError(
            f"{place}: the {what} must be text, but is {shown}. {fix if what == 'reply' else ''}"
        )
    return encodable(value).strip()
