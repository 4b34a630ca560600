"""What a record's columns or keys mean, from their names, a sample of their values, and the flags.

A record is a whole conversation, a prompt with its response, or one turn. Tables, JSON and `datasets`
objects all come through here, so a layout that is known in one is known in all.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any

from bodeb.corpus import vocabulary
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.questions import is_fact, is_quiz
from bodeb.corpus.splits import split_called
from bodeb.corpus.table import column_key
from bodeb.corpus.transcripts import split_label
from bodeb.corpus.turns import (
    Unreadable,
    as_id,
    as_moment,
    is_exchange,
    is_number,
    is_turn,
    is_zero,
    parsed_list,
    turns_of,
)

_NO_COLUMN = "none"
QUESTIONS = "questions with their answers"
HOW_TO_NAME_COLUMNS = "--text-column with --speaker-column, or --prompt-column with --response-column"


@dataclass(frozen=True)
class Layout:
    """Each field is a key as the file writes it. One of `conversation`, `response` and `text` is set."""

    conversation: Any = None
    history: Any = None
    earlier: tuple[Any, ...] = ()
    """Numbered columns of context, oldest first."""
    prompt: Any = None
    input: Any = None
    """Alpaca's addition to its instruction."""
    passage: Any = None
    """What questions are about."""
    response: Any = None
    label: Any = None
    """False or 0 for a rejected response."""
    speaker: Any = None
    text: Any = None
    system: Any = None
    id: Any = None
    split: Any = None
    group: Any = None
    """Shared by the rows of one conversation, wherever in the file they are."""
    parts: tuple[Any, ...] = ()
    """Season, episode, scene: a conversation ends where one of them changes."""
    order: Any = None
    time: Any = None
    parent: Any = None
    dialect: str | None = None
    """A published corpus whose text needs more than copying."""

    @property
    def spans_rows(self) -> bool:
        return self.text is not None or (
            self.response is not None and (self.group or self.parent) is not None
        )

    def describe(self, keys: Iterable[Any]) -> str:
        roles = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "dialect"}
        roles |= {role: " + ".join(map(str, roles[role])) or None for role in ("parts", "earlier")}
        used = ", ".join(f"{role} = {key}" for role, key in roles.items() if key is not None)
        kind = (
            "a turn" if self.text is not None else "a pair" if self.response is not None else "a conversation"
        )
        alternate = "; speakers alternate" if self.text is not None and self.speaker is None else ""
        unused = [
            str(key) for key in keys if key not in roles.values() and key not in self.parts + self.earlier
        ]
        rest = f"; not used: {', '.join(unused[:8])}{', ...' * (len(unused) > 8)}" if unused else ""
        return f"{f'{self.dialect}, ' if self.dialect else ''}{kind} a record ({used}{alternate}{rest})"


class _FirstRows:
    """Records with the same keys."""

    def __init__(self, records: Sequence[Mapping[Any, Any]], options: CorpusOptions) -> None:
        self.records, self.options = records, options
        self.written = {column_key(str(key)): key for key in reversed(list(records[0]))}

    def values(self, key: Any) -> list[Any]:
        values = (record.get(key) for record in self.records)
        return [value for value in values if value is not None and not (isinstance(value, str) and not value)]

    def mostly(self, key: Any, test: Callable[[Any], Any]) -> bool:
        values = self.values(key)
        return bool(values) and 2 * sum(bool(test(value)) for value in values) >= len(values)

    def find(self, names: Iterable[str], test: Callable[[Any], Any] | None = None, besides: Any = ()) -> Any:
        keys = (self.written[name] for name in names if name in self.written)
        return next(
            (key for key in keys if key not in besides and (not test or self.mostly(key, test))), None
        )

    def flagged(self, name: str | None) -> Any:
        return self.written.get(column_key(name)) if name else None

    def is_steady(self, key: Any) -> bool:
        """Whether neighbouring rows mostly share this column's value, blank cells repeating the one above."""
        changes = sum(above != below for above, below in pairwise(map(str, self.values(key))))
        return changes <= 0.6 * (len(self.records) - 1)


def _is_prose(value: Any) -> bool:
    return not is_number(value)


