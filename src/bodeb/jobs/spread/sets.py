"""The corpus of `--method spread`: a teacher's sets of replies, and the model's own answers to closed questions."""

import json
import tomllib
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from bodeb.corpus import CorpusOptions
from bodeb.corpus.prompts import read_prompts
from bodeb.corpus.sources.files import resolve
from bodeb.engines.settings import LoadingSettings
from bodeb.jobs.generate.generate import write_replies
from bodeb.jobs.generate.rows import JsonLines
from bodeb.replying.prompting import PromptSettings
from bodeb.replying.settings import DecodingSettings, ReplySelection
from bodeb.support.errors import BodebError
from bodeb.support.files import write_text
from bodeb.support.terminal import log
from bodeb.training.batches import OPENING, SET_SIZE
from bodeb.training.settings import TrainingSettings

PromptRecord = dict[str, Any]

_LONGEST = OPENING * 3 // 2
"""Well past what is scored, in any tokenizer, or a cut would be learnt as an ending."""
_VALIDATING_EVERY = 25
_BARE, _WORDS_OF_A_BARE_ANSWER = " Only the name.", 5
"""Said to the teacher alone. A frame such as `One fruit is` would gather most of the probability on its first token,
and a sampler's filter would then drop every reply that begins otherwise."""
_BRIEF = " Answer briefly."
"""So that a short answer can be a sure one too."""


def bundled() -> dict[str, list[str]]:
    return tomllib.loads((files("bodeb.jobs.spread") / "prompts.toml").read_text(encoding="utf-8"))


def _messages(turns: list[str]) -> list[dict[str, str]]:
    """The last is the user's."""
    return [
        {"role": ("user", "assistant")[at % 2], "content": text}
        for at, text in enumerate(turns, 1 - len(turns))
    ]


def _prompts(texts: Iterable[str]) -> list[PromptRecord]:
    return [{"messages": _messages([text]), "system": None} for text in texts]


def users_prompts(source: Any, reading: CorpusOptions) -> list[PromptRecord]:
    source = resolve(source)
    if not (asked := read_prompts(source, reading, certain=True)):
        raise BodebError(f"{source.name}: holds no prompts. Give one on each line, or a `prompt` column.")
    return [{"messages": _messages(list(each.turns)), "system": each.system} for each in asked]


def write_sets(
    own: list[PromptRecord], folder: Path, settings: TrainingSettings, teacher: str | None, overwrite: bool
) -> Path:
    """A file of conversations, each with its split. The replies are kept in `folder`, from where a later call goes on.

    Closed questions are not the teacher's: an answer that the model does not know would teach it to guess.
    """
    texts = bundled()
    many, others = _prompts(f"{text}{_BARE}" for text in texts["many"]), _prompts(texts["open"])
    closed = _prompts(text + _BRIEF * (at % 2) for at, text in enumerate(texts["one"]))
    parts = (
        ("sets", teacher or settings.base, many + others + own, SET_SIZE),
        ("answers", settings.base, closed, 1),
    )
    found: list[dict[str, Any]] = []
    for name, model, prompts, draws in parts:
        prompts = [each | {"system": each["system"] or settings.system} for each in prompts]
        file = folder / f"{name}.jsonl"
        log.info("Writing %s to %d prompts, in %s.", name, len(prompts), file)
        decoding = DecodingSettings(
            max_new_tokens=_LONGEST,
            confidence=False,
            seed=settings.seed,
            **({} if draws > 1 else {"mean": True}),
        )
        loading = LoadingSettings() if model == teacher else LoadingSettings(device=settings.device)
        write_replies(
            model,
            prompts,
            file,
            CorpusOptions(),
            ReplySelection(draws=draws),
            decoding,
            loading,
            PromptSettings(),
            overwrite,
        )
        found += _conversations(file, prompts, len(prompts) - len(own) * (draws > 1))
    write_text(corpus := folder / "taught.jsonl", "".join(json.dumps(each) + "\n" for each in found))
    return corpus


def _conversations(file: Path, prompts: list[PromptRecord], of_ours: int) -> Iterator[dict[str, Any]]:
    """Some of the first `of_ours` prompts are for validation, so that all of the user's are learnt."""
    for row in JsonLines(file).read():
        prompt, reply = prompts[at := row["prompt_id"]], row["response"].strip()
        messages, is_ours = prompt["messages"], at < of_ours
        if is_ours and row["prompt"].endswith(_BARE):
            if len(reply.split()) > _WORDS_OF_A_BARE_ANSWER or reply.startswith("1. "):
                continue
            messages = _messages([row["prompt"].removesuffix(_BARE)])
        if reply and not row["repeat"]:
            persona = [{"role": "system", "content": prompt["system"]}] if prompt["system"] else []
            yield {
                "messages": [*persona, *messages, {"role": "assistant", "content": reply}],
                "split": "validation" if is_ours and not at % _VALIDATING_EVERY else "train",
            }
