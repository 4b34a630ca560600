"""Plain text in which each line is a conversation, an exchange or a turn, as research corpora are published.

dailydialog   hi . __eou__ hello . __eou__                Li et al. (2017), tokenised
dialogpt      0.0 hi EOS 1.0 hello<TAB>1.0 bye            Zhang et al. (2020); weight 0.0 is context only
tabs          hi<TAB>hello<TAB>bye                        Movie Triples, and any corpus laid out like it
parlai        1 hi<TAB>hello<TAB><TAB>candidates          PersonaChat (Zhang et al. 2018), numbered from 1; or
              text:hi<TAB>labels:hello<TAB>episode_done:True
ubuntu        time<TAB>sender<TAB>recipient<TAB>hi        Lowe et al. (2015), raw: a file a conversation
cornell       L1 +++$+++ u0 +++$+++ m0 +++$+++ NAME +++$+++ hi       Danescu-Niculescu-Mizil and Lee (2011), with
              u0 +++$+++ u2 +++$+++ m0 +++$+++ ['L1', 'L2']          in a second file
lines         hi                                          a blank line between conversations
"""

import re
from collections.abc import Iterator
from itertools import filterfalse, groupby, pairwise

from more_itertools import chunked, split_before

from bodeb.corpus.formats.tables import is_speaker_column
from bodeb.corpus.formats.transcripts import marked_turns
from bodeb.corpus.reading import CONVERSATION_TURNS, RawDialogue, Reading, Turn
from bodeb.corpus.sources.document import Document
from bodeb.corpus.sources.table import column_key, delimited_rows, regular_rows

DAILYDIALOG = r'(?!.*__eo[ut]__ ?"?(?<! )[,;]).*__eou__'
"""A delimiter straight after the marker ends a table's cell."""
CORNELL = r"\s*[Lu]\d+\s+\+\+\+\$\+\+\+\s"
_DIALOGPT = r'"?[01]\.0 .*\t"?[01]\.0 |[^\t]* EOS [^\t]*\t[^\t]*$'
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*"
_UBUNTU = rf'\s*"?{_TIME}"?([\t,;])(?:(?!\1).)+\1(?:(?!\1| ).)*\1'
_FIGURES = re.compile(r"\s*[-+]?\d[\d.,:/ -]*")
"""A number, date or time."""
_NUMBERED = re.compile(r'\s*"?(\d{1,9})[ \xa0](.*)', re.DOTALL)
_KEYED = r'(?i)(?=.*\t)(?:.*\t)? *"?(?:text|labels|eval_labels):'
_PERSONA = re.compile(r"(?i)\s*(?:your|partner['’]s) persona:")
_NEEDS_BOTH = "Cornell's corpus needs movie_lines.txt and movie_conversations.txt. Put them in one folder."

ParlaiLine = tuple[int, bool, str, str]
"""A line's number, whether it opens a conversation, what is said to the model, and its reply."""


def has_lines(document: Document, pattern: str, share: float = 1 / 3) -> bool:
    return sum(bool(re.match(pattern, line)) for line in document.head) >= share * len(document.head)


