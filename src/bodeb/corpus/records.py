"""Records from JSON, tables or Python -> drafts, by the layout that their keys call for."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from more_itertools import chunked

from bodeb.corpus import vocabulary
from bodeb.corpus.dialogue import Dialogue
from bodeb.corpus.grouping import Groups, Runs, TurnRow
from bodeb.corpus.layouts import HOW_TO_NAME_COLUMNS, QUESTIONS, Layout, choose_layout
from bodeb.corpus.limits import JSON_DEPTH, too_deep
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.questions import asked, exchanges_in
from bodeb.corpus.reading import REJECTED, Draft, Reading, Record, Turn, describe_place
from bodeb.corpus.shapes import shape_of
from bodeb.corpus.splits import split_called, split_in_path
from bodeb.corpus.table import column_key
from bodeb.corpus.transcripts import marked_turns, split_label
from bodeb.corpus.turns import (
    Unreadable,
    as_id,
    as_number,
    as_text,
    context_turns,
    find_key,
    is_exchange,
    is_turn,
    is_zero,
    parsed_list,
    speaker_name,
    turns_of,
)
from bodeb.support.errors import BodebError

_SAMPLE = 200
_LAYOUTS_KEPT = 1000


def read_records(
    records: Iterable[Record], reading: Reading, options: CorpusOptions | None = None
) -> Iterator[Draft]:
    return _RecordParser(reading, options or reading.options).read(records)


def read_objects(source: Any, reading: Reading) -> Iterator[Draft]:
    """A list of conversations, a `datasets.Dataset`, a data frame, or a mapping from splits to those."""
    reading.formats["python"] += 1
    splits = {name: split_in_path(str(name)) for name in source} if isinstance(source, Mapping) else {}
    if (
        splits
        and not any(splits.values())
        and all(isinstance(part, list | Mapping) for part in source.values())
    ):
        yield from read_records([Record(source, "the mapping")], reading)
        return
    for name, items in source.items() if splits else [("", source)]:
        if hasattr(items, "columns") and hasattr(items, "to_dict"):
            items = items.to_dict("records")
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise BodebError(
                f"A corpus is a path, name, dataset or list of conversations, not {type(items).__name__}."
            )
        label = f"{name} item".strip()
        records = (Record(item, f"{label} {at}", splits.get(name)) for at, item in enumerate(items, 1))
        yield from read_records(records, reading)


class _RecordParser:
    def __init__(self, reading: Reading, options: CorpusOptions, depth: int = 0) -> None:
        self.reading, self.options, self.depth = reading, options, depth
        self.inner_keys = [
            name and column_key(name) for name in (options.speaker_column, options.text_column)
        ]
        self.layouts: dict[tuple[Any, ...], Layout] = {}
        self.row_layout: Layout | None = None
        self.rows: Runs | Groups = Runs()
        self.cells_above: dict[Any, str] = {}

    def read(self, records: Iterable[Record]) -> Iterator[Draft]:
        for batch in chunked(records, _SAMPLE):
            unknown: set[tuple[Any, ...]] = set()
            for record in batch:
                try:
                    yield from self._drafts(record, batch, unknown)
                except Unreadable as fault:
                    self.reading.reject(str(fault), record.place)
        yield from self.rows.finish()

    def _drafts(self, record: Record, batch: list[Record], unknown: set[tuple[Any, ...]]) -> Iterator[Draft]:
        value = record.value
        if isinstance(value, Dialogue):
            names = value.speakers or (None,) * len(value.turns)
            answers = value.answers or ((),) * len(value.turns)
            said = [
                Turn(names[at], text, at in value.replies, answers[at]) for at, text in enumerate(value.turns)
            ]
            yield Draft(said, record.place, value.id, value.system, record.split)
        elif not isinstance(value, Mapping):
            if (turns := turns_of(value, *self.inner_keys)) is not None:
                yield Draft(turns, record.place, record.id, split=record.split)
            elif type(value) is str and all(isinstance(other.value, str) for other in batch):
                yield from self.rows.add(TurnRow([], record.split, record.place, [_maybe_labelled(value)]))
            else:
                raise Unreadable("records that are not conversations")
        elif shape := shape_of(tuple(value)):
            self.reading.layouts[shape.name] = None
            for name, turns in shape.conversations(value):
                yield Draft(turns, record.place, name, split=record.split)
        elif (layout := self._layout(value, batch, unknown)) is None:
            yield from self._unwrapped(record)
        elif layout.spans_rows:
            yield from self._row(record, layout)
        else:
            yield Draft(
                self._turns(record, layout),
                record.place,
                as_text(value.get(layout.id)) or record.id,
                as_text(parsed_list(value.get(layout.system))),
                split_called(value.get(layout.split)) or record.split,
                tokenised=layout.dialect == "DailyDialog",
            )

    def _layout(self, value: Mapping[Any, Any], batch: list[Record], unknown: set[Any]) -> Layout | None:
        rows = self.row_layout
        if rows and (rows.text if rows.text is not None else rows.response) in value:
            return rows
        keys = tuple(value)
        if keys in self.layouts or keys in unknown or not keys:
            return self.layouts.get(keys)
        alike = [
            other.value for other in batch if isinstance(other.value, Mapping) and keys[0] in other.value
        ]
        layout = choose_layout([value, *(other for other in alike if other is not value)], self.options)
        if layout is None:
            unknown.add(keys)
            return None
        if len(self.layouts) < _LAYOUTS_KEPT:
            self.layouts[keys] = layout
            self.reading.layouts[layout.describe(keys)] = None
        if layout.spans_rows and rows is None:
            self.row_layout = layout
            self.rows = (
                Groups(layout.group is None) if (layout.group or layout.parent) is not None else self.rows
            )
        return layout

    def _turns(self, record: Record, layout: Layout) -> list[Turn]:
        turns = self._said(record.value, layout)
        if turns and layout.label is not None and is_zero(record.value.get(layout.label)):
            turns[-1] = turns[-1]._replace(aside=REJECTED)
        elif any(map(record.value.get, ("rejected", "response_rejected", "rejected_response"))):
            self.reading.note(REJECTED, record.place)
        return turns

    def _said(self, value: Mapping[Any, Any], layout: Layout) -> list[Turn]:
        if layout.dialect == QUESTIONS:
            exchanges = exchanges_in(value.get(layout.conversation))
            single = value.get(layout.prompt), value.get(layout.response)
            return list(asked(exchanges or [single], value.get(layout.passage)))
        if layout.conversation is not None:
            turns = turns_of(value[layout.conversation], *self.inner_keys)
            if turns is None:
                raise Unreadable(f"records whose `{layout.conversation}` is not a conversation")
            if layout.response and turns and str(turns[-1].speaker).lower() in ("user", "human"):
                turns.append(Turn("assistant", as_text(value[layout.response])))
            names = value.get(layout.speaker)
            if isinstance(names, list) and len(names) == len(turns):
                return [
                    turn._replace(speaker=speaker_name(name)) for turn, name in zip(turns, names, strict=True)
                ]
            return turns
        if layout.dialect == "Ubuntu v2":
            context, reply = (as_text(value[key]) + " __eot__" for key in (layout.history, layout.response))
            return marked_turns(context) + (marked_turns(reply) or [Turn(None, "")])
        if layout.response is not None:
            return self._exchange(value, layout)
        text = as_text(value[layout.text])
        if layout.dialect == "EmpatheticDialogues":
            text = text.replace("_comma_", ",").replace("_pipe_", "|")
        return [Turn(speaker_name(value.get(layout.speaker)), text)]

    def _exchange(self, value: Mapping[Any, Any], layout: Layout) -> list[Turn]:
        turns = turns_of(value.get(layout.history)) or []
        turns += [Turn(None, text) for key in layout.earlier if (text := as_text(value.get(key)).strip())]
        prompt, response = value.get(layout.prompt), value[layout.response]
        is_context = column_key(str(layout.prompt)) in ("context", "history")
        prompt = parsed_list(prompt) if is_context else prompt
        if isinstance(prompt, list):
            turns += turns_of(prompt) or []
        elif (is_context or str(prompt).rstrip().endswith("Assistant:")) and (told := context_turns(prompt)):
            turns += told
        else:
            parts = (as_text(prompt).strip(), as_text(value.get(layout.input)).strip())
            said = Turn("user", "\n\n".join(filter(None, parts)))
            if not any(turn.speaker for turn in turns):
                roles = ("assistant", "user")
                turns = [Turn(roles[(len(turns) - at + 1) % 2], turn.text) for at, turn in enumerate(turns)]
            turns.append(said)
        if isinstance(response, list) and response:
            if isinstance(response[0], Mapping) and "role" in response[0]:
                return turns + (turns_of(response) or [])
            response = response[0]  # Several acceptable replies.
        return [*turns, Turn("assistant" if turns and turns[-1].speaker else None, as_text(response))]

    def _row(self, record: Record, layout: Layout) -> Iterator[Draft]:
        value = record.value
        key = []
        for column in (*layout.parts, *([] if layout.group is None else [layout.group])):
            # A spreadsheet often names a conversation in its first row only.
            self.cells_above[column] = as_text(value.get(column)).strip() or self.cells_above.get(column, "")
            key.append(self.cells_above[column])
        turns = self._turns(record, layout)
        self.reading.rows_read += 1
        if layout.speaker is not None and not (turns[0].speaker and turns[0].text.strip()):
            self.reading.skip(
                f"rows with no {'text' if turns[0].speaker else 'speaker'}", record.place, turns[0].text
            )
            return
        if layout.text is not None and layout.speaker is None and layout.group is None:
            turns = [_maybe_labelled(turns[0].text)]
        yield from self.rows.add(
            TurnRow(
                key or [record.id or ""],
                split_called(value.get(layout.split)) or record.split,
                record.place,
                turns,
                as_text(value.get(layout.system)),
                as_number(value.get(layout.order)),
                as_text(value.get(layout.time)),
                as_id(value.get(layout.id)),
                as_id(value.get(layout.parent)),
            )
        )

    def _unwrapped(self, record: Record) -> Iterator[Draft]:
        """An object that is no conversation may hold some: by id, by split, or under a key such as `data`."""
        if self.depth >= JSON_DEPTH:
            raise too_deep(describe_place(self.reading.name, record.place))
        value = record.value
        inner = {key: part for key, part in value.items() if _may_hold_conversations(part)}
        if len(inner) < len(value) / 2 or not all(isinstance(part, list) for part in value.values()):
            # Beside other kinds of value, a list of strings is more likely tags than turns.
            inner = {key: part for key, part in inner.items() if not _is_strings(part) or len(inner) > 4}
        answers = find_key(inner, vocabulary.ANSWERS + vocabulary.RESPONSE)
        if _is_strings(inner.get(answers)):
            del inner[answers]  # alternatives that have lost their question, and not turns
        if not inner:
            keys = ", ".join(str(key)[:30] for key in islice(value, 12)) or "none"
            raise Unreadable(f"records with unknown fields ({keys}); name them with {HOW_TO_NAME_COLUMNS}")
        if len(inner) < len(value):
            self.reading.note("other fields beside the conversations left out", record.place)
        members = (member for key, part in inner.items() for member in members_of(key, part, record))
        yield from _RecordParser(self.reading, self.options, self.depth + 1).read(members)


def members_of(key: Any, value: Any, within: Record) -> Iterator[Record]:
    """The records under one key of an object."""
    place = within.place
    where = f"line {place}" if isinstance(place, int) else place.partition(", at ")[0]
    where = f"{where}, at {str(key)[:60]}"
    split = split_called(key)
    if isinstance(value, list) and value and (split or not _is_one_conversation(key, value)):
        for at, item in enumerate(value):
            yield Record(item, f"{where}[{at}]", split or within.split)
    else:
        yield Record(value, where, split or within.split, None if split else str(key))


def _is_one_conversation(key: Any, items: list[Any]) -> bool:
    first = items[0]
    if isinstance(first, str):
        return turns_of(first) is None
    is_wrapper = column_key(str(key)) in vocabulary.WRAPPERS
    if isinstance(first, Mapping):
        has_boundaries = any(vocabulary.CONVERSATION_ID.fullmatch(column_key(str(name))) for name in first)
        return is_turn(first) and not (is_wrapper or has_boundaries or is_exchange(first))
    return False


def _is_strings(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], str) and turns_of(value[0]) is None


def _may_hold_conversations(value: Any) -> bool:
    if isinstance(value, Mapping):
        known = find_key(value, vocabulary.CONVERSATION + vocabulary.RESPONSE + vocabulary.TEXT)
        return known is not None or any(isinstance(part, list | Mapping) for part in value.values())
    if isinstance(value, list):
        return bool(value) and (isinstance(value[0], list | Mapping) or is_turn(value[0]))
    return isinstance(value, str) and turns_of(value) is not None


def _maybe_labelled(text: str) -> Turn:
    return ("\n" not in text and split_label(text)) or Turn(None, text)