def _is_conversation(key: Any, value: Any, options: CorpusOptions, has_id: bool) -> bool:
    value = parsed_list(value)
    if isinstance(value, list | tuple) and value:
        if column_key(str(key)) in vocabulary.COLLECTIONS and not has_id:
            if isinstance(value[0], list) or is_exchange(value[0]):
                return False
            if isinstance(value[0], str) and turns_of(value[0]):
                return False
        if isinstance(value[0], Mapping) and "candidates" not in value[0]:
            return is_turn(value[0], options.text_column and column_key(options.text_column))
        return isinstance(value[0], Mapping | list | tuple) or is_turn(value[0])
    try:
        return bool(turns_of(value))
    except Unreadable:
        return False


def _whole_conversation(sample: _FirstRows) -> Layout | None:
    options = sample.options
    if options.prompt_column or options.response_column:
        return None
    has_speaker = sample.flagged(options.speaker_column) or sample.find(vocabulary.SPEAKER[:3], _is_scalar)
    names = list(vocabulary.CONVERSATION)
    if options.text_column and sample.flagged(options.text_column) is not None:
        names = [column_key(options.text_column)]
    elif pair := _pair(sample):
        # Preference data has a `prompt` beside a `chosen` that may be the reply alone.
        if sample.mostly(pair.response, _is_one_reply):
            names.remove("chosen")
    elif not has_speaker:
        names += ["text", "content", *(["data"] if "id" in sample.written else [])]

    def holds_turns(key: Any) -> bool:
        # Beside a speaker, a string is one turn even if it quotes a conversation.
        if has_speaker and sample.mostly(key, lambda value: isinstance(parsed_list(value), str)):
            return False
        return sample.mostly(key, lambda value: _is_conversation(key, value, options, "id" in sample.written))

    key = next(filter(holds_turns, (sample.written[name] for name in names if name in sample.written)), None)
    if key is None:
        return None
    speakers = sample.find(("speakers", "roles", "speaker"), lambda value: isinstance(value, list))
    is_daily = sample.written.keys() >= {"dialog", "act", "emotion"}
    chosen = sample.find(vocabulary.CHOSEN, besides=[key])
    return Layout(
        conversation=key,
        response=chosen,
        label=sample.find(["ktotag"]),
        speaker=speakers,
        dialect="DailyDialog" if is_daily else None,
    )


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | tuple)


def _is_one_reply(value: Any) -> bool:
    return _is_scalar(value) or len(value) < 2


def _ubuntu(sample: _FirstRows) -> Layout | None:
    context = sample.find(["context"], lambda value: "__eo" in str(value))
    response = sample.find(("groundtruthutterance", "groundtruth", "utterance", "response"))
    if context is None or response is None:
        return None
    return Layout(
        history=context, response=response, label=sample.find(("label", "flag")), dialect="Ubuntu v2"
    )


def _empathetic(sample: _FirstRows) -> Layout | None:
    if not sample.written.keys() >= {"convid", "utteranceidx", "utterance"} or sample.options.text_column:
        return None
    speaker = sample.flagged(sample.options.speaker_column) or sample.find(vocabulary.SPEAKER[:3])
    return Layout(text=sample.written["utterance"], speaker=speaker, dialect="EmpatheticDialogues")


def _questions(sample: _FirstRows) -> Layout | None:
    """A pair, or a list of them, whose answers can be marked right or wrong."""
    passage = sample.find(vocabulary.PASSAGE, lambda value: isinstance(parsed_list(value), str))
    if several := sample.find(("turns", "questions"), lambda items: is_quiz(items, bool(passage))):
        return Layout(conversation=several, passage=passage, dialect=QUESTIONS)
    pair = _pair(sample)
    if (
        pair is None
        or pair.input
        or pair.earlier
        or "messages" in sample.written
        or sample.values(pair.history)
    ):
        return None
    is_answer = column_key(str(pair.response)) in vocabulary.ANSWERS
    is_question = column_key(str(pair.prompt)) in ("question", "query")
    if (is_answer or is_question) and passage not in (None, pair.prompt):
        return replace(pair, passage=passage, dialect=QUESTIONS)
    is_marked = is_answer and sample.mostly(pair.response, is_fact)
    is_plain = column_key(str(pair.prompt)) not in ("context", "history") and sample.mostly(
        pair.prompt, _is_scalar
    )
    return replace(pair, dialect=QUESTIONS) if is_marked and is_plain else None


