"""What a record's columns or keys mean, from their names, a sample of their values, and the flags.

A record is a whole conversation, a prompt with its response, or one turn. Tables, JSON and `datasets`
objects all come through here, so a layout that is known in one is known in all.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from more_itertools import first_true

from bodeb.corpus.formats import vocabulary
from bodeb.corpus.formats.questions import is_fact, is_quiz
from bodeb.corpus.formats.sides import marking_keys, marks_of
from bodeb.corpus.formats.times import time_keys
from bodeb.corpus.formats.transcripts import split_label
from bodeb.corpus.formats.turns import is_exchange, is_turn, turns_of
from bodeb.corpus.formats.values import Unreadable, as_id, is_number, is_zero, parsed_list
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.sources.table import column_key
from bodeb.corpus.splits import split_called

_NO_COLUMN = "none"
QUESTIONS = "questions with their answers"
HOW_TO_NAME_COLUMNS = "--text-column with --speaker-column, or --prompt-column with --response-column"


class Layout(NamedTuple):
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
    time: tuple[Any, ...] = ()
    marks: tuple[Any, ...] = ()
    """Which side wrote a turn, and whether it is a private note."""
    parent: Any = None
    dialect: str | None = None
    """A published corpus whose text needs more than copying."""

    @property
    def spans_rows(self) -> bool:
        is_linked = (self.group or self.parent) is not None
        return self.text is not None or (self.response is not None and is_linked)

    def describe(self, keys: Iterable[Any]) -> str:
        fields = {role: key if isinstance(key, tuple) else (key,) for role, key in self._asdict().items()}
        roles = {role: each for role, each in fields.items() if each not in ((), (None,), (self.dialect,))}
        used = ", ".join(f"{role} = {' + '.join(map(str, each))}" for role, each in roles.items())
        kind = "a turn" if "text" in roles else "a pair" if "response" in roles else "a conversation"
        alternate = "; speakers alternate" * (roles.keys() & {"text", "speaker", "marks"} == {"text"})
        unused = [str(key) for key in keys if not any(key in each for each in roles.values())]
        rest = f"; not used: {', '.join(unused[:8])}{', ...' * (len(unused) > 8)}" if unused else ""
        return f"{f'{self.dialect}, ' if self.dialect else ''}{kind} a record ({used}{alternate}{rest})"


class _FirstRows:
    """Records with the same keys."""

    def __init__(self, records: Sequence[Mapping[Any, Any]], options: CorpusOptions) -> None:
        self.records, self.options, self.count = records, options, len(records)
        self.written = {column_key(str(key)): key for key in reversed(list(records[0]))}
        self.text, self.speaker, self.prompt, self.response = map(self.flagged, options.flagged_columns)
        names = (options.conversation_column or "").split(",")
        self.boundaries = [self.flagged(name) for name in names if name not in ("", _NO_COLUMN)]

    def values(self, key: Any) -> list[Any]:
        values = (record.get(key) for record in self.records)
        return [value for value in values if value is not None and not (isinstance(value, str) and not value)]

    def mostly(self, key: Any, test: Callable[[Any], Any]) -> bool:
        values = self.values(key)
        return bool(values) and 2 * sum(bool(test(value)) for value in values) >= len(values)

    def find(self, names: Iterable[str], test: Callable[[Any], Any] | None = None, besides: Any = ()) -> Any:
        keys = (key for key in map(self.written.get, names) if key is not None and key not in besides)
        return next((key for key in keys if not test or self.mostly(key, test)), None)

    def flagged(self, name: str | None) -> Any:
        return self.written.get(column_key(name)) if name else None

    def is_steady(self, key: Any) -> bool:
        """Whether neighbouring rows mostly share this column's value, blank cells repeating the one above."""
        changes = sum(above != below for above, below in pairwise(map(str, self.values(key))))
        return changes <= 0.6 * (self.count - 1)

    def groups_speakers(self, layout: Layout, key: Any) -> bool:
        """Whether it divides the rows into several groups, and most rows are in one that has two sides."""
        groups = defaultdict(list)
        for record in self.records:
            side = str(record.get(layout.speaker)), *marks_of(record).values()
            groups[as_id(record.get(key))].append(side)
        two_sided = sum(len(rows) for rows in groups.values() if len({*rows}) > 1)
        return len(groups) > 1 and "" not in groups and 2 * two_sided > self.count


