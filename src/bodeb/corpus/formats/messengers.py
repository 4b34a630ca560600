"""Messengers' JSON exports. Each is known by the keys of a message, and has a function that reads one."""

import html
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from bodeb.corpus.encoding import Document
from bodeb.corpus.json_text import Events, is_json, json_records, streamed
from bodeb.corpus.logs import LoggedMessage
from bodeb.corpus.reading import MEDIA, NOTICE, Draft, Reading
from bodeb.corpus.table import column_key
from bodeb.corpus.turns import as_moment, as_text
from bodeb.corpus.vocabulary import CONVERSATION_ID
from bodeb.support.errors import BodebError

_PART_OF_A_CHAT = re.compile(r"(?:message_\d+|\d{4}-\d\d-\d\d| \[part \d+\])\.json$")
_META_NOTICE = re.compile(
    r"(?:Liked a message|Reacted \S+ to your message|You are now connected on Messenger)\W*"
    r"|You (?:(?:sent|shared|unsent) an? (?:attachment|photo|link|sticker|GIF|story|post|reel|message)"
    r"|named the group .+|(?:left|created|joined|added .+ to|removed .+ from) the group"
    r"|(?:set|changed) \w+ (?:\w+ )?(?:nickname|theme|photo|emoji|reaction).*)\."
)
"""As Meta words them in English, with `You` for the sender's name."""


def _said(time: Any, speaker: Any, text: str, is_speech: bool, **links: Any) -> LoggedMessage:
    aside = NOTICE if not is_speech else "" if text.strip() else MEDIA
    return LoggedMessage(as_moment(time) or 0, as_text(speaker), text, aside, **links)


def _telegram(item: Any, reading: Reading) -> LoggedMessage:
    text = "".join(map(as_text, item["text"])) if isinstance(item["text"], list) else as_text(item["text"])
    is_speech = item["type"] == "message" and "forwarded_from" not in item
    links = {"id": as_text(item.get("id")), "reply_to": as_text(item.get("reply_to_message_id"))}
    time, speaker = item.get("date_unixtime") or item["date"], item.get("from") or item.get("from_id")
    return _said(time, speaker, text, is_speech, **links)


def _mended(text: str) -> str:
    """Meta writes each byte of UTF-8 as a character of its own."""
    with suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text


def _messenger(item: Any, reading: Reading) -> LoggedMessage:
    text = _mended(as_text(item.get("content") or item.get("text")))
    is_event = (
        item.get("type") in ("Call", "Subscribe", "Unsubscribe", "placeholder") or "call_duration" in item
    )
    sender = _mended(item.get("sender_name") or item.get("senderName") or "")
    worded = text.replace(sender, "You", 1).replace(sender.partition(" ")[0], "You", 1)
    is_speech = not (is_event or item.get("is_unsent") or _META_NOTICE.fullmatch(worded))
    time = float(item.get("timestamp_ms") or item["timestamp"]) / 1000
    return _said(time, sender, text, is_speech)


def _discord(item: Any, reading: Reading) -> LoggedMessage:
    author, quoted = item["author"], item.get("reference") or item.get("message_reference") or {}
    links = {
        "id": as_text(item["id"]),
        "reply_to": as_text(quoted.get("messageId") or quoted.get("message_id")),
    }
    is_speech = column_key(item["type"]) in ("default", "reply", "0", "19")
    speaker = author.get("name") or author["username"]
    return _said(item["timestamp"], speaker, as_text(item["content"]), is_speech, **links)


def _slack(item: Any, reading: Reading) -> LoggedMessage | None:
    profile = item.get("profile") or item.get("user_profile") or {}
    # In a message, `name` is what a channel was renamed to.
    handle = None if "ts" in item else item.get("name")
    if name := profile.get("real_name") or profile.get("display_name") or handle:
        reading.people[as_text(item.get("user") or item["id"])] = as_text(name)
    if "ts" not in item:  # users.json
        return None
    text = re.sub(r"<(?!@)!?(?:[^<>|]*\|)?([^<>]*)>", r"\1", as_text(item.get("text")))
    is_speech = item.get("subtype") in (None, "thread_broadcast", "file_share", "me_message")
    is_speech &= not item.get("bot_id")  # An app's messages need have no subtype.
    thread = {"thread": as_text(item["thread_ts"]), "silence": math.inf} if "thread_ts" in item else {}
    return _said(item["ts"], item.get("user"), html.unescape(text), is_speech, **thread)


