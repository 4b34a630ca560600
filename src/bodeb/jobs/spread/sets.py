"""The corpus of `--method spread`: a teacher's set of replies to each prompt."""

import json
import random
import re
import tomllib
from collections.abc import Iterator
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any

from bodeb.corpus import CorpusOptions
from bodeb.corpus.prompts import read_prompts
from bodeb.corpus.sources.files import resolve
from bodeb.engines.opening import runs_elsewhere
from bodeb.engines.protocol import Engine
from bodeb.engines.settings import LoadingSettings
from bodeb.jobs.generate.generate import write_replies
from bodeb.jobs.generate.rows import JsonLines
from bodeb.jobs.spread.likeliest import likeliest_answers
from bodeb.replying.model import Model
from bodeb.replying.prompting import PromptSettings
from bodeb.replying.replier import load_replier
from bodeb.replying.settings import DecodingSettings, ReplySelection
from bodeb.support.errors import BodebError
from bodeb.support.files import write_text
from bodeb.support.terminal import log, progress_bar
from bodeb.training.batches import OPENING, SET_SIZE
from bodeb.training.settings import TrainingSettings
from bodeb.variety.faults import disclaims

PromptRecord = dict[str, Any]

FRAME = "Here's one: {}."
"""After a space an answer begins with a whole word, and after fixed words the model knows where to be even."""
_SIBLINGS, _LONGEST = 8, OPENING * 3 // 2
"""The length is well past what is scored, in any tokenizer, or a cut would be learnt as an ending."""
_VALIDATING_EVERY, _QUESTIONS_AT_ONCE = 25, 4


def bundled() -> dict[str, list[str]]:
    return tomllib.loads((files("bodeb.jobs.spread") / "prompts.toml").read_text(encoding="utf-8"))


def _prompt(turns: list[str], system: str | None) -> PromptRecord:
    """The last turn is the user's."""
    roles = ("user", "assistant")
    messages = [{"role": roles[at % 2], "content": text} for at, text in enumerate(turns, 1 - len(turns))]
    return {"messages": messages, "system": system}


def users_prompts(source: Any, reading: CorpusOptions, system: str | None) -> list[PromptRecord]:
    source = resolve(source)
    if not (asked := read_prompts(source, reading, certain=True)):
        raise BodebError(f"{source.name}: holds no prompts. Give one on each line, or a `prompt` column.")
    return [_prompt(list(each.turns), each.system or system) for each in asked]


def numbers_in_range(question: str) -> list[str]:
    """In a random order. A small teacher that is asked to list numbers gives words."""
    least, greatest = map(int, re.findall(r"\d+", question))
    numbers = [str(number) for number in range(least, greatest + 1)]
    random.Random(question).shuffle(numbers)
    return numbers


def write_sets(
    own: list[PromptRecord], folder: Path, settings: TrainingSettings, teacher: str, overwrite: bool
) -> Path:
    """A file of conversations, each with its split. A later call goes on from the work kept in `folder`."""
    texts = bundled()
    questions = texts["many"] + texts["ranges"]
    many, others = (
        [_prompt([text], settings.system) for text in kind] for kind in (questions, texts["open"])
    )
    loading = LoadingSettings()
    if not runs_elsewhere(teacher):
        loading = LoadingSettings(
            device=settings.device, dtype=settings.dtype if settings.dtype != "auto" else None
        )
    replier, file = load_replier(teacher, loading), folder / "sets.jsonl"
    with closing(replier.engine):
        log.info("Writing replies to %d prompts, in %s.", len(many + others + own), folder)
        selection = ReplySelection(draws=_SIBLINGS)
        decoding = DecodingSettings(max_new_tokens=_LONGEST, confidence=False, seed=settings.seed)
        write_replies(
            Model(replier),
            others + own,
            file,
            CorpusOptions(),
            selection,
            decoding,
            loading,
            PromptSettings(),
            overwrite,
        )
        answers = _answers(replier.engine, texts["many"], JsonLines(folder / "answers.jsonl"))
    answers |= {text: numbers_in_range(text) for text in texts["ranges"]}
    sets: list[list[str]] = [[FRAME.format(each) for each in answers[text][:SET_SIZE]] for text in questions]
    sets += [[] for _ in others + own]
    for row in JsonLines(file).read():
        if (reply := row["response"].strip()) and not (row["repeat"] or disclaims(reply)):
            sets[len(many) + row["prompt_id"]].append(reply)
    found = _conversations(many + others + own, sets, len(many + others))
    write_text(corpus := folder / "taught.jsonl", "".join(json.dumps(each) + "\n" for each in found))
    return corpus


def _answers(engine: Engine, questions: list[str], file: JsonLines) -> dict[str, list[str]]:
    teacher = engine.abilities.model
    known = {row["prompt"]: row["answers"] for row in file.read() if row.get("run") == teacher}
    left = [text for text in questions if text not in known]
    with progress_bar() as bar:
        for at in bar.track(range(0, len(left), _QUESTIONS_AT_ONCE), description="Finding short answers"):
            some = left[at : at + _QUESTIONS_AT_ONCE]
            for text, answers in zip(some, likeliest_answers(engine, some), strict=True):
                file.add({"run": teacher, "prompt": text, "answers": answers})
                known[text] = answers
    return known


def _conversations(
    prompts: list[PromptRecord], sets: list[list[str]], of_ours: int
) -> Iterator[dict[str, Any]]:
    """Some of the first `of_ours` prompts are for validation, so that all of the user's are learnt."""
    for at, (prompt, replies) in enumerate(zip(prompts, sets, strict=True)):
        persona = [{"role": "system", "content": prompt["system"]}] if prompt["system"] else []
        for reply in replies:
            yield {
                "messages": [*persona, *prompt["messages"], {"role": "assistant", "content": reply}],
                "split": "validation" if at < of_ours and not at % _VALIDATING_EVERY else "train",
            }
