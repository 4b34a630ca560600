"""Messengers' JSON exports. Each is known by the keys of a message, and has a function that reads one."""

import html
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, repeat
from typing import Any, NamedTuple

from more_itertools import peekable

from bodeb.corpus.formats import notices
from bodeb.corpus.formats.containers import records_in
from bodeb.corpus.formats.grouping import LoggedMessage, conversations
from bodeb.corpus.formats.times import as_moment
from bodeb.corpus.formats.values import as_text
from bodeb.corpus.reading import MEDIA, NOTICE, RawDialogue, Reading
from bodeb.corpus.sources.document import Document
from bodeb.corpus.sources.json_values import JsonText, is_json
from bodeb.corpus.sources.table import column_key
from bodeb.support.errors import BodebError

_PART_OF_A_CHAT = re.compile(r"(?:message_\d+|\d{4}-\d\d-\d\d| \[part \d+\])\.json$")
_META_EVENTS = ("Call", "Subscribe", "Unsubscribe", "placeholder")
_OWN_GROUPING = re.compile(r"(?:conv\w*|dial\w*|chat|session|thread|ticket)(?:id|idx|no|number)?")


def _said(time: Any, speaker: Any, text: str, is_speech: bool = True, **fields: Any) -> LoggedMessage:
    aside = NOTICE if not is_speech else "" if text.strip() else MEDIA
    fields = {name: as_text(value) for name, value in fields.items()}
    return LoggedMessage(as_moment(time) or 0, as_text(speaker), text, aside, **fields)


def _telegram(item: Any, reading: Reading) -> LoggedMessage:
    text = "".join(map(as_text, item["text"])) if isinstance(item["text"], list) else as_text(item["text"])
    time, account = item.get("date_unixtime") or item["date"], item.get("from_id")
    is_speech = item["type"] == "message" and "forwarded_from" not in item
    links = {"id": item.get("id"), "reply_to": item.get("reply_to_message_id"), "account": account}
    return _said(time, item.get("from") or account, text, is_speech, **links)


def _mended(text: str) -> str:
    """Meta writes each byte of UTF-8 as a character of its own."""
    with suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text


def _messenger(item: Any, reading: Reading) -> LoggedMessage:
    text = _mended(as_text(item.get("content") or item.get("text")))
    sender = _mended(item.get("sender_name") or item.get("senderName") or "")
    is_event = item.get("type") in _META_EVENTS or "call_duration" in item
    is_speech = not (is_event or item.get("is_unsent") or notices.is_notice(notices.META, text, sender))
    return _said(float(item.get("timestamp_ms") or item["timestamp"]) / 1000, sender, text, is_speech)


def _discord(item: Any, reading: Reading) -> LoggedMessage:
    author, quoted = item["author"], item.get("reference") or item.get("message_reference") or {}
    name = author.get("name") or author["username"]
    answered = quoted.get("messageId") or quoted.get("message_id")
    is_forwarded = quoted.get("type") in ("Forward", "1")
    is_speech = column_key(item["type"]) in ("default", "reply", "0", "19") and not is_forwarded
    links = {"id": item["id"], "reply_to": answered, "account": author.get("id")}
    return _said(item["timestamp"], name, as_text(item["content"]), is_speech, **links)


def _slack(item: Any, reading: Reading) -> LoggedMessage | None:
    profile = item.get("profile") or item.get("user_profile") or {}
    # In a message, `name` is what a channel was renamed to.
    handle = None if "ts" in item else item.get("name")
    if name := profile.get("real_name") or profile.get("display_name") or handle:
        reading.people[as_text(item.get("user") or item["id"])] = as_text(name)
    if "ts" not in item:  # users.json
        return None
    text = notices.SLACK_FILE.sub("", as_text(item.get("text")))
    text = html.unescape(re.sub(r"<(?!@)!?(?:[^<>|]*\|)?([^<>]*)>", r"\1", text))
    is_speech = item.get("subtype") in (None, "thread_broadcast", "file_share", "me_message")
    is_speech &= not item.get("bot_id")  # An app's messages need have no subtype.
    user, thread = item.get("user"), item.get("thread_ts")
    message = _said(item["ts"], user, text, is_speech, account=user, thread=thread)
    return message._replace(silence=math.inf) if thread else message