def _is_prose(value: Any) -> bool:
    return not is_number(value)


def _is_conversation(sample: _FirstRows, key: Any, value: Any) -> bool:
    if not (isinstance(value := parsed_list(value), list | tuple) and value):
        with suppress(Unreadable):
            return bool(turns_of(value))
        return False
    first, text_key = value[0], sample.options.text_column
    may_be_several = column_key(str(key)) in vocabulary.COLLECTIONS and "id" not in sample.written
    is_whole = isinstance(first, list) or is_exchange(first) or (isinstance(first, str) and turns_of(first))
    if may_be_several and is_whole:
        return False
    if isinstance(first, Mapping) and "candidates" not in first:
        return is_turn(first, text_key and column_key(text_key))
    return isinstance(first, Mapping | list | tuple) or is_turn(first)


def _whole_conversation(sample: _FirstRows) -> Layout | None:
    has_speaker = sample.speaker or sample.find(vocabulary.SPEAKER[:3], _is_scalar)
    names = list(vocabulary.CONVERSATION)
    if sample.text is not None:
        names = [column_key(str(sample.text))]
    elif pair := _pair(sample):
        # Preference data has a `prompt` beside a `chosen` that may be the reply alone.
        if sample.mostly(pair.response, _is_one_reply):
            names.remove("chosen")
    elif not has_speaker:
        names += ["text", "content", *(["data"] if "id" in sample.written else [])]

    def holds_turns(key: Any) -> bool:
        # Beside a speaker, a string is one turn even if it quotes a conversation.
        is_one_turn = has_speaker and sample.mostly(key, _is_text)
        return not is_one_turn and sample.mostly(key, partial(_is_conversation, sample, key))

    key = next(filter(holds_turns, (sample.written[name] for name in names if name in sample.written)), None)
    if key is None:
        return None
    speakers = sample.find(("speakers", "roles", "speaker"), lambda value: isinstance(value, list))
    is_daily = sample.written.keys() >= {"dialog", "act", "emotion"}
    chosen, label = sample.find(vocabulary.CHOSEN, besides=[key]), sample.find(["ktotag"])
    layout = Layout(conversation=key, response=chosen, label=label, speaker=speakers)
    return layout._replace(dialect="DailyDialog") if is_daily else layout


def _is_text(value: Any) -> bool:
    return isinstance(parsed_list(value), str)


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | tuple)


def _is_one_reply(value: Any) -> bool:
    return _is_scalar(value) or len(value) < 2


def _ubuntu(sample: _FirstRows) -> Layout | None:
    context = sample.find(["context"], lambda value: "__eo" in str(value))
    response = sample.find(("groundtruthutterance", "groundtruth", "utterance", "response"))
    layout = Layout(history=context, response=response, label=sample.find(("label", "flag")))
    return layout._replace(dialect="Ubuntu v2") if context and response else None


def _empathetic(sample: _FirstRows) -> Layout | None:
    if not sample.written.keys() >= {"convid", "utteranceidx", "utterance"} or sample.options.text_column:
        return None
    speaker = sample.speaker or sample.find(vocabulary.SPEAKER[:3])
    return Layout(text=sample.written["utterance"], speaker=speaker, dialect="EmpatheticDialogues")


