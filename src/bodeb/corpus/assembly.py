"""Drafts -> dialogues: roles, system prompts, merged turns, scenes and the choice of speaker."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby, islice

from bodeb.corpus.detokenize import detokenize
from bodeb.corpus.dialogue import Dialogue
from bodeb.corpus.formats.sides import ROLES
from bodeb.corpus.reading import REASONING, SIDES, TOOL, RawDialogue, Reading, Turn
from bodeb.corpus.sources.table import column_key
from bodeb.corpus.splits import Placed
from bodeb.support.text import encodable

_SCENE_TURNS = 20
_TAGGED = {
    REASONING: re.compile(r"(?s)\A\s*<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)"),
    TOOL: re.compile(r"(?sm)^<(tool_call|tool_response)>.*?</\1>"),
}


def clean(text: str) -> str:
    """Text that does not depend on how the file was saved, and that a tokeniser accepts."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    return unicodedata.normalize("NFC", encodable(text)).strip()


def _speech(draft: RawDialogue, reading: Reading) -> Iterator[Turn]:
    for turn in draft.turns:
        for reason, tagged in _TAGGED.items() if "<" in turn.text and not draft.is_exact else ():
            if (rest := tagged.sub("", turn.text)) != turn.text:
                reading.note(reason, draft.place)
                turn = turn._replace(text=rest)
        if turn.aside:
            reading.note(turn.aside, draft.place)
        else:
            yield turn


def _with_roles(turns: list[Turn], draft: RawDialogue, reading: Reading) -> Iterator[Turn]:
    """With one spelling for each speaker, which is their role where the file gives both sides."""
    options, sides = reading.options, (*ROLES, "first", "second")
    wants_names = options.speaker_column or (options.speaker and column_key(options.speaker) not in sides)
    if {turn.role for turn in turns} >= {*SIDES} and not wants_names:
        turns = [turn._replace(speaker=turn.role or turn.speaker) for turn in turns]
    labels = {turn.speaker for turn in turns}
    names = {given: " ".join(clean(given or "").rstrip(":").split()) for given in labels}
    roles = {given: ROLES.get(column_key(name)) for given, name in names.items()}
    present = set(roles.values())
    # In a script, Bing and Model are characters, and so are a Customer and a Visitor.
    sided = {names[given].casefold() for given in names if roles[given] in SIDES}
    is_chat = present >= {*SIDES} or (None not in present and len(sided) < 2)
    # Task-oriented corpora call the assistant `system`.
    system_speaks = present == {"user", "system"} and "system" in (roles[turn.speaker] for turn in turns[1:])
    spellings: dict[str, str] = {}
    for turn in turns:
        role, name = roles[turn.speaker], names[turn.speaker]
        if role == "system" and system_speaks:
            yield turn._replace(speaker="assistant")
        elif role == "system" and (is_chat or not spellings):
            yield turn._replace(role="system")
        elif role == "tool" and is_chat:
            reading.note(TOOL, draft.place)
        else:
            speaker = role if role and is_chat else spellings.setdefault(name.casefold(), name)
            yield turn if speaker == turn.speaker else Turn(speaker, *turn[1:])


def _merged(turns: Iterable[Turn], draft: RawDialogue, reading: Reading) -> tuple[list[Turn], list[str]]:
    """One turn for each change of speaker, and the system prompt under which each was said."""
    close_up = draft.tokenised if reading.options.detokenize is None else reading.options.detokenize
    tidy, merged = encodable if draft.is_exact else clean, list[Turn]()
    prompts, systems, position = dict.fromkeys([tidy(draft.system or "")]), [], 0
    system = "\n".join(prompts)
    for speaker, text, is_scored, answers, _, role in turns:
        if role == "system":
            prompts[clean(text)] = None
            system = "\n".join(filter(None, prompts))
            continue
        text = detokenize(clean(text)) if close_up else tidy(text)
        # Unnamed speakers alternate, so the turns on either side of an empty one are the same person's.
        speaker, position = speaker or ("first", "second")[position % 2], position + 1
        if not text.strip():
            reading.note("empty turns left out", draft.place)
        elif merged and (last := merged[-1]).speaker == speaker:
            merged[-1] = last._replace(text=f"{last.text} {text}", scored=last.scored and is_scored)
        else:
            distinct = answers and tuple(dict.fromkeys(map(clean, answers)))
            merged.append(Turn(speaker, text, is_scored, distinct))
            systems.append(system)
    return merged, systems