def _google_chat(item: Any, reading: Reading) -> LoggedMessage:
    creator, time = item["creator"], item.get("created_date") or item["updated_date"]
    return _said(time, creator["name"], as_text(item.get("text")), account=creator.get("email"))


def _sillytavern(item: Any, reading: Reading) -> LoggedMessage | None:
    """The first line is a header. A story is taken up again after any silence, so times are not read."""
    if item.get("is_system"):  # The app's own messages, and any that the user hid from the model.
        return LoggedMessage(0, "", "", "hidden messages left out")
    role = "user" if item.get("is_user") else "assistant"
    return _said(0, item["name"], as_text(item["mes"]), role=role) if "mes" in item else None


def _nested(text: JsonText) -> Iterator[tuple[dict[str, Any], Any]]:
    """Each of a chat's `messages`, with the fields before them. Telegram lists an account's `chats`."""
    chat: dict[str, Any] = {}
    for key in text.parts():
        mark = text.next_mark()
        if key == "messages" and mark == "[":
            yield from ((chat, item) for item in text.items())
        elif mark in ("[", "{") and (isinstance(key, int) or key in ("chats", "left_chats", "list")):
            yield from _nested(text)
        else:
            chat[key] = text.value()


def _items(document: Document, reading: Reading) -> Iterator[tuple[dict[str, Any], Any]]:
    if not re.search(r'"messages"\s*:\s*\[', document.opening):
        yield from zip(repeat({}), (record.value for record in records_in(document, reading)))
        return
    with document.text() as stream:
        text = JsonText(stream, document.name)
        while text.next_mark():
            yield from _nested(text)


class Messenger(NamedTuple):
    message: Callable[[Any, Reading], LoggedMessage | None]
    schemas: str
    """A message has all the keys of one of these, which bars divide."""
    types: str = ".*"
    """What its `type` may be, where the keys alone could be anyone's."""

    def matches(self, document: Document) -> bool:
        schemas = [set(keys.split()) for keys in self.schemas.split("|")]
        if not (is_json(document) and any(map(document.has_keys, schemas))):
            return False
        with suppress(BodebError):  # The general reader says what is wrong.
            for _, item in islice(_items(document, Reading(document.options)), 20):
                is_like = isinstance(item, dict) and any(item.keys() >= keys for keys in schemas)
                if is_like and re.fullmatch(self.types, str(item.get("type", ""))):
                    return not any(_OWN_GROUPING.fullmatch(column_key(key)) for key in item)
        return False

    def read(self, document: Document, reading: Reading) -> Iterator[RawDialogue]:
        """Nothing yet: a chat's messages wait in the backlog until every file is read."""
        stem, chats, last = _PART_OF_A_CHAT.sub("", document.name), 0, None
        # A Slack channel called `dev` is not a split.
        split = reading.split if self.message is not _slack else None
        for at, (chat, item) in enumerate(_items(document, reading), 1):
            chats, last = chats + (chat is not last), chat
            try:
                message = self.message(item, reading)
            except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
                reading.reject("damaged messages", f"message {at}")
                continue
            reading.rows_read += 1
            if message and message.aside:
                reading.note(message.aside, f"message {at}")
            elif message:
                source = document.name, as_text(chat.get("id")), split
                key = ascii((stem, chats, message.thread))
                reading.backlog.add(key, (source, *message._replace(place=f"message {at}")), message.time)
        return iter(())


def backlog_chats(reading: Reading) -> Iterator[Iterator[RawDialogue]]:
    """Each chat's conversations."""
    for group in map(peekable, reading.backlog.groups()):
        reading.name, name, reading.split = group.peek()[0]
        yield conversations((LoggedMessage(*item[1:]) for item in group), reading, name)


MESSENGERS = {
    "telegram": Messenger(
        _telegram, "type text from date|type text date_unixtime|type text actor_id", "message|service"
    ),
    "messenger": Messenger(_messenger, "sender_name timestamp_ms|senderName timestamp isUnsent"),
    "discord": Messenger(_discord, "id type timestamp author content", r"[A-Z]\w+|\d+"),
    "slack": Messenger(_slack, "type ts text|id name profile", "message|"),
    "google-chat": Messenger(_google_chat, "creator created_date topic_id"),
    "sillytavern": Messenger(_sillytavern, "name is_user mes"),
}
