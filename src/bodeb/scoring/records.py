"""A JSON object or a table's row -> `Reply`, under whichever names its system gave the fields."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from bodeb.corpus.table import column_key
from bodeb.scoring.reply import Reply, ReplyLayout
from bodeb.support.errors import BodebError
from bodeb.support.text import encodable

# In order of preference, as `column_key` spells them.
_NAMES = {
    "response": "response reply prediction hypothesis hyp pred generated generatedresponse generatedtext "
    "modelresponse generation output modeloutput completion answer responses replies predictions",
    "context": "context history dialoguehistory prompt input source src query question messages contexts",
    "reference": "reference references ref refs target gold goldresponse groundtruth "
    "referenceresponse expected",
    "dialogue_id": "dialogueid dialogid conversationid convid",
    "finish_reason": "finishreason stopreason",
    "system": "system systemprompt",
}
_NUMBERED = {"context": re.compile(r"(?:context|turn)(\d+)"), "reference": re.compile(r"ref(?:erence)?(\d+)")}
_TURN_BREAKS = ("__eot__", "__eou__", "<|endoftext|>", "|||", " EOS ", "\t", "\n")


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

    def read(self, record: Any, place: str) -> Reply:
        if isinstance(record, str):
            return Reply((), _text(record, place, "reply"))
        if not isinstance(record, Mapping):
            raise BodebError(
                f'{place}: expected an object like {{"context": ["Hi."], "response": "Hello."}}.'
            )
        keys = self._keys(tuple(record), place)
        values = {role: [record[key] for key in found] for role, found in keys.items()}
        labels = {
            role: next((str(value).strip() or None for value in values[role] if not _is_missing(value)), None)
            for role in ("dialogue_id", "finish_reason", "system")
        }
        used = {key for found in keys.values() for key in found}
        references = (each for value in values["reference"] for each in _listed(value))
        return Reply(
            context=tuple(turn for value in values["context"] for turn in self.turns(value, place)),
            response=_text(values["response"][0], place, "reply"),
            references=tuple(filter(None, (_text(each, place, "reference") for each in references))),
            extra={key: value for key, value in record.items() if key not in used},
            **labels,
        )

    def turns(self, context: Any, place: str) -> list[str]:
        items = _listed(context)
        if isinstance(context, str) and items == [context]:
            mark = self._separator or next((mark for mark in _TURN_BREAKS if mark in context), "\n")
            items = [turn.replace(" __eou__", "") for turn in context.split(mark)]
        spoken = (item for item in items if not (isinstance(item, Mapping) and item.get("role") == "system"))
        return list(filter(None, (_text(item, place, "context") for item in spoken)))

    def _keys(self, keys: tuple[str, ...], place: str) -> dict[str, list[str]]:
        if keys not in self._known_shapes:
            found = {role: self.candidates(keys, role)[:1] for role in _NAMES}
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
    if isinstance(value, str) and re.fullmatch(r"""\s*\[\s*(?:["'{].*)?\]\s*""", value, re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            with (
                suppress(ValueError, SyntaxError, TypeError, RecursionError),
                warnings.catch_warnings(action="ignore"),
            ):
                return list(parse(value))
    if _is_missing(value):
        return []
    value = value.tolist() if hasattr(value, "tolist") else value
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
