"""Chats saved as text, in any locale. Each app's is the line that opens a message, and which of its text is speech.

WhatsApp              04/03/2024, 18:10 - Wren: text       [4.3.24, 6:10:30 PM] Wren: text
LINE                  18:10<TAB>Wren<TAB>text              below a line for the day
DiscordChatExporter   [04.03.2024 18:10] Wren              with the text below it; or a row of CSV
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

from bodeb.corpus.formats import notices
from bodeb.corpus.formats.grouping import LoggedMessage, conversations
from bodeb.corpus.formats.times import HOUR, time_reader
from bodeb.corpus.reading import MEDIA, NOTICE, RawDialogue, Reading
from bodeb.corpus.sources.document import Document, UnknownFormat
from bodeb.corpus.sources.table import column_key, header_delimiter, read_tables

_MARK = "\u200e"
"""An iPhone puts it before whatever WhatsApp wrote itself, in every language."""
_DIRECTIONS = re.compile("[\u200f\u202a-\u202e\u2066-\u2069]")
_DAY = r"\d{1,4}[-/.] ?\d\d?[-/.] ?\d{1,4}"
_CLOCK = r"[^\d\[\]:\t]{0,12}?\d\d?(?:[:.]| h )\d\d(?:[:.]\d\d)?[^\d\]:,;\t-]{0,16}?"
_WHATSAPP = re.compile(
    rf"[\s{_MARK}]*+\[?(?:(?P<stamp>{_DAY}(?=\D){_CLOCK})|(?P<clock>{_CLOCK}), (?P<day>{_DAY}))"
    rf"(?:\]\s|\s[-–]\s|:\s){_MARK}?(?:(?P<name>[^:\"“„«<]{{1,60}}?)(?: \([^()]*\))?\s?:(?!//)\s?)?(?P<text>.*)"
)
_AFTER_CAPTION = re.compile(
    rf"\s*{_MARK}(?:<[^<>]+>|[^\W\d]+ [^\W\d]+)$|\s<[^<>]*(?:edit|bearbeitet|modifi|bewerkt|измен)[^<>]*>$"
)
_LINE = re.compile(r"(?P<clock>\D{0,4}\d\d?[:.]\d\d\D{0,4}?)\t(?:(?P<name>[^\t]*)\t)?(?P<text>.*)")
_LINE_DAY = re.compile(rf"(?:[^\s\d]{{1,9}},? )?({_DAY})\.?(?: ?BE|[ (（]+[^\s\d]{{1,12}})?\s*")
_DISCORD = re.compile(
    rf"\[(?P<stamp>\d+[-/.] ?\w+[-/.] ?\d+(?=\D){_CLOCK})\] (?P<name>.+?)(?: \(pinned\))?\s*$(?P<text>)"
)
_DISCORD_COLUMNS = {"authorid", "author", "date", "content", "attachments"}
_AFTER_TEXT = re.compile(
    r"(?ms)^(?:\{(?:Attachments|Embed|Reactions|Stickers|Forwarded Message)\}|={20,}) *$.*"
)


class Entry(NamedTuple):
    number: int
    stamp: str
    name: str
    lines: list[str]
    account: str = ""

    def is_in_quotes(self) -> bool:
        return (text := "".join(self.lines)).startswith('"') and text.count('"') % 2 == 1


def _entries(document: Document, opening: re.Pattern[str]) -> Iterator[Entry]:
    """A line with no time continues the message above it."""
    entry, day = Entry(1, "", "", []), ""
    for number, line in document.lines():
        if found := opening.match(_DIRECTIONS.sub("", line)):
            yield entry
            parts = found.groupdict()
            stamp = parts.get("stamp") or f"{parts.get('day') or day} {parts['clock']}"
            entry = Entry(number, stamp, parts["name"] or "", [parts["text"]])
        elif opening is _LINE and (dated := _LINE_DAY.fullmatch(line)) and not entry.is_in_quotes():
            day = dated[1]
        else:
            entry.lines.append(line)
    yield entry


def _whatsapp(name: str, lines: list[str]) -> tuple[str, str]:
    first = lines[0].strip()
    below = pairwise(["first", *map(str.strip, lines[1:])])
    rest = "".join((" " if above else "\n\n") + line for above, line in below if line)
    is_media = notices.WHATSAPP_MEDIA.fullmatch(first.lstrip(_MARK))
    if notices.WHATSAPP.fullmatch(first) or first.startswith(_MARK):
        return "", MEDIA if is_media else NOTICE
    return rest if is_media else _AFTER_CAPTION.sub("", first + rest), ""  # On Android, a caption is below.


def _line(name: str, lines: list[str]) -> tuple[str, str]:
    text = "\n".join(lines).strip()
    if "\n" in text and text[0] == text[-1] == '"':
        text = text[1:-1].replace('""', '"')
    if notices.LINE_MEDIA.fullmatch(text):
        return "", MEDIA
    return text, NOTICE * notices.is_notice(notices.LINE, text, name)


def _discord(name: str, lines: list[str]) -> tuple[str, str]:
    text = _AFTER_TEXT.sub("", "\n".join(lines)).strip()
    return text, NOTICE * bool(notices.DISCORD.fullmatch(text))


def _is_whatsapp(document: Document) -> bool:
    stamps = [_WHATSAPP.match(_DIRECTIONS.sub("", line)) for line in document.head]
    said = sum(bool(stamp and stamp["name"]) for stamp in stamps)
    return any(stamps[:3]) and said > 0 and said >= sum(map(bool, stamps)) / 4


def _is_line(document: Document) -> bool:
    is_titled, lines = document.head[0].startswith("[LINE]"), pairwise(document.head[:8])
    if is_titled and not any(map(_LINE.match, document.head)):
        raise UnknownFormat(f"{document.name} is a LINE chat with no tabs. Export it from a phone.")
    return is_titled or any(_LINE_DAY.fullmatch(day) and _LINE.match(line) for day, line in lines)


def _is_discord(document: Document) -> bool:
    top = "\n".join(document.head[:10])
    is_table = "attachments" in top.lower() and header_delimiter(document, _DISCORD_COLUMNS.issubset)
    return bool(is_table or re.match("====.*\nGuild: ", top))


def _discord_entries(document: Document) -> Iterator[Entry]:
    if not (table := next(read_tables(document, _DISCORD_COLUMNS.issubset), None)):
        yield from _entries(document, _DISCORD)
        return
    for number, cells in table.rows:
        row = dict(zip(map(column_key, table.header), cells + [""] * len(table.header), strict=False))
        yield Entry(number, row["date"], row["author"], [row["content"]], row["authorid"])


class ChatLog(NamedTuple):
    matches: Callable[[Document], bool]
    entries: Callable[[Document], Iterator[Entry]]
    speech: Callable[[str, list[str]], tuple[str, str]]
    """A message's text, and why it is not speech if it is not."""
    is_pasted: bool = False
    """It has no heading, and a blank line and an hour divide two conversations."""

    def _messages(self, document: Document, reading: Reading) -> Iterator[LoggedMessage]:
        moment = time_reader(entry.stamp for entry in islice(self.entries(document), 5000))
        time, after_blank = 0.0, False
        for number, stamp, name, lines, account in self.entries(document):
            if stamp:
                time, (text, aside) = moment(stamp) or time, self.speech(name, lines)
                aside = NOTICE if not name else aside or MEDIA * (not text.strip())
                message = LoggedMessage(time, name, text, aside, account, place=number)
                yield message._replace(silence=HOUR) if after_blank else message
            elif self.is_pasted and "".join(lines).strip():
                reading.skip("lines before the first message", number, "".join(lines))
            after_blank = self.is_pasted and len(lines) > 1 and not lines[-1].strip()

    def read(self, document: Document, reading: Reading) -> Iterator[RawDialogue]:
        return conversations(self._messages(document, reading), reading)


CHAT_LOGS = {
    "whatsapp": ChatLog(_is_whatsapp, partial(_entries, opening=_WHATSAPP), _whatsapp, is_pasted=True),
    "line": ChatLog(_is_line, partial(_entries, opening=_LINE), _line),
    "discord-text": ChatLog(_is_discord, _discord_entries, _discord),
}