def context_columns(keys: Iterable[Any]) -> list[Any]:
    """Numbered context columns, oldest first. Beside a plain `context`, the numbers count back from it."""
    found = ((re.fullmatch(r"context(\d*)", column_key(str(key))), key) for key in keys)
    numbered = {int(number[1] or -1): key for number, key in found if number}
    return [numbered[number] for number in sorted(numbered, reverse=-1 in numbered) if {*numbered} != {-1}]


def _verdict(sample: _FirstRows, prompt: Any) -> Any:
    """A label that accepts or rejects: true or false, or 1 and 0 for two replies to one prompt."""
    label = sample.find(("label", "ktotag"))
    values = {str(value).strip().lower() for value in sample.values(label)}
    judged = {(str(record.get(prompt)), is_zero(record.get(label))) for record in sample.records}
    has_rivals = values <= {"0", "1", "0.0", "1.0"} and len(judged) > len(dict(judged))
    return label if values <= {"true", "false"} or has_rivals else None


def _pair(sample: _FirstRows) -> Layout | None:
    options = sample.options
    prompt, response = sample.flagged(options.prompt_column), sample.flagged(options.response_column)
    if (options.prompt_column and prompt is None) or (options.response_column and response is None):
        return None
    if prompt is None and response is None:
        names_turns = sample.find(vocabulary.SPEAKER[:3]) and sample.find(vocabulary.TEXT, _is_prose)
        if options.text_column or options.speaker_column or names_turns:
            return None
    if response is None and any("rejected" in name for name in sample.written):
        response = sample.find(vocabulary.CHOSEN, _is_prose)
    if response is None:
        # `reference` is the human reply in a replies file, and a citation elsewhere.
        names = vocabulary.RESPONSE if "context" in sample.written else vocabulary.RESPONSE[1:]
        response = sample.find(names, _is_prose, [prompt]) or sample.find(names[:6], besides=[prompt])
    earlier = [] if prompt else context_columns(sample.records[0])
    if prompt is None:
        prompt = earlier.pop() if earlier else sample.find(vocabulary.PROMPT, _is_prose, [response])
        prompt = prompt or sample.find(vocabulary.PROMPT[:5], besides=[response])
    if prompt is None or response is None:
        return None
    is_instruction = column_key(str(prompt)) == "instruction"
    return Layout(
        history=sample.find(
            ("history", "context"), lambda value: not _is_scalar(parsed_list(value)), [prompt]
        ),
        earlier=tuple(earlier),
        prompt=prompt,
        label=_verdict(sample, prompt) if sample.mostly(response, _is_one_reply) else None,
        input=sample.find(("input", "context"), besides=[response]) if is_instruction else None,
        response=response,
    )


def _turn(sample: _FirstRows) -> Layout | None:
    options = sample.options
    text, speaker = sample.flagged(options.text_column), sample.flagged(options.speaker_column)
    if (options.text_column and text is None) or (options.speaker_column and speaker is None):
        return None
    if options.prompt_column or options.response_column:
        return None
    if text is None:
        compounds = [name for name in sample.written if name.endswith(vocabulary.TEXT[:7])]
        text = sample.find([*vocabulary.TEXT, *compounds], _is_prose, [speaker])
        text = text or sample.find(vocabulary.TEXT[:2], besides=[speaker])
    if text is None or sample.mostly(
        text, lambda value: not is_turn({text: value}) and not _is_scalar(value)
    ):
        return None
    if speaker is None:
        compounds = [name for name in sample.written if "speaker" in name or "character" in name]
        speaker = sample.find([*vocabulary.SPEAKER, *compounds], _is_scalar, [text])
    return Layout(text=text, speaker=speaker)


def _conversation_columns(options: CorpusOptions) -> list[str]:
    return [name for name in (options.conversation_column or "").split(",") if name not in ("", _NO_COLUMN)]


