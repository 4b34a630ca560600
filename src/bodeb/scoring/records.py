"""A JSON object or a table's row -> `Reply`, under whichever names its system gave the fields."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from bodeb.corpus.formats.generated import is_data_set, turns_asked
from bodeb.corpus.formats.layouts import context_columns
from bodeb.corpus.formats.turns import TURN_MARKS
from bodeb.corpus.formats.values import as_text, find_key, parsed_list
from bodeb.corpus.sources.table import column_key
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
_LABELS = {"dialogue_id": "prompt_id", "finish_reason": "finish_reason", "system": "system"}
"""Each with its column in a data set from `generate`."""
_NUMBERED = {"context": re.compile(r"turn(\d+)"), "reference": re.compile(r"ref(?:erence)?(?:column)?(\d+)")}
_TURN_BREAKS = ("__eot__", "__eou__", *TURN_MARKS, "\t", "\n")


class RecordReader:
    def __init__(self, layout: ReplyLayout) -> None:
        self.layout = layout
        self.given = {role: getattr(layout, f"{role}_column") for role in list(_NAMES)[:3]}
        self.shapes: dict[tuple[str, ...], dict[str, list[str]]] = {}
        """For each set of keys that was met, those that were taken for each field."""

    def candidates(self, keys: Sequence[str], role: str) -> list[str]:
        """The keys that could hold this field, likeliest first."""
        claimed = {each: column_key(name) for each, name in self.given.items() if name}
        usual = [name for name in _NAMES[role].split() if name not in claimed.values()]
        names = [claimed[role]] if role in claimed else usual
        return [key for name in names for key in keys if column_key(str(key)) == name]

    def response_column(self, header: Sequence[str], name: str) -> str:
        choices = self.candidates(header, "response")
        if len(choices := _predictions(choices) or choices) > 1:
            raise _ambiguous(name, choices)
        return choices[0]

    def read(self, record: Any, place: str) -> Reply:
        if isinstance(record, str):
            return Reply((), _text(record, place, "reply"))
        if not isinstance(record, Mapping):
            raise BodebError(f'{place}: expected an object like {{"response": "Hello."}}.')
        if is_data_set(record) and not any(self.given.values()):
            return self._data_set_row(record)
        if (keys := tuple(record)) not in self.shapes:
            self.shapes[keys] = self._keys(record, place)
        values = {role: [record[key] for key in found] for role, found in self.shapes[keys].items()}
        used = {*chain(*self.shapes[keys].values()), is_generated(record) and "lines"}
        return Reply(
            tuple(turn for value in values["context"] for turn in self.turns(value, place)),
            _text(values["response"][0], place, "reply"),
            tuple(each for value in values["reference"] for each in self.references(value, place)),
            extra={key: value for key, value in record.items() if key not in used},
            **{role: as_text(values[role]).strip() or None for role in _LABELS},
        )

    def _data_set_row(self, row: Mapping[str, Any]) -> Reply:
        """Of the columns that it carries, only one that plainly holds references has a meaning here."""
        given = find_key(row, ("reference", "references", "answers", "answer"))
        self.shapes[()] = {"response": ["response"], "context": ["prompt"], "reference": [given or "none"]}
        used = ("prompt", "response", "system", "context", "finish_reason", "lines", given)
        return Reply(
            tuple(map(encodable, turns_asked(row))),
            encodable(as_text(row["response"])),
            tuple(filter(None, map(as_text, _listed(row.get(given))))),
            extra={key: value for key, value in row.items() if key not in used},
            **{role: as_text(row.get(key)) or None for role, key in _LABELS.items()},
        )

    def references(self, given: Any, place: str) -> list[str]:
        return list(filter(None, (_text(each, place, "reference") for each in _listed(given))))

    def turns(self, context: Any, place: str) -> list[str]:
        items = _listed(context)
        if isinstance(context, str) and items == [context]:
            separator = (self.layout.turn_separator or "").replace("\\t", "\t").replace("\\n", "\n")
            mark = separator or next((mark for mark in _TURN_BREAKS if mark in context), "\n")
            items = [turn.replace(" __eou__", "") for turn in context.split(mark)]
        spoken = (item for item in items if not (isinstance(item, Mapping) and item.get("role") == "system"))
        return list(filter(None, (_text(item, place, "context") for item in spoken)))

    def _keys(self, record: Mapping[str, Any], place: str) -> dict[str, list[str]]:
        replies = self.candidates(keys := tuple(record), "response")
        found = {role: self.candidates(keys, role)[:1] for role in _NAMES}
        if not self.given["context"]:
            found["context"] = context_columns(keys) or found["context"]
        if predicted := [key for key in _predictions(replies) if isinstance(record[key], str)]:
            others = [key for key in replies if key not in predicted]
            if found["reference"] and found["response"] != predicted[:1]:
                raise _ambiguous(place, [others[0], predicted[0]])
            labels = [key for key in keys if key in ("label", "labels") and isinstance(record[key], str)]
            found |= {"response": predicted[:1], "reference": (found["reference"] + others + labels)[:1]}
        for role, given in self.given.items():
            if role in _NUMBERED and not given:
                matches = ((_NUMBERED[role].fullmatch(column_key(str(key))), key) for key in keys)
                found[role] += [key for _, key in sorted((int(m[1]), key) for m, key in matches if m)]
            elif not found[role]:
                raise BodebError(
                    f"{place}: there is no {given or role!r} among the keys {list(keys)}. "
                    f"Add it, or name the right one with --{role}-column."
                )
        return found


def is_generated(record: Any) -> bool:
    """Whether `bodeb generate` wrote it. In anyone else's, `lines` may be a score."""
    return isinstance(record, Mapping) and ("run" in record or {"draw", "lines"} <= record.keys())


def _predictions(keys: Sequence[str]) -> list[str]:
    return [key for key in keys if column_key(str(key)) in _PREDICTED.split()]


def _ambiguous(place: str, keys: list[str]) -> BodebError:
    choices = " or ".join(map(repr, keys))
    return BodebError(f"{place}: the replies could be in {choices}. Choose with --response-column.")


def _listed(value: Any) -> list[Any]:
    """A list, also one that JSON or pandas wrote into a cell; anything else is a list of one, unless it is missing."""
    if isinstance(value := parsed_list(value), list | tuple):
        return list(value)
    return [] if value is None or value != value else [value]


def _text(value: Any, place: str, what: str) -> str:
    if isinstance(value, Mapping):  # a chat message
        value = next((value[key] for key in ("content", "text", "value") if key in value), value)
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value != value:
        fix = 'Write "" for no text, and give each reply a record of its own.' * (what == "reply")
        raise BodebError(f"{place}: the {what} must be text, but is {value!r:.60}. {fix}")
    return encodable(str(value)).strip()
