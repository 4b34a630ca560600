"""Records from JSON, tables or Python -> drafts, by the layout that their keys call for."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, repeat
from typing import Any

from more_itertools import chunked

from bodeb.corpus.dialogue import Dialogue
from bodeb.corpus.formats.containers import holding_conversations, members_of
from bodeb.corpus.formats.grouping import Groups, Runs, TurnRow
from bodeb.corpus.formats.layouts import HOW_TO_NAME_COLUMNS, QUESTIONS, Layout, choose_layout
from bodeb.corpus.formats.questions import asked, exchanges_in
from bodeb.corpus.formats.shapes import shape_of
from bodeb.corpus.formats.sides import marked
from bodeb.corpus.formats.times import stamp_of
from bodeb.corpus.formats.transcripts import marked_turns
from bodeb.corpus.formats.turns import context_turns, maybe_labelled, speaker_name, turns_of
from bodeb.corpus.formats.values import Unreadable, as_id, as_number, as_text, is_zero, parsed_list
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import REJECTED, SIDES, RawDialogue, Reading, Record, Turn
from bodeb.corpus.sources.table import column_key
from bodeb.corpus.splits import split_called

_SAMPLE, _LAYOUTS_KEPT = 200, 1000
_OUR_OWN = ("id", "split", "messages")
"""As `bodeb data --out` writes, where named speakers take the two roles in turn, whoever they are."""


class RecordParser:
    def __init__(self, reading: Reading, options: CorpusOptions | None = None) -> None:
        self.reading, self.options = reading, (options := options or reading.options)
        self.inner_keys = [key and column_key(key) for key in (options.speaker_column, options.text_column)]
        self.layouts: dict[tuple[Any, ...], Layout] = {}
        self.row_layout: Layout | None = None
        self.rows: Runs | Groups = Runs()
        self.cells_above: dict[Any, str] = {}
        self.batch: list[Record] = []
        self.unknown: set[tuple[Any, ...]] = set()

    def read(self, records: Iterable[Record]) -> Iterator[RawDialogue]:
        for batch in chunked(records, _SAMPLE):
            self.batch, self.unknown = batch, set()
            for record in batch:
                try:
                    yield from self._drafts(record)
                except Unreadable as fault:
                    self.reading.reject(str(fault), record.place)
                except RecursionError:
                    self.reading.reject("records that are nested too deeply", record.place)
        yield from self.rows.finish()

    def _drafts(self, record: Record) -> Iterator[RawDialogue]:
        value = record.value
        if isinstance(value, Dialogue):
            names = value.speakers or (None,) * len(value.turns)
            scored = [at in value.replies for at in range(len(names))]
            said = map(Turn, names, value.turns, scored, value.answers or repeat(()))
            yield RawDialogue([*said], record.place, value.id, value.system, record.split)
        elif not isinstance(value, Mapping):
            if (turns := turns_of(value, *self.inner_keys)) is not None:
                yield RawDialogue(turns, record.place, record.id, split=record.split)
            elif type(value) is str and all(isinstance(other.value, str) for other in self.batch):
                yield from self.rows.add(TurnRow([], record.split, record.place, [maybe_labelled(value)]))
            else:
                raise Unreadable("records that are not conversations")
        elif shape := shape_of(tuple(value)):
            self.reading.layouts[shape.name] = None
            try:
                for name, turns in shape.read(value):
                    yield RawDialogue(turns, record.place, name, split=record.split)
            except (LookupError, TypeError, AttributeError, ValueError):
                raise Unreadable(f"damaged {shape.name} records") from None
        elif (layout := self._layout(value)) is None:
            yield from self._unwrapped(record)
        elif layout.spans_rows:
            yield from self._row(record, layout)
        else:
            own_id, split = as_text(value.get(layout.id)) or record.id, split_called(value.get(layout.split))
            system, turns = as_text(parsed_list(value.get(layout.system))), self._turns(record, layout)
            is_tokenised = layout.dialect == "DailyDialog"
            yield RawDialogue(turns, record.place, own_id, system, split or record.split, is_tokenised)

    def _layout(self, value: Mapping[Any, Any]) -> Layout | None:
        rows = self.row_layout
        if rows and (rows.text if rows.text is not None else rows.response) in value:
            return rows
        keys = tuple(value)
        if keys in self.layouts or keys in self.unknown or not keys:
            return self.layouts.get(keys)
        others = (other.value for other in self.batch if isinstance(other.value, Mapping))
        alike = [other for other in others if keys[0] in other and other is not value]
        layout = choose_layout([value, *alike], self.options)
        if layout is None:
            self.unknown.add(keys)
            return None
        if len(self.layouts) < _LAYOUTS_KEPT:
            self.layouts[keys] = layout
            self.reading.layouts[layout.describe(keys)] = None
        if layout.spans_rows and rows is None:
            self.row_layout = layout
            if (layout.group or layout.parent) is not None:
                self.rows = Groups(by_tree=layout.group is None)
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
            if tuple(value) == _OUR_OWN:
                return [turn._replace(role="") for turn in turns]
            if isinstance(names := value.get(layout.speaker), list) and len(names) == len(turns):
                return [turn._replace(speaker=speaker_name(names[at])) for at, turn in enumerate(turns)]
            return turns
        if layout.dialect == "Ubuntu v2":
            context, reply = (as_text(value[key]) + " __eot__" for key in (layout.history, layout.response))
            return marked_turns(context) + (marked_turns(reply) or [Turn(None, "")])
        if layout.response is not None:
            return self._exchange(value, layout)
        text = as_text(value[layout.text])
        if layout.dialect == "EmpatheticDialogues":
            text = text.replace("_comma_", ",").replace("_pipe_", "|")
        speaker = value.get(layout.speaker)
        return [marked(Turn(speaker_name(speaker), text), value, speaker)]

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
            if not any(turn.speaker for turn in turns):
                turns = [Turn(SIDES[at % 2], turn.text) for at, turn in enumerate(turns, -len(turns))]
            parts = (as_text(prompt).strip(), as_text(value.get(layout.input)).strip())
            turns.append(Turn("user", "\n\n".join(filter(None, parts))))
        if isinstance(response, list) and response:
            if isinstance(response[0], Mapping) and "role" in response[0]:
                return turns + (turns_of(response) or [])
            response = response[0]  # Several acceptable replies.
        return [*turns, Turn("assistant" if turns and turns[-1].speaker else None, as_text(response))]

    def _row(self, record: Record, layout: Layout) -> Iterator[RawDialogue]:
        value, key = record.value, []
        for column in (*layout.parts, *([] if layout.group is None else [layout.group])):
            # A spreadsheet often names a conversation in its first row only.
            self.cells_above[column] = as_text(value.get(column)).strip() or self.cells_above.get(column, "")
            key.append(self.cells_above[column])
        turns = self._turns(record, layout)
        self.reading.rows_read += 1
        speaker, text, *_ = turns[0]
        if layout.speaker is not None and not (turns[0].aside or (speaker and text.strip())):
            self.reading.skip(f"rows with no {'text' if speaker else 'speaker'}", record.place, text)
            return
        if layout.text is not None and (layout.speaker, layout.group, layout.marks) == (None, None, ()):
            turns = [maybe_labelled(text)]
        split = split_called(value.get(layout.split)) or record.split
        system, order = as_text(value.get(layout.system)), as_number(value.get(layout.order))
        links = as_id(value.get(layout.id)), as_id(value.get(layout.parent))
        row = TurnRow(key, split, record.place, turns, system, order, stamp_of(value), *links)
        yield from self.rows.add(row if key else row._replace(key=[record.id or ""]))

    def _unwrapped(self, record: Record) -> Iterator[RawDialogue]:
        """An object that is no conversation may hold some."""
        if not (inner := holding_conversations(value := record.value)):
            keys = ", ".join(str(key)[:30] for key in islice(value, 12)) or "none"
            raise Unreadable(f"records with unknown fields ({keys}); name them with {HOW_TO_NAME_COLUMNS}")
        if len(inner) < len(value):
            self.reading.note("other fields beside the conversations left out", record.place)
        members = (member for key, part in inner.items() for member in members_of(key, part, record))
        yield from RecordParser(self.reading, self.options).read(members)