def _with_boundaries(layout: Layout, sample: _FirstRows) -> Layout:
    taken = (layout.text, layout.speaker, layout.conversation, layout.prompt, layout.response)
    free = {name: key for name, key in sample.written.items() if key not in taken}
    ids = [key for name, key in free.items() if vocabulary.CONVERSATION_ID.fullmatch(name)]
    ids.sort(key=lambda key: not column_key(str(key)).endswith("id"))
    if sample.options.conversation_column == _NO_COLUMN:
        return layout
    flagged = [sample.flagged(name) for name in _conversation_columns(sample.options)]
    parent, own_id = sample.find(vocabulary.PARENT), sample.find(vocabulary.MESSAGE_ID)
    # In a chat log a few messages quote another. In a forum all do but the first of each thread.
    fewest = 0 if layout.text is None else len(sample.records) / 3
    known = {*map(as_id, sample.values(own_id))} if layout.text is None else None
    linked = [value for value in sample.values(parent) if known is None or as_id(value) in known]
    parent = parent if ids or flagged or (own_id and len(linked) > fewest) else None
    is_whole = layout.conversation is not None or layout.history or layout.earlier or layout.passage
    if is_whole or (layout.text is None and not (ids or flagged or parent)):
        return replace(layout, id=next(iter(flagged + ids), free.get("id")))
    parts = [key for name, key in free.items() if vocabulary.SCRIPT_PART.fullmatch(name)]
    parts = [key for key in sample.records[0] if key in parts and sample.is_steady(key)]
    if flagged:
        is_script = all(vocabulary.SCRIPT_PART.fullmatch(column_key(str(key))) for key in flagged)
        ids, parts = ([], flagged) if is_script else (flagged[-1:], flagged[:-1])
    elif (
        not ids
        and "id" in free
        and len(set(map(str, sample.values(free["id"])))) <= 0.6 * len(sample.records)
    ):
        ids = [free["id"]]
    return replace(
        layout,
        group=next(iter(ids), None),
        parts=tuple(parts),
        order=sample.find(vocabulary.ORDER, is_number, [*taken, *ids]),
        time=sample.find(vocabulary.TIME, as_moment) if ids else sample.find((*vocabulary.TIME, "time")),
        parent=parent,
        id=own_id if parent is not None else None,
    )


def choose_layout(records: Sequence[Mapping[Any, Any]], options: CorpusOptions) -> Layout | None:
    """The layout of the first record, judged on others like it; None if its keys say nothing we know."""
    sample = _FirstRows(records, options)
    if any(sample.flagged(name) is None for name in _conversation_columns(options)):
        return None
    shapes = (_ubuntu, _empathetic, _questions, _whole_conversation, _pair, _turn)
    layout = next(filter(None, (shape(sample) for shape in shapes)), None)
    if layout is None:
        return None
    layout = _with_boundaries(layout, sample)
    if layout.text is not None and not (
        layout.speaker is not None or layout.group is not None or layout.parts or layout.parent
    ):
        # Bare texts are as likely to be documents as turns.
        is_labelled = sample.mostly(layout.text, lambda value: isinstance(value, str) and split_label(value))
        if not (is_labelled or options.text_column or options.columns or layout.order is not None):
            return None
    system = sample.find(vocabulary.SYSTEM, besides=[layout.speaker])
    if sample.mostly(system, lambda value: re.fullmatch(r"[\w./-]+", str(value), re.ASCII)):
        system = None  # The name of the system that wrote the reply.
    return replace(layout, system=system, split=sample.find(vocabulary.SPLIT, split_called))


def names_a_layout(keys: Sequence[str], options: CorpusOptions) -> bool:
    """Whether a row of `column_key`s is surely a header: it has the flagged columns, or two that we know."""
    flags = (options.text_column, options.speaker_column, options.prompt_column, options.response_column)
    if flagged := {column_key(flag) for flag in flags if flag}:
        return flagged <= set(keys)
    texts = {key for key in keys if key in vocabulary.TEXT + vocabulary.CONVERSATION or key.endswith("text")}
    others = {
        key
        for key in keys
        if key in (*vocabulary.SPEAKER, *vocabulary.RESPONSE, "id", "context")
        or vocabulary.CONVERSATION_ID.fullmatch(key)
        or vocabulary.SCRIPT_PART.fullmatch(key)
    }
    is_pair = {*keys} & {*vocabulary.PROMPT, "context1"} and {*keys} & {*vocabulary.RESPONSE}
    return bool(is_pair or (texts and others and len(texts | others) > 1))