def _questions(sample: _FirstRows) -> Layout | None:
    """A pair, or a list of them, whose answers can be marked right or wrong."""
    passage = sample.find(vocabulary.PASSAGE, _is_text)
    if several := sample.find(("turns", "questions"), lambda items: is_quiz(items, bool(passage))):
        return Layout(conversation=several, passage=passage, dialect=QUESTIONS)
    pair = _pair(sample)
    if not pair or pair.input or pair.earlier or "messages" in sample.written or sample.values(pair.history):
        return None
    is_answer = column_key(str(pair.response)) in vocabulary.ANSWERS
    is_question = column_key(str(pair.prompt)) in ("question", "query")
    if (is_answer or is_question) and passage not in (None, pair.prompt):
        return pair._replace(passage=passage, dialect=QUESTIONS)
    is_marked = is_answer and sample.mostly(pair.response, is_fact)
    is_context = column_key(str(pair.prompt)) in ("context", "history")
    is_plain = not is_context and sample.mostly(pair.prompt, _is_scalar)
    return pair._replace(dialect=QUESTIONS) if is_marked and is_plain else None


def context_columns(keys: Iterable[Any]) -> list[Any]:
    """Numbered context columns, oldest first. Beside a plain `context`, the numbers count back from it."""
    found = ((re.fullmatch(r"context(\d*)", column_key(str(key))), key) for key in keys)
    numbered = {int(number[1] or -1): key for number, key in found if number}
    return [numbered[number] for number in sorted(numbered, reverse=-1 in numbered) if {*numbered} != {-1}]


def _verdict(sample: _FirstRows, prompt: Any) -> Any:
    """A label that accepts or rejects: true or false, or 1 and 0 for two replies to one prompt."""
    label = sample.find(("label", "ktotag"))
    values = {as_id(value).lower() for value in sample.values(label)}
    judged = {(str(record.get(prompt)), is_zero(record.get(label))) for record in sample.records}
    has_rivals = values <= {"0", "1"} and len(judged) > len(dict(judged))
    return label if values <= {"true", "false"} or has_rivals else None


def _pair(sample: _FirstRows) -> Layout | None:
    options, prompt, response = sample.options, sample.prompt, sample.response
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
    history = sample.find(("history", "context"), lambda value: not _is_scalar(parsed_list(value)), [prompt])
    label = _verdict(sample, prompt) if sample.mostly(response, _is_one_reply) else None
    pair = Layout(history=history, earlier=tuple(earlier), prompt=prompt, response=response, label=label)
    is_alpaca = column_key(str(prompt)) == "instruction"
    return pair._replace(input=sample.find(("input", "context"), besides=[response])) if is_alpaca else pair


def _turn(sample: _FirstRows) -> Layout | None:
    options, text, speaker = sample.options, sample.text, sample.speaker
    if (options.text_column and text is None) or (options.speaker_column and speaker is None):
        return None
    if text is None:
        compounds = [name for name in sample.written if name.endswith((*vocabulary.TEXT[:7], "body"))]
        text = sample.find([*vocabulary.TEXT, *compounds], _is_prose, [speaker])
        text = text or sample.find(vocabulary.TEXT[:2], besides=[speaker])
    if text is None or sample.mostly(text, lambda value: not (_is_scalar(value) or is_turn({text: value}))):
        return None
    if speaker is None:
        compounds = [name for name in sample.written if "speaker" in name or "character" in name]
        speaker = sample.find([*vocabulary.SPEAKER, *compounds], _is_scalar, [text])
    marks = dict.fromkeys(key for record in sample.records for key in marks_of(record) if key != speaker)
    return Layout(text=text, speaker=speaker, marks=tuple(marks))


