"""WebVTT, SubRip and SubStation subtitles. Meetings' captions name their speakers; films' seldom do."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from more_itertools import chunked, unique_justseen

from bodeb.corpus.formats.grouping import LoggedMessage, conversations
from bodeb.corpus.formats.transcripts import is_a_name, split_label
from bodeb.corpus.reading import RawDialogue, Reading
from bodeb.corpus.sources.document import Document, UnknownFormat

_TIMING = re.compile(r"\s*((?:\d+:)?\d\d?:\d\d?)[.,]\d+\s*-->")
_SUBSTATION = re.compile(r"Dialogue: ?[^,]*,([\d:]+)[.\d]*,[^,]*,[^,]*,([^,]*),(?:[^,]*,){4}(.*)")
_VOICE = re.compile(r"<v(?:\.[\w.-]+)?\s([^>]+)>")
_LABEL = re.compile(r"[->\s]*([^\W\d][^:：!?]{0,79}?)(?: \([^()]*\))?(?::\s|：)(.*)")
_NOT_SPOKEN = re.compile(r"<[^<>]*>|\{\\[^{}]*\}|\[[^\[\]]*\]|♪[^♪]*♪?|^\s*\([^()]*\)")
_WORD_TIME = re.compile(r"<[\d:.]+><c>")
_SCENE_BREAK = 20
"""Seconds between the starts of two cues, where speakers are not named."""


def matches(document: Document) -> bool:
    head = document.head
    return head[0].startswith(("WEBVTT", "[Script Info]")) or any(map(_TIMING.match, head[:4]))


def _lines(document: Document) -> Iterator[LoggedMessage]:
    """Each voice on each line of each cue, with the speaker that its markup names, if any."""
    clock = ""
    for number, line in document.lines():
        name = ""
        if found := _SUBSTATION.match(line):
            clock, name, line = found[1], found[2], found[3].replace("\\N", " ")
        elif (timing := _TIMING.match(line)) or not line.strip() or not clock:
            clock = timing[1] if timing else ""
            continue
        time = sum(int(part) * 60**power for power, part in enumerate(reversed(clock.split(":"))))
        first, *voiced = _VOICE.split(line)
        for voice, said in chunked(voiced if voiced and not first.strip("- ") else [name, first, *voiced], 2):
            text = html.unescape(_NOT_SPOKEN.sub("", said)).strip()
            aside = "" if text else "sounds and songs left out"
            yield LoggedMessage(time, html.unescape(voice), text, aside, place=number)
        clock = "" if found else clock


def _labelled(lines: list[LoggedMessage]) -> Iterator[LoggedMessage]:
    """`Smith, John: text`. A label that does not look like a name is one if most lines have labels, and it recurs."""
    labels = [None if line.speaker else _LABEL.fullmatch(line.text) for line in lines]
    counts = Counter(label[1] for label in labels if label)
    for line, label in zip(lines, labels, strict=True):
        if not line.speaker and (turn := split_label(line.text)):
            yield line._replace(speaker=str(turn.speaker), text=turn.text)
        elif label and (is_a_name(label[1]) or (counts[label[1]] > 1 and 2 * counts.total() > len(lines))):
            yield line._replace(speaker=label[1], text=label[2])
        else:
            yield line


def _attributed(lines: list[LoggedMessage], are_named: bool) -> Iterator[LoggedMessage]:
    """A speaker goes on until the next name or, with no names, until a dash or a finished cue."""
    last = LoggedMessage(-1, "", "")
    for line in lines:
        if not are_named and line.text:
            ends = line.time != last.time and re.search(r"(?<!\.\.)[.?!。？！][\"”]?$", last.text)
            changes = ends or line.text.startswith(("-", ">>")) or not last.speaker
            speaker = "BA"[last.speaker != "A"] if changes else last.speaker
            line = line._replace(speaker=speaker, text=line.text.lstrip("-> "), silence=_SCENE_BREAK)
        line = line._replace(speaker=line.speaker or last.speaker or "unnamed")
        last = line if line.text else last
        yield line


def read(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    lines = list(_labelled(list(_lines(document))))
    if _WORD_TIME.search(document.opening):  # Captions that roll up show each line again in the next cue.
        lines = list(unique_justseen((line for line in lines if line.text), lambda line: line.text))
    cues = [any(line.speaker for line in cue) for _, cue in groupby(lines, key=lambda line: line.time)]
    are_named = 3 * sum(cues) >= len(cues)
    if not (are_named or reading.options.format):
        raise UnknownFormat(
            f"{document.name} holds subtitles that do not say who speaks, so where a turn ends is a guess. "
            "Pass --format subtitles to start a turn at each dash, and after each cue that ends a sentence."
        )
    return conversations(_attributed(lines, are_named), reading)