def _sillytavern(item: Any, reading: Reading) -> LoggedMessage | None:
    """The first line is a header. A story is taken up again after any silence, so times are not read."""
    if item.get("is_system"):  # The app's own messages, and any that the user hid from the model.
        return LoggedMessage(0, "", "", "hidden messages left out")
    return _said(0, item["name"], as_text(item["mes"]), True) if "mes" in item else None


def _nested(events: Events, opening: str) -> Iterator[tuple[dict[str, Any], Any]]:
    """Each of a chat's `messages`, with the fields before them. Telegram lists an account's `chats`."""
    chat: dict[str, Any] = {}
    items = (("", *event) for event in events.until("end_array"))
    for key, event, value in events.members() if opening == "start_map" else items:
        if key == "messages" and event == "start_array":
            yield from ((chat, item) for item in events.items())
        elif key in ("", "chats", "left_chats", "list") and event.startswith("start_"):
            yield from _nested(events, event)
        else:
            chat[key] = events.built(event, value)


def _items(document: Document, reject: Callable[[str, int], None]) -> Iterator[tuple[dict[str, Any], Any]]:
    if not re.search(r'"messages"\s*:\s*\[', document.opening):
        chat: dict[str, Any] = {}
        yield from ((chat, record.value) for record in json_records(document, reject))
        return
    with streamed(document) as events:
        for opening, _ in events.events:
            yield from _nested(events, opening)


class Messenger(NamedTuple):
    schemas: list[set[str]]
    """A message has all the keys of one of these."""
    message: Callable[[Any, Reading], LoggedMessage | None]
    types: str = ".*"
    """What its `type` may be, where the keys alone could be anyone's."""

    def _is_message(self, item: Any) -> bool:
        if not (isinstance(item, dict) and any(item.keys() >= keys for keys in self.schemas)):
            return False
        is_a_row = any(CONVERSATION_ID.fullmatch(column_key(key)) for key in item)
        return not is_a_row and bool(re.fullmatch(self.types, str(item.get("type", ""))))

    def matches(self, document: Document) -> bool:
        is_likely = is_json(document) and any(
            all(f'"{key}"' in document.opening for key in keys) for keys in self.schemas
        )
        first = islice(_items(document, lambda *_: None), 20 if is_likely else 0)
        with suppress(BodebError):  # The general reader says what is wrong.
            return any(self._is_message(item) for _, item in first)
        return False

    def read(self, document: Document, reading: Reading) -> Iterator[Draft]:
        """Nothing yet: a chat's messages wait in the backlog until every file is read."""
        stem, chats, last = _PART_OF_A_CHAT.sub("", document.name), 0, None
        # A Slack channel called `dev` is not a split.
        split = reading.split if self.message is not _slack else None
        for at, (chat, item) in enumerate(_items(document, reading.reject), 1):
            chats, last = chats + (chat is not last), chat
            try:
                message = self.message(item, reading)
            except (LookupError, TypeError, AttributeError, ValueError):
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


MESSENGERS = {
    "telegram": Messenger(
        [{"type", "text", "from", "date"}, {"type", "text", "date_unixtime"}, {"type", "text", "actor_id"}],
        _telegram,
        "message|service",
    ),
    "messenger": Messenger(
        [{"sender_name", "timestamp_ms"}, {"senderName", "timestamp", "isUnsent"}], _messenger
    ),
    "discord": Messenger([{"id", "type", "timestamp", "author", "content"}], _discord, r"[A-Z]\w+|\d+"),
    "slack": Messenger([{"type", "ts", "text"}, {"id", "name", "profile"}], _slack, "message|"),
    "sillytavern": Messenger([{"name", "is_user", "mes"}], _sillytavern),
}
