"""WhatsApp's exported chats, in any locale. A line with no time continues the message above it.

04/03/2024, 18:10 - Wren: text        [4.3.24, 6:10:30 PM] Wren: text        [18:10, 4/3/2024] Wren: text
"""

import re
from collections.abc import Iterator
from itertools import islice

from bodeb.corpus.encoding import Document
from bodeb.corpus.logs import HOUR, LoggedMessage, conversations, date_order, midnight, seconds
from bodeb.corpus.reading import MEDIA, NOTICE, Draft, Reading

_MARK = "\u200e"
"""An iPhone puts it before whatever the app wrote itself, in every language."""
_DIRECTIONS = re.compile("[\u200f\u202a-\u202e\u2066-\u2069]")
_DAY = r"\d{1,4}[-/.] ?\d\d?[-/.] ?\d{1,4}"
_CLOCK = r"[^\d\[\]:\t]{0,12}?\d\d?(?:[:.]| h )\d\d(?:[:.]\d\d)?[^\d\]:,;\t-]{0,16}?"
_STAMPED = re.compile(
    rf"[\s{_MARK}]*+\[?(?:(?P<day>{_DAY})(?=\D)(?P<clock>{_CLOCK})|(?P<before>{_CLOCK}), (?P<after>{_DAY}))"
    rf"(?:\]\s|\s[-–]\s|:\s){_MARK}?(?:(?P<name>[^:\"“„«<]{{1,60}}?)(?: \([^()]*\))?\s?:(?!//)\s?)?(?P<text>.*)"
)
_MEDIA = re.compile(
    r"<[^\W\d][^<>]*\s[^<>]*>|<[^\0-\x7f]+>|null|\w+: https://maps\.google\.com\S+"
    r"|.*\.(?:jpe?g|png|webp|mp[34]|m4a|opus|pdf|vcf|docx?|xlsx?|zip) (?:\([^()]+\)|•.*)"
    r"|(?:image|video|audio|sticker|GIF|document) omitted"
)
_NOTICE = re.compile(
    r"(?s)(?:This message was deleted|You deleted this message|Missed (?:group )?(?:voice|video) call"
    r"|Messages (?:and calls|to this \w+) are .*end-to-end.*"
    r"|Waiting for this message|live location shared|POLL:.*|Se eliminó este mensaje|Eliminaste este mensaje"
    r"|Este mensaje fue eliminado|Diese Nachricht wurde gelöscht|Du hast diese Nachricht gelöscht"
    r"|Ce message a été supprimé|Vous avez supprimé ce message|Mensagem apagada|E\w+ mensagem foi apagada"
    r"|Você apagou e\w+ mensagem|Questo messaggio è stato eliminato|Hai eliminato questo messaggio"
    r"|Dit bericht is verwijderd|U hebt dit bericht verwijderd|Данное сообщение удалено|Вы удалили данное сообщение"
    r"|Pesan ini (?:telah )?dihapus|Bu mesaj silindi|Llamada perdida|Verpasster \w+anruf|Chamada de \w+ perdida)\.?"
)
_ADDED = re.compile(
    rf"\s*{_MARK}(?:<[^<>]+>|[^\W\d]+ [^\W\d]+)$|\s<[^<>]*(?:edit|bearbeitet|modifi|bewerkt|измен)[^<>]*>$"
)
"""After a caption or an edited message."""


def _stamped(line: str) -> re.Match[str] | None:
    return _STAMPED.match(line if line.isascii() else _DIRECTIONS.sub("", line))


def matches(document: Document) -> bool:
    stamps = [*map(_stamped, document.head)]
    said = sum(bool(stamp and stamp["name"]) for stamp in stamps)
    return any(stamps[:3]) and said > 0 and said >= sum(map(bool, stamps)) / 4


def _finished(message: LoggedMessage, lines: list[str]) -> LoggedMessage:
    first, rest = message.text.strip(), "".join(lines)
    if not message.speaker or _NOTICE.fullmatch(first):
        return message._replace(aside=NOTICE)
    if first.startswith(_MARK) or _MEDIA.fullmatch(first.lstrip(_MARK)):
        # On Android, the lines below a placeholder are its caption.
        caption = "" if first.startswith(_MARK) else rest
        reason = MEDIA if _MEDIA.fullmatch(first.lstrip(_MARK)) else NOTICE
        return message._replace(text=caption, aside="" if caption.strip() else reason)
    return message._replace(text=_ADDED.sub("", first + rest))


def _messages(document: Document, reading: Reading) -> Iterator[LoggedMessage]:
    stamps = filter(None, (_stamped(line) for _, line in islice(document.lines(), 5000)))
    order = date_order([stamp["day"] or stamp["after"] for stamp in stamps])
    message, after_blank = None, False
    lines: list[str] = []
    for number, line in document.lines():
        if stamp := _stamped(line):
            if message:
                yield _finished(message, lines)
            time = midnight(stamp["day"] or stamp["after"], order) + seconds(
                stamp["clock"] or stamp["before"]
            )
            message, lines = LoggedMessage(time, stamp["name"] or "", stamp["text"], place=number), []
            message = message._replace(silence=HOUR) if after_blank else message
        elif message and line.strip():
            lines.append(("\n\n" if after_blank else " ") + line.strip())
        elif line.strip():
            reading.skip("lines before the first message", number, line)
        after_blank = not line.strip()
    if message:
        yield _finished(message, lines)


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    return conversations(_messages(document, reading), reading)
