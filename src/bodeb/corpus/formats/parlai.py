"""ParlAI's two text formats, in which PersonaChat (Zhang et al. 2018) is published.

    1 your persona: i read a lot.               text:hello<TAB>labels:hi<TAB>episode_done:True
    2 hello<TAB>hi<TAB><TAB>candidates

Numbers start again at 1 for each conversation. Persona lines become the system prompt.
"""

import re
from collections.abc import Iterator

from more_itertools import split_before

from bodeb.corpus.encoding import Document
from bodeb.corpus.reading import Draft, Reading, Turn
from bodeb.corpus.table import column_key, delimited_rows

_NUMBERED = re.compile(r'\s*"?(\d{1,9})[ \xa0](.*)', re.DOTALL)
_KEYED = re.compile(r'(?i)(?:^|\t) *"?(?:text|labels|eval_labels):')
_PERSONA = re.compile(r"(?i)\s*(?:your|partner['’]s) persona:")

ParlaiLine = tuple[int, bool, list[str], str | None]
"""A line's number, whether it opens a conversation, the lines said to the model, and its reply."""


def _is_keyed(head: list[str]) -> bool:
    return sum("\t" in line and bool(_KEYED.search(line)) for line in head) >= len(head) / 2


def matches(document: Document) -> bool:
    head = document.head
    numbers = [int(found[1]) for line in head if (found := _NUMBERED.match(line))]
    in_sequence = sum(after in (1, before + 1) for before, after in zip([0, *numbers], numbers, strict=False))
    return _is_keyed(head) or (in_sequence > 0.7 * len(head) and any("\t" in line.strip() for line in head))


def _numbered(document: Document, reading: Reading) -> Iterator[ParlaiLine]:
    previous = 0
    for number, (first, *rest) in delimited_rows(document, "\t"):
        if found := _NUMBERED.match(first):
            yield number, int(found[1]) <= previous, [found[2]], rest[0] if rest and rest[0].strip() else None
            previous = int(found[1])
        else:
            reading.reject("lines that do not start with a number", number)


def _unescaped(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t").replace("__PIPE__", "|")


def _keyed(document: Document, reading: Reading) -> Iterator[ParlaiLine]:
    opens = True
    for number, cells in delimited_rows(document, "\t"):
        if any(map(_KEYED.match, cells)):
            fields = {column_key(name): value for name, _, value in (cell.partition(":") for cell in cells)}
            label = (fields.get("labels") or fields.get("evallabels") or "").split("|")[0]
            yield number, opens, _unescaped(fields.get("text", "")).split("\n"), _unescaped(label) or None
            opens = fields.get("episodedone", "").strip().lower() in ("true", "1")
        else:
            reading.reject("lines without `text:` or `labels:`", number)


def read(document: Document, reading: Reading) -> Iterator[Draft]:
    exchanges = (_keyed if _is_keyed(document.head) else _numbered)(document, reading)
    for episode in split_before(exchanges, lambda exchange: exchange[1]):
        reading.rows_read += len(episode)
        turns = []
        for *_, lines, reply in episode:
            said = "\n".join(line for line in lines if not _PERSONA.match(line))
            turns += [Turn("system", line) for line in lines if _PERSONA.match(line)]
            if said.strip() not in ("", "__SILENCE__"):
                turns.append(Turn("user", said))
            if reply:
                turns.append(Turn("assistant", reply))
        yield Draft(turns, episode[0][0])