def _with_boundaries(layout: Layout, sample: _FirstRows) -> Layout:
    taken = (layout.text, layout.speaker, layout.conversation, layout.prompt, layout.response)
    free = {name: key for name, key in sample.written.items() if key not in taken}
    ids = [key for name, key in free.items() if vocabulary.CONVERSATION_ID.fullmatch(name)]
    ids.sort(key=lambda key: not column_key(str(key)).endswith("id"))
    if sample.options.conversation_column == _NO_COLUMN:
        return layout
    flagged = sample.boundaries
    parent, own_id = sample.find(vocabulary.PARENT), sample.find(vocabulary.MESSAGE_ID)
    # In a chat log a few messages quote another. In a forum all do but the first of each thread.
    fewest = 0 if layout.text is None else sample.count / 3
    known = {*map(as_id, sample.values(own_id))} if layout.text is None else None
    linked = [value for value in sample.values(parent) if known is None or as_id(value) in known]
    parent = parent if ids or flagged or (own_id and len(linked) > fewest) else None
    is_whole = layout.conversation is not None or layout.history or layout.earlier or layout.passage
    if is_whole or (layout.text is None and not (ids or flagged or parent)):
        return layout._replace(id=next(iter(flagged + ids), free.get("id")))
    parts = [key for name, key in free.items() if vocabulary.SCRIPT_PART.fullmatch(name)]
    parts = [key for key in sample.records[0] if key in parts and sample.is_steady(key)]
    if flagged:
        is_script = all(vocabulary.SCRIPT_PART.fullmatch(column_key(str(key))) for key in flagged)
        ids, parts = ([], flagged) if is_script else (flagged[-1:], flagged[:-1])
    elif not ids and "id" in free and len({*map(str, sample.values(free["id"]))}) <= 0.6 * sample.count:
        ids = [free["id"]]
    elif not (ids or parts or parent):
        others = (key for name, key in free.items() if vocabulary.GROUPING.fullmatch(name))
        ids = [*filter(partial(sample.groups_speakers, layout), others)][:1]
    layout = layout._replace(group=first_true(ids), parts=tuple(parts), parent=parent, id=parent and own_id)
    order = sample.find(vocabulary.ORDER, is_number, [*taken, *ids])
    return layout._replace(order=order, time=time_keys(tuple(sample.records[0])))


def choose_layout(records: Sequence[Mapping[Any, Any]], options: CorpusOptions) -> Layout | None:
    """The layout of the first record, judged on others like it; None if its keys say nothing we know."""
    sample = _FirstRows(records, options)
    pair = [sample.flagged(name) for name in (options.prompt_column, options.response_column) if name]
    kinds = (_ubuntu, _empathetic, _questions, *([_pair] if pair else [_whole_conversation, _pair, _turn]))
    if None in sample.boundaries + pair or not (layout := first_true(kind(sample) for kind in kinds)):
        return None
    layout = _with_boundaries(layout, sample)
    ties = (layout.speaker, layout.group, layout.parent, *layout.parts, *layout.marks)
    if layout.text is not None and all(key is None for key in ties):
        # Bare texts are as likely to be documents as turns.
        is_labelled = sample.mostly(layout.text, lambda value: isinstance(value, str) and split_label(value))
        if not (is_labelled or options.text_column or options.columns or layout.order is not None):
            return None
    system = sample.find(vocabulary.SYSTEM, besides=[layout.speaker])
    if sample.mostly(system, lambda value: re.fullmatch(r"[\w./-]+", str(value), re.ASCII)):
        system = None  # The name of the system that wrote the reply.
    return layout._replace(system=system, split=sample.find(vocabulary.SPLIT, split_called))


def names_a_layout(keys: Sequence[str], options: CorpusOptions) -> bool:
    """Whether a row of `column_key`s is surely a header: it has the flagged columns, or two that we know."""
    if flagged := {column_key(flag) for flag in options.flagged_columns if flag}:
        return flagged <= set(keys)
    known = vocabulary.TEXT + vocabulary.CONVERSATION
    texts = {key for key in keys if key in known or key.endswith(("text", "body"))}
    others = {*keys} & {*vocabulary.SPEAKER, *vocabulary.RESPONSE, "id", "context"}
    others.update(marking_keys(tuple(keys)), filter(vocabulary.CONVERSATION_ID.fullmatch, keys))
    others.update(filter(vocabulary.SCRIPT_PART.fullmatch, keys))
    is_pair = {*keys} & {*vocabulary.PROMPT, "context1"} and {*keys} & {*vocabulary.RESPONSE}
    return bool(is_pair or (texts and others and len(texts | others) > 1))
