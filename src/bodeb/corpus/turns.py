"""One value of a record -> text, or a conversation's turns, however that value is arranged."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from bodeb.corpus import vocabulary
from bodeb.corpus.limits import JSON_DEPTH
from bodeb.corpus.reading import MEDIA, REASONING, TOOL, Turn
from bodeb.corpus.table import column_key
from bodeb.corpus.transcripts import cell_turns, marked_turns, split_label

_LITERAL = re.compile(r"""("(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|\})(\s+(?=["'{]))?""")
_PART_KINDS = {
    REASONING: re.compile("reasoning|thinking|thought"),
    TOOL: re.compile("tool|function"),
    MEDIA: re.compile("image|video|file|audio_asset|input_audio"),
}
_CHATML = re.compile(r"(?s)<\|im_start\|>(\w+)\s(.*?)(?:<\|im_end\|>|\Z)")
TURN_MARKS = ("<|endoftext|>", "|||", " EOS ")
_STARTS_A_LIST = re.compile(r"""\s*\[\s*["'{\[]""")


class Number(str):
    """A JSON number as it was written: `1.50` as a reply stays `1.50`."""

    __slots__ = ()


class Unreadable(Exception):
    """One record cannot be read. The message is the reason it is counted under."""


def as_text(value: Any, depth: int = 0) -> str:
    """A scalar as text, or the text among a message's parts."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if depth > JSON_DEPTH:
        raise Unreadable(f"records nested more than {JSON_DEPTH} deep")
    if isinstance(value, Mapping):
        inner = value.get("text") or value.get("parts") or value.get("content") or value.get("value")
        return as_text(inner, depth + 1)
    if isinstance(value, list | tuple):
        return "\n".join(filter(None, (as_text(part, depth + 1) for part in value)))
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return json.dumps(value) if isinstance(value, bool) else str(value)


def as_id(value: Any) -> str:
    """pandas writes whole numbers as floats in a column that has gaps."""
    return as_text(value).strip().removesuffix(".0")


def is_number(value: Any) -> bool:
    return (
        bool(re.fullmatch(r"\s*[-+]?\d{1,18}(?:[.,]\d+)?\s*", value))
        if isinstance(value, str)
        else (isinstance(value, int | float))
    )


def as_number(value: Any) -> float | None:
    return float(str(value).replace(",", ".")) if is_number(value) and not isinstance(value, bool) else None


def as_moment(value: Any) -> float | None:
    """A number or an ISO 8601 time, for sorting. Other dates are ambiguous, so they leave the order alone."""
    if is_number(value):
        return as_number(value)
    try:
        moment = datetime.fromisoformat(str(value).strip())
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def is_zero(value: Any) -> bool:
    return value is not None and str(value).strip().lower() in ("0", "0.0", "0,0", "false")


def looks_like_name(text: Any) -> bool:
    return isinstance(text, str) and 0 < len(text.split()) <= 3 and not re.search(r"[?!,]|\w{4}\.$", text)


def parsed_list(value: Any) -> Any:
    """A list that was saved into a cell as JSON, or as Python or NumPy prints it; anything else as it is."""
    if not isinstance(value, str):
        return value.tolist() if hasattr(value, "tolist") else value
    if not (_STARTS_A_LIST.match(value) and value.rstrip().endswith("]")):
        return [] if value == "[]" else value
    try:
        return json.loads(value, strict=False)
    except (ValueError, RecursionError):
        pass
    # NumPy prints no commas, and Python would silently join the neighbouring strings.
    with_commas = _LITERAL.sub(lambda found: found[1] + ("," if found[2] else ""), value.strip())
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(with_commas)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return value


def find_key(keys: Iterable[Any], names: Iterable[str]) -> Any:
    """The key, as it is written, that is the first of `names` to be present."""
    written = {column_key(str(key)): key for key in keys}
    return next((written[name] for name in names if name in written), None)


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
    _, text, prompt, _ = _turn_keys(tuple(item))
    if text is None:
        return prompt is not None or _is_lone_label(item) or bool(text_key and find_key(item, [text_key]))
    inner = item[text]
    return not (
        isinstance(inner, list) and inner and column_key(str(text)) in vocabulary.CONVERSATION
    ) and not (
        isinstance(inner, list)
        and any(isinstance(part, Mapping) and _turn_keys(tuple(part))[0] for part in inner)
    )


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
    kind = "thought" if part.get("thought") else str(part.get("type") or part.get("content_type")).lower()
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
        return spoken(speaker_name(item.get(speaker)), item[text], scored, answers)
    if prompt is not None:
        system = [Turn("system", as_text(item["system"]))] if item.get("system") else []
        return [*system, Turn("user", as_text(item[prompt])), Turn("assistant", as_text(item[response]))]
    if speaker is None and _is_lone_label(item):
        return [Turn(str(name), said) for name, said in item.items()]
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
        if all(map(looks_like_name, firsts)) and (
            len(set(firsts)) < len(firsts) or firsts[0].lower() == "user"
        ):
            return [Turn(name, as_text(item[1])) for name, item in zip(firsts, value, strict=True)]
        value = [text for item in value for text in item]
    if value and all(isinstance(item, Mapping) and "timestamp_ms" in item for item in value):
        # Messenger and Instagram export the newest message first.
        value = sorted(value, key=lambda item: as_moment(item["timestamp_ms"]) or 0)
    if not speaker_key and _has_named_roles(value):
        value = [{**item, "role": item.get("name") or item["role"]} for item in value]
    turns = [turn for item in value for turn in _item_turns(item, speaker_key, text_key)]
    if any(turn.speaker for turn in turns) or not all(":" in turn.text for turn in turns):
        return turns
    return _without_labels(turns)


def context_turns(value: Any) -> list[Turn] | None:
    """The turns of a prompt that is itself a conversation, such as one that ends in a bare `Assistant:`."""
    if isinstance(value, str) and (mark := next((mark for mark in TURN_MARKS if mark in value), None)):
        return [Turn(None, text) for text in value.split(mark) if text.strip()]
    if isinstance(value, str) and not split_label(value.strip().partition("\n")[0]):
        return None
    turns = turns_of(value)
    return turns and [turn for turn in turns if turn.text.strip() or turn is not turns[-1]]


def _has_named_roles(items: Iterable[Any]) -> bool:
    """Whether every message but the system's has a `name` as well as a role, as `bodeb data --out` writes."""
    return all(
        isinstance(item, Mapping)
        and "role" in item
        and (item["role"] in ("user", "assistant") if item.get("name") else item["role"] == "system")
        for item in items
    )


def _without_labels(turns: list[Turn]) -> list[Turn]:
    """`["Ann: Hi.", "Bob: Hello."]`, if every turn has such a label."""
    labelled = [split_label(turn.text) if "\n" not in turn.text else None for turn in turns]
    return [turn for turn in labelled if turn] if all(labelled) else turns
