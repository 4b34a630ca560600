"""`Name: text` lines -> conversations, for whole files and for a transcript held in one cell."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from more_itertools import split_after

from bodeb.corpus.reading import CONVERSATION_TURNS, RawDialogue, Reading, Turn
from bodeb.corpus.sources.document import Document

_CLOCK = r"\d{1,2}[:.]\d\d(?:[:.]\d+)*(?:\s?[AaPp]\.?[Mm]\.?)?"
_TIMESTAMP = rf"[\[(]?(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}},?[ T])?{_CLOCK}[\])]?(?: -)?\s+"
_NAME = r"[^\s:：,;!?\"“”()\[\]{}<>*=|][^\t:：,;!?\"“”()\[\]{}<>*=|，。！？]{0,39}?"
_LABELLED = re.compile(
    rf"[\s\u200e]*+(?:{_TIMESTAMP})?(?:[-*>]\s+|#+\s+)?"
    rf"(?:<(?P<nick>[^\s<>/]{{1,30}})>:?\s|(?:\*\*|\[)?(?P<name>{_NAME})\s?(?:[(\[][^()\[\]]{{0,80}}[)\]]\s?)?"
    r"(?:\*\*|\])?\s?(?:：|:(?!//)(?!(?<=\d:)\d\d))(?:\*\*)?)(?P<text>.*)"
)
_HEADING = re.compile(
    r"\s*+(?:[-=*_#~]{3,}\s*$|={2,}.*==\s*$|-{2,}.*--\s*$|#+ [^:]*$|(?:INT|EXT)[./]|<\|endoftext\|>\s*$"
    r"|(?i:\[\s*scene\b|"
    r"(?:scene|setting|location|title|date|source|topic|participants|exported|(?:written|transcribed) by)\s*:"
    r"|(?:scene|act|episode|chapter|conversation|dialog(?:ue)?)\s*#?(?:\d+|[IVX]+)\b))"
)
_DIRECTION = re.compile(r"\s*+(?:\[.*\]|\(.*\))\s*$")
_USERS = ("user", "human")
_ASSISTANTS = ("assistant", "gpt", "chatgpt", "bot", "ai")
_CHAT_ROLES = (*_USERS, *_ASSISTANTS, "system")
_INLINE_ROLE = re.compile(rf"(?i)(?:#{{2,4}} ?|(?<=\s))(?=(?:{'|'.join(_CHAT_ROLES)}) ?:)")
_LEFT_OUT = "headings and stage directions left out"
_CONNECTIVE = re.compile("and|of|the|on|in|at|to|d[aeiu]|de[lnr]|dos|la|v[ao]n|bin|ibn|[ae]l|y")


def split_label(line: str) -> Turn | None:
    """The speaker and text of a line that starts a turn."""
    found = (":" in line or "：" in line or "<" in line) and _LABELLED.match(line)
    if not found:
        return None
    name = (found["nick"] or found["name"]).strip()
    return Turn(name, found["text"].strip()) if len(name.split()) <= 2 or is_a_name(name) else None


def is_a_name(label: str) -> bool:
    """`The thing is: ...` continues a turn; `Man in the Hat: ...` starts one."""
    return all(not word[0].islower() or _CONNECTIVE.fullmatch(word) for word in label.split())


def _is_chat(lines: Iterable[str]) -> bool:
    """Between a user and an assistant, whose replies have colons, headings and paragraphs of their own."""
    names = [str(turn.speaker).lower() for line in lines if (turn := split_label(line))]
    return bool({*names} & {*_USERS} and {*names} & {*_ASSISTANTS} and names[0] in _CHAT_ROLES)


def _spacing(lines: list[str], is_chat: bool) -> int:
    """Blank lines between the turns of one conversation. A wider gap starts the next."""
    blocks = split_after(lines, str.strip)
    gaps = Counter([len(block) - 1 for block in blocks if _turn_at(block[-1], is_chat)][1:])
    return min((gap for gap, count in gaps.items() if count >= 0.3 * gaps.total()), default=0)


def _turn_at(line: str, is_chat: bool) -> Turn | None:
    turn = split_label(line)
    return None if turn and is_chat and str(turn.speaker).lower() not in _CHAT_ROLES else turn


def is_surely_talk(document: Document) -> bool:
    """Its labels recur, or nearly every line has one."""
    names = [str(turn.speaker).casefold() for line in document.head if (turn := split_label(line))]
    return len(names) >= min(2 * len(set(names)), 0.75 * len(document.head)) or _is_chat(document.head)


def matches(document: Document) -> bool:
    head = document.head
    turns = [turn for line in head if (turn := split_label(line)) and "\t" not in turn.text]
    names = {str(turn.speaker).casefold() for turn in turns}
    if len(names) == len(turns):
        # Notes and settings are `key: value` too, but no key comes twice.
        return 2 <= len(turns) <= 4 and len(turns) >= len(head) / 2
    return (len(names) > 1 and len(turns) >= len(head) / 5) or _is_chat(head)


def read(document: Document, reading: Reading) -> Iterator[RawDialogue]:
    sample = [line for _, line in islice(document.lines(), 2000)]
    spacing = _spacing(sample, is_chat := _is_chat(sample))
    turns: list[tuple[str | None, list[str]]] = []
    # In a chat, a heading divides conversations or belongs to a reply, as the next line shows.
    headings: list[str] = []
    start = blanks = 0
    ended = in_turn = False
    for number, line in document.lines():
        if not line.strip():
            blanks += 1
            continue
        is_heading = len(line) < 500 and bool(_HEADING.match(line))
        ended = ended or is_heading or blanks > spacing
        if not is_heading and (turn := _turn_at(line, is_chat)):
            answers = is_chat and str(turn.speaker).lower() in _ASSISTANTS
            if turns and ((ended and not answers) or len(turns) >= CONVERSATION_TURNS):
                yield RawDialogue([Turn(speaker, "".join(parts)) for speaker, parts in turns], start)
                turns = []
            if headings:
                reading.note(_LEFT_OUT, number - 1)
            start = start if turns else number
            turns.append((turn.speaker, [turn.text]))
            reading.rows_read += 1
            headings, ended, in_turn = [], False, True
        elif in_turn and is_chat:
            headings.append("\n" * (blanks + 1) + line)
            if not is_heading:
                turns[-1][1].extend(headings)
                headings, ended = [], False
        elif is_heading or _DIRECTION.match(line):
            reading.note(_LEFT_OUT, number)
            in_turn = in_turn and not is_heading
        elif in_turn and (not blanks or turns[-1][1] == [""]):
            turns[-1][1].append(" " + line.strip())
            ended = False
        else:
            reading.skip("lines with no speaker", number, line)
            in_turn = False
        blanks = 0
    if turns:
        yield RawDialogue([Turn(speaker, "".join(parts)) for speaker, parts in turns], start)


def cell_turns(text: str) -> list[Turn] | None:
    """The turns of a transcript that is known to be one conversation, or None if it is not a transcript."""
    text = text.strip().replace("\r\n", "\n")
    if "\n" not in text:
        text = text.replace("\\r", "").replace("\\n", "\n")
    if text.startswith("##") or "\n" not in text:
        text = _INLINE_ROLE.sub("\n", text).strip()
    if "\n" not in text and (first := split_label(text)):
        # `A: Hi. B: Hello.` A later label must follow a sentence's end or a bar, and look like the first.
        label = r"[A-Z]" if len(str(first.speaker)) == 1 else r"#?[A-Z]\w*(?: ?\d+)?#?"
        text = re.sub(rf"(?:(?<=[.!?]) +| \|+ )(?={label}: )", "\n", text)
    is_chat = _is_chat(lines := text.split("\n"))
    turns: list[tuple[str | None, list[str]]] = []
    for line in lines:
        if turn := _turn_at(line, is_chat):
            turns.append((turn.speaker, [turn.text]))
        elif turns:
            turns[-1][1].append(line)
        elif line.strip():
            turns.append(("system", [line]))  # What comes before the first speaker sets the scene.
    if sum(speaker != "system" for speaker, _ in turns) < 2:
        return None
    return [Turn(speaker, "\n".join(parts)) for speaker, parts in turns]


def marked_turns(text: str) -> list[Turn]:
    """Turns ended by `__eou__`. Where Ubuntu's `__eot__` ends them, `__eou__` ends only a message."""
    if "__eot__" not in text:
        return [Turn(None, turn) for turn in text.strip().removesuffix("__eou__").split("__eou__")]
    turns = (" ".join(turn.replace("__eou__", " ").split()) for turn in text.split("__eot__"))
    return [Turn(None, turn) for turn in turns if turn]