def assemble(draft: RawDialogue, reading: Reading) -> Iterator[Dialogue]:
    """A draft's dialogue, if it has a reply. A later system message starts another, with the same turns before."""
    said = list(_speech(draft, reading))
    named = any(turn.speaker for turn in said)
    turns, systems = _merged(_with_roles(said, draft, reading) if named else said, draft, reading)
    if len(turns) < 2 and not (draft.turns and draft.turns[-1].aside):
        reading.skip("conversations with no reply", draft.place, "".join(turn.text for turn in turns))
    stages = [list(positions) for _, positions in groupby(range(1, len(turns)), systems.__getitem__)]
    for stage in [each for each in stages if any(turns[at].speaker != "user" for at in each)] or stages[:1]:
        speakers, texts, scored, answers, *_ = zip(*turns[: stage[-1] + 1], strict=True)
        chosen = tuple(at for at in stage if scored[at])
        yield Dialogue(
            turns=texts,
            system=systems[stage[0]] or None,
            id=clean(draft.id or ""),
            speakers=speakers if named else None,
            chosen=None if len(chosen) == len(texts) - 1 else chosen,
            answers=answers if any(answers) else None,
        )


def _scenes(dialogue: Dialogue, length: int) -> Iterator[Dialogue]:
    size = len(dialogue.turns)
    count = min(-(-size // length), size // 2)
    for scene in range(count):
        start, end = size * scene // count, size * (scene + 1) // count
        yield replace(
            dialogue,
            turns=dialogue.turns[start:end],
            id=f"{dialogue.id}/{scene + 1}" if dialogue.id else "",
            speakers=dialogue.speakers and dialogue.speakers[start:end],
            chosen=dialogue.chosen and tuple(at - start for at in dialogue.chosen if start < at < end),
        )


def cut_long_scripts(dialogues: Iterable[Placed], reading: Reading, name: str) -> Iterator[Placed]:
    """Cut where whole conversations would make a poor split: 5% of fewer than 20 is less than one."""
    length = reading.options.scene_turns
    stream = iter(dialogues)
    first = list(islice(stream, 20))
    longest = length or (2 * _SCENE_TURNS if len(first) < 3 else 100 if len(first) < 20 else 2000)
    for split, dialogue in chain(first, stream):
        if length == 0 or len(dialogue.turns) <= longest or dialogue.answers:
            yield split, dialogue
        else:
            reading.notes.add("long conversations cut into scenes (see --scene-turns)", name)
            yield from ((split, scene) for scene in _scenes(dialogue, length or _SCENE_TURNS))


def choose_speaker(dialogue: Dialogue, speaker: str) -> Dialogue:
    """Narrow the replies to one speaker's. A name in the dialogue wins over `first` and `second`."""
    wanted = " ".join(clean(speaker).split()).casefold()
    names = [name.casefold() for name in dialogue.speakers or ()]
    if wanted not in names:
        wanted = ROLES.get(column_key(wanted), wanted)
    parities = {"first": 0, "second": 1} | ({} if names else {"user": 0, "assistant": 1})
    if wanted in names:
        chosen = tuple(at for at in dialogue.replies if names[at] == wanted)
    else:
        chosen = tuple(at for at in dialogue.replies if at % 2 == parities.get(wanted))
    return replace(dialogue, chosen=chosen)
