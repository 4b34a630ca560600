"""One value of a record -> a conversation's turns, however that value is arranged."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from bodeb.corpus.formats import vocabulary
from bodeb.corpus.formats.sides import marked
from bodeb.corpus.formats.times import in_time_order, stamp_of
from bodeb.corpus.formats.transcripts import cell_turns, marked_turns, split_label
from bodeb.corpus.formats.values import Unreadable, as_text, find_key, is_zero, looks_like_name, parsed_list
from bodeb.corpus.reading import MEDIA, REASONING, TOOL, Turn
from bodeb.corpus.sources.json_values import Number
from bodeb.corpus.sources.table import column_key

_PART_KINDS = {
    REASONING: re.compile("reasoning|thinking|thought"),
    TOOL: re.compile("tool|function"),
    MEDIA: re.compile("image|video|file|audio_asset|input_audio"),
}
_CHATML = re.compile(r"(?s)<\|im_start\|>(\w+)\s(.*?)(?:<\|im_end\|>|\Z)")
TURN_MARKS = ("<|endoftext|>", "|||", " EOS ")


@lru_cache(maxsize=1024)
def _turn_keys(keys: tuple[Any, ...]) -> tuple[Any, Any, Any, Any]:
    """The speaker and text keys of one turn, or else the prompt and response keys of one exchange."""
    speaker, text = find_key(keys, vocabulary.SPEAKER), find_key(keys, vocabulary.TEXT)
    prompt, response = find_key(keys, vocabulary.PROMPT), find_key(keys, vocabulary.RESPONSE)
    if prompt is not None and response is not None and (speaker is None or text is None):
        return None, None, prompt, response
    return speaker, text, None, None


def is_exchange(item: Any) -> bool:
    return isinstance(item, Mapping) and _turn_keys(tuple(item))[2] is not None


def is_turn(item: Any, text_key: str | None = None) -> bool:
    """Whether a list's item is one turn or exchange, rather than a whole conversation or something else."""
    if not isinstance(item, Mapping):
        return isinstance(item, str) and not isinstance(item, Number)
    speaker, text, prompt, _ = _turn_keys(tuple(item))
    if text is None:
        return prompt is not None or _is_lone_label(item) or bool(text_key and find_key(item, [text_key]))
    if not isinstance(parts := item[text], list) or not parts:
        return speaker is not None or find_key(item, ["filename"]) is None  # Otherwise it is a document.
    has_speakers = any(isinstance(part, Mapping) and _turn_keys(tuple(part))[0] for part in parts)
    return not has_speakers and column_key(str(text)) not in vocabulary.CONVERSATION


def _is_lone_label(item: Mapping[Any, Any]) -> bool:
    """`{"Ann": "Hello."}`"""
    return len(item) == 1 and all(looks_like_name(key) and type(text) is str for key, text in item.items())


def speaker_name(value: Any) -> str | None:
    if isinstance(value, Mapping):
        value = value.get("role") or value.get("name") or value.get("id")
    return as_text(value).strip() or None


def _aside(part: Any) -> str:
    if not isinstance(part, Mapping):
        return ""
    if part.get("thought") or part.get("isThought"):
        return REASONING
    kind = str(part.get("type") or part.get("content_type")).lower()
    return next((reason for reason, kinds in _PART_KINDS.items() if kinds.search(kind)), "")


def spoken(speaker: str | None, content: Any, *fields: Any) -> list[Turn]:
    """A message's text, after an aside for each of its typed parts that is not speech."""
    if not isinstance(content, list):
        return [Turn(speaker, as_text(content), *fields)]
    asides = [Turn(speaker, "", aside=reason) for part in content if (reason := _aside(part))]
    text = as_text([part for part in content if not _aside(part)])
    return [*asides, Turn(speaker, text, *fields)] if text or not asides else asides


