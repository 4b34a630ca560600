"""What a message's other fields say of it: whether the user or the bot wrote it, and whether it was sent at all."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from bodeb.corpus.formats.values import as_id
from bodeb.corpus.reading import NOTICE, PRIVATE, Turn
from bodeb.corpus.sources.table import column_key


def _meanings(**words: str) -> dict[str, str]:
    return {word: meaning for meaning, listed in words.items() for word in listed.split()}


ROLES = _meanings(
    user="user human prompter usr customer enduser client visitor requester caller incoming inbound received",
    assistant="assistant gpt chatgpt bot chatbot ai model bard bing agent support staff outgoing outbound sent",
    system="system developer sys",
    tool="tool function observation functioncall ipython toolcall toolresponse toolresult functionresponse",
)
"""What a speaker may be called, as `column_key`s."""
_SIDES = {word: role for word, role in ROLES.items() if role in ("user", "assistant")}
_KINDS = _SIDES | _meanings(
    user="in inbox lead contact",
    assistant="out outboundapi outboundreply admin operator",
    private="note internal internalnote privatenote whisper draft",
    notice="notification notice activity",
)
_YES, _NO = "true 1 yes y t", "false 0 no n f"
_IS_USERS, _IS_BOTS = _meanings(user=_YES, assistant=_NO), _meanings(assistant=_YES, user=_NO)
_MARKS = {
    r"(?:is)?(?:incoming|inbound)|(?:is|from|isfrom)(?:user|human|customer)": _IS_USERS,
    r"(?:is)?(?:outgoing|outbound|fromme)|(?:is|from|isfrom)(?:bot|agent|assistant|ai|staff)": _IS_BOTS,
    r"\w*direction|(?:message|comment|part)?(?:type|kind)": _KINDS,
    r"(?:author|sender|speaker|user|actor|participant|from)(?:role|type)": _KINDS | {"system": "notice"},
    r"role": _SIDES,
    r"(?:comment|is)?(?:public|published)|visibletocustomer": _meanings(private=_NO),
    r"(?:is)?(?:private|internal)(?:note)?|isnote": _meanings(private=_YES),
    r"visibility": _meanings(private="private internal"),
}
"""A key, and what each of its values means. Of two that give a side, the earlier is believed."""
_ASIDES = {"private": PRIVATE, "notice": NOTICE}


@lru_cache(maxsize=1024)
def marking_keys(keys: tuple[Any, ...]) -> dict[Any, dict[str, str]]:
    names = {column_key(str(key)): key for key in keys}
    matching = ((mark, name) for mark in _MARKS for name in names if re.fullmatch(mark, name))
    found = {names[name]: _MARKS[mark] for mark, name in matching}
    if {"address", "type"} <= names.keys():  # Android's own table of messages
        found[names["type"]] = _KINDS | _meanings(user="1", assistant="2", private="3")
    return found


def marks_of(record: Mapping[Any, Any]) -> dict[Any, str]:
    """The keys that say something of this message, with what they say."""
    keys = marking_keys(tuple(record)).items()
    return {key: meaning for key, each in keys if (meaning := each.get(column_key(as_id(record[key]))))}


def marked(turn: Turn, *records: Any) -> Turn:
    """With what the message's record says of it, and its author's, if the author is a record too."""
    marks = (marks_of(record) for record in records if isinstance(record, Mapping))
    for meaning in (meaning for each in marks for meaning in each.values()):
        if meaning in _ASIDES:
            turn = turn._replace(aside=_ASIDES[meaning])
        elif not turn.role:
            turn = turn._replace(speaker=turn.speaker or meaning, role=meaning)
    return turn
