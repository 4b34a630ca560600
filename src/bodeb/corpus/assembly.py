"""Drafts -> dialogues: roles, system prompts, merged turns, scenes and the choice of speaker."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from bodeb.corpus.detokenize import detokenize
from bodeb.corpus.dialogue import Dialogue
from bodeb.corpus.reading import REASONING, TOOL, Draft, Reading, Turn
from bodeb.support.text import encodable

_ROLES = {
    **dict.fromkeys(("user", "human", "prompter", "usr"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "chatbot", "ai", "model", "bard"), "assistant"),
    "bing": "assistant",
    **dict.fromkeys(("system", "developer", "sys"), "system"),
    **dict.fromkeys(("tool", "function", "observation", "function_call", "ipython"), "tool"),
    **dict.fromkeys(("tool_call", "tool_response", "tool_result", "function_response"), "tool"),
}
_SCENE_TURNS = 20
_TAGGED = {
    REASONING: re.compile(r"(?s)\A\s*<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)"),
    TOOL: re.compile(r"(?sm)^<(tool_call|tool_response)>.*?</\1>"),
}

Placed = tuple[str | None, Dialogue]
"""The split that the corpus itself declares, if any, and the dialogue."""


def clean(text: str) -> str:
    """Text that does not depend on how the file was saved, and that a tokeniser accepts."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        text = text.replace("\0", "")
    if not text.isascii():
        text = unicodedata.normalize("NFC", encodable(text))
    return text.strip()


def _speech(draft: Draft, reading: Reading) -> Iterator[Turn]:
    for turn in draft.turns:
        for reason, tagged in _TAGGED.items() if "<" in turn.text else ():
            if (rest := tagged.sub("", turn.text)) != turn.text:
                reading.note(reason, draft.place)
                turn = turn._replace(text=rest)
        if turn.aside:
            reading.note(turn.aside, draft.place)
        else:
            yield turn


def _with_roles(draft: Draft, reading: Reading) -> tuple[list[Turn], list[str]]:
    """The spoken turns, with one spelling for each speaker, and the system prompts."""
    speakers = {turn.speaker for turn in draft.turns}
    names = {given: " ".join(clean(given or "").rstrip(":").split()) for given in speakers}
    roles = {given: _ROLES.get(name.casefold()) for given, name in names.items()}
    present = set(roles.values())
    # In a script, Bing and Model are characters.
    is_chat = None not in present or {"user", "assistant"} <= present
    # Task-oriented corpora call the assistant `system`.
    system_speaks = present == {"user", "system"} and any(
        roles[turn.speaker] == "system" for turn in draft.turns[1:]
    )
    spellings: dict[str, str] = {}
    turns: list[Turn] = []
    prompts = []
    for turn in draft.turns:
        role, name = roles[turn.speaker], names[turn.speaker]
        if role == "system" and system_speaks:
            turns.append(turn._replace(speaker="assistant"))
        elif role == "system" and (is_chat or not turns):
            prompts.append(turn.text)
        elif role == "tool" and is_chat:
            reading.note(TOOL, draft.place)
        else:
            speaker = role if role and is_chat else spellings.setdefault(name.casefold(), name)
            turns.append(turn if speaker == turn.speaker else Turn(speaker, *turn[1:]))
    return turns, prompts


def assemble(draft: Draft, reading: Reading) -> Dialogue | None:
    """The dialogue that a draft holds, or None, counted, if it holds no reply."""
    is_counted = draft.turns and draft.turns[-1].aside
    draft.turns = list(_speech(draft, reading))
    named = any(turn.speaker for turn in draft.turns)
    turns, prompts = _with_roles(draft, reading) if named else (draft.turns, [])
    close_up = draft.tokenised if reading.options.detokenize is None else reading.options.detokenize
    texts: list[list[str]] = []
    speakers: list[str] = []
    scored: list[bool] = []
    answers: list[tuple[str, ...]] = []
    for position, (speaker, text, is_scored, acceptable, _) in enumerate(turns):
        text = detokenize(clean(text)) if close_up else clean(text)
        # Unnamed speakers alternate, so the turns on either side of an empty one are the same person's.
        speaker = speaker or ("first", "second")[position % 2]
        if not text:
            reading.note("empty turns left out", draft.place)
        elif speakers and speakers[-1] == speaker:
            texts[-1].append(text)
            scored[-1] &= is_scored
        else:
            texts.append([text])
            speakers.append(speaker)
            scored.append(is_scored)
            answers.append(acceptable and tuple(dict.fromkeys(map(clean, acceptable))))
    if len(texts) < 2:
        if not is_counted:
            reading.skip("conversations with no reply", draft.place, "".join(chain(*texts)))
        return None
    system = [clean(prompt) for prompt in (draft.system, *prompts) if prompt]
    return Dialogue(
        turns=tuple(map(" ".join, texts)),
        system="\n".join(dict.fromkeys(filter(None, system))) or None,
        id=clean(draft.id or ""),
        speakers=tuple(speakers) if named else None,
        chosen=None if all(scored[1:]) else tuple(at for at in range(1, len(texts)) if scored[at]),
        answers=tuple(answers) if any(answers) else None,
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
        wanted = _ROLES.get(wanted, wanted)
    parities = {"first": 0, "second": 1} | ({} if names else {"user": 0, "assistant": 1})
    if wanted in names:
        chosen = tuple(at for at in dialogue.replies if names[at] == wanted)
    else:
        chosen = tuple(at for at in dialogue.replies if at % 2 == parities.get(wanted))
    return replace(dialogue, chosen=chosen)