def _item_turns(item: Any, speaker_key: str | None, text_key: str | None) -> list[Turn]:
    if not isinstance(item, Mapping):
        return [Turn(None, as_text(item))]
    speaker, text, prompt, response = _turn_keys(tuple(item))
    speaker = (speaker_key and find_key(item, [speaker_key])) or speaker
    text = (text_key and find_key(item, [text_key])) or text
    if (item.get("tool_calls") or item.get("function_call")) and not item.get(text):
        return [Turn("assistant", "", aside=TOOL)]
    if item.get("channel") == "analysis":
        return [Turn("assistant", "", aside=REASONING)]
    if text is not None:
        scored = not is_zero(item.get("weight"))
        answers = tuple(map(as_text, item["answers"])) if isinstance(item.get("answers"), list) else ()
        is_named = not speaker_key and item.get("name") and item.get("role") in ("user", "assistant")
        name = speaker_name(item["name"] if is_named else item.get(speaker))
        return [marked(turn, item, item.get(speaker)) for turn in spoken(name, item[text], scored, answers)]
    if prompt is not None:
        system = [Turn("system", as_text(item["system"]))] if item.get("system") else []
        return [*system, Turn("user", as_text(item[prompt])), Turn("assistant", as_text(item[response]))]
    if speaker is None and _is_lone_label(item):
        return [Turn(str(label), said) for label, said in item.items()]
    raise Unreadable("records with a turn that has no text (name its key with --text-column)")


def turns_of(value: Any, speaker_key: str | None = None, text_key: str | None = None) -> list[Turn] | None:
    """The turns of a list, of parallel lists, or of a transcript. None if it is none of these."""
    value = parsed_list(value)
    if isinstance(value, str) and (rendered := _CHATML.findall(value)):
        return [Turn(role, text) for role, text in rendered]
    if isinstance(value, str):
        return marked_turns(value) if "__eou__" in value else cell_turns(value)
    if isinstance(value, Mapping) and value and all(isinstance(column, list) for column in value.values()):
        value = [dict(zip(value, row, strict=False)) for row in zip(*value.values(), strict=False)]
    if not isinstance(value, list | tuple):
        return None
    if value and isinstance(last := value[-1], Mapping) and last.keys() >= {"history", "candidates"}:
        # PersonaChat as JSON repeats the history for each reply, and lists the true reply last.
        if not (isinstance(last["history"], list) and isinstance(last["candidates"], list)):
            return None
        value = [text for text in last["history"] + last["candidates"][-1:] if text != "__ SILENCE __"]
    if value and all(isinstance(item, list | tuple) for item in value):
        if any(len(item) != 2 for item in value):
            return None
        firsts = [as_text(item[0]) for item in value]
        is_cast = len(set(firsts)) < len(firsts) or firsts[0].lower() == "user"
        if is_cast and all(map(looks_like_name, firsts)):
            return [Turn(name, as_text(item[1])) for name, item in zip(firsts, value, strict=True)]
        value = [text for item in value for text in item]
    value = in_time_order(value, [*map(stamp_of, value)])
    turns = [turn for item in value for turn in _item_turns(item, speaker_key, text_key)]
    # `["Ann: Hi.", "Bob: Hello."]`, if every turn has such a label.
    if all(not turn.speaker and ":" in turn.text and maybe_labelled(turn.text).speaker for turn in turns):
        return [maybe_labelled(turn.text) for turn in turns]
    return turns


def context_turns(value: Any) -> list[Turn] | None:
    """The turns of a prompt that is itself a conversation, such as one that ends in a bare `Assistant:`."""
    if isinstance(value, str) and (mark := next((mark for mark in TURN_MARKS if mark in value), None)):
        return [Turn(None, text) for text in value.split(mark) if text.strip()]
    if isinstance(value, str) and not split_label(value.strip().partition("\n")[0]):
        return None
    turns = turns_of(value)
    return turns and [turn for turn in turns if turn.text.strip() or turn is not turns[-1]]


def maybe_labelled(text: str) -> Turn:
    return ("\n" not in text and split_label(text)) or Turn(None, text)