def read_dailydialog(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    for number, line in document.lines():
        if "__eou__" in line:
            yield RawDialogue(marked_turns(line), number, tokenised="__eot__" not in line)
        elif line.strip():
            reading.reject("lines without __eou__", number)


def is_dialogpt(document: Document) -> bool:
    return has_lines(document, _DIALOGPT, 1 / 4) and "context\t" not in document.head[0].lower()


def read_dialogpt(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    for number, cells in delimited_rows(document, "\t"):
        texts = (text.strip() for cell in cells for text in cell.split(" EOS "))
        turns = [Turn(None, re.sub(r"^[01]\.0 ", "", text), text[:4] != "0.0 ") for text in texts]
        yield RawDialogue(turns, number)


def is_tabs(document: Document) -> bool:
    """Not a table: ids, names or a header among the cells would be learnt as things that people say."""
    for _, *cells in zip(*(rows := regular_rows(document, "\t")[1]), strict=True):
        has_header = all(re.fullmatch(r"\s*\w+\s*", cell) for cell in rows[0])
        is_prose = sum(bool(re.search(r"\S .*[.?!]\s*$", cell)) for cell in cells) > len(cells) / 2
        is_figures = len(cells) > 1 and all(map(_FIGURES.fullmatch, cells))
        if is_speaker_column(cells) or is_figures or (has_header and is_prose):
            return False
    return has_lines(document, r"\s*\S.*\t.*\S", 1 / 2)


def read_tabs(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    for number, cells in delimited_rows(document, reading.options.delimiter or "\t"):
        if len(cells) == 1:
            reading.reject("lines with only one turn", number)
        else:
            yield RawDialogue([Turn(None, cell) for cell in cells if cell.strip()], number)


def is_ubuntu(document: Document) -> bool:
    # A header above such rows makes it a table, whose columns may be any.
    first = document.head[0]
    has_header = not re.match(_UBUNTU, first) and len(re.findall(r"[\t,;] *[\w\"]", first)) >= 3
    return not has_header and has_lines(document, _UBUNTU, 1 / 2)


def read_ubuntu(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    delimiters = (found[1] for line in document.head if (found := re.match(_UBUNTU, line)))
    delimiter, turns = reading.options.delimiter or next(delimiters, "\t"), []
    for number, cells in delimited_rows(document, delimiter):
        if len(cells) >= 4 and re.fullmatch(_TIME, cells[0].strip()):
            turns.append(Turn(cells[1], delimiter.join(cells[3:])))
            reading.rows_read += 1
        else:
            reading.reject("lines without a time, sender, recipient and text", number)
    if turns:
        yield RawDialogue(turns, 1)


def is_parlai(document: Document) -> bool:
    head = document.head
    numbers = [int(found[1]) for line in head if (found := _NUMBERED.match(line))]
    in_sequence = sum(after in (1, before + 1) for before, after in pairwise([0, *numbers]))
    is_numbered = in_sequence > 0.7 * len(head) and any("\t" in line.strip() for line in head)
    return is_numbered or has_lines(document, _KEYED, 1 / 2)


def _exchanges(document: Document, reading: Reading) -> Iterator[ParlaiLine]:
    is_keyed, previous, opens = has_lines(document, _KEYED, 1 / 2), 0, True
    for number, cells in delimited_rows(document, "\t"):
        named = (cell.partition(":") for cell in cells if is_keyed)
        fields = {column_key(name): value for name, _, value in named}
        if fields.keys() & {"text", "labels", "evallabels"}:
            label = (fields.get("labels") or fields.get("evallabels") or "").split("|")[0]
            yield number, opens, _unescaped(fields.get("text", "")), _unescaped(label)
            opens = fields.get("episodedone", "").strip().lower() in ("true", "1")
        elif not is_keyed and (found := _NUMBERED.match(cells[0])):
            yield number, int(found[1]) <= previous, found[2], "".join(cells[1:2]).strip()
            previous = int(found[1])
        else:
            reading.reject(f"lines without {'`text:` or `labels:`' if is_keyed else 'a number'}", number)


def _unescaped(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t").replace("__PIPE__", "|")


def read_parlai(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    for episode in split_before(_exchanges(document, reading), lambda exchange: exchange[1]):
        reading.rows_read += len(episode)
        turns = []
        for *_, text, reply in episode:
            said = "\n".join(filterfalse(_PERSONA.match, text.split("\n")))
            turns += [Turn("system", line) for line in filter(_PERSONA.match, text.split("\n"))]
            turns += [Turn("user", said)] * (said.strip() not in ("", "__SILENCE__"))
            turns += [Turn("assistant", reply)] * bool(reply)
        yield RawDialogue(turns, episode[0][0])


def read_cornell(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    lines, conversations = reading.waiting.pop(_NEEDS_BOTH, ({}, []))
    for number, line in document.lines():
        fields = [field.strip() for field in line.split("+++$+++", 4)]
        if len(fields) == 5 and re.fullmatch(r"L\d+", fields[0]):
            words = re.sub(r"(?i)</?(?:u|i|b|pre|html)>", "", fields[4]).split()
            lines[fields[0]] = Turn(fields[3] or fields[1], " ".join(words))
        elif len(fields) == 4 and fields[3].startswith("["):
            conversations.append((document.name, number, re.findall(r"L\d+", fields[3])))
        elif line.strip():
            reading.reject("lines without Cornell's fields", number)
    reading.rows_read = len(lines) + len(conversations)
    if not (lines and conversations):
        reading.waiting[_NEEDS_BOTH] = lines, conversations
        return
    for reading.name, number, ids in conversations:
        if ids and all(line_id in lines for line_id in ids):
            yield RawDialogue([lines[line_id] for line_id in ids], number, id=ids[0])
        else:
            reading.skip("conversations whose lines are not in movie_lines.txt", number)


def read_lines(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    for is_blank, block in groupby(document.lines(), lambda line: not line[1].strip()):
        for lines in () if is_blank else chunked(block, CONVERSATION_TURNS):
            yield RawDialogue([Turn(None, text) for _, text in lines], lines[0][0])
