"""What a caller may say of a prompt, in Python as over HTTP: messages, stop strings and logits processors."""

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from bodeb.engines.protocol import Continuation, Processor
from bodeb.support.errors import BodebError
from bodeb.support.settings import Settings
from bodeb.variety.repeats import Repeats
from bodeb.variety.shapes import checker

Turns = str | Sequence[str] | Sequence[Mapping[str, Any]]

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_SILENCE = "..."
_TEXT_PARTS = ("text", "input_text", "output_text")


@dataclass(frozen=True)
class Prompt(Continuation):
    """A conversation that wants replies. A `system` of None stands for the model's persona, and "" for none."""

    draws: range = range(1)
    """The siblings to write."""
    _: KW_ONLY
    avoid: tuple[str, ...] = ()
    """Replies that were already shown. The varied decoder takes them for earlier siblings."""
    data: Repeats | None = None
    """The rows of a data set that its replies will join, and must not repeat."""


def without_fallbacks(turns: Sequence[str], fallbacks: Container[str]) -> Sequence[str]:
    """Less each exchange that was handed over, from which a model would learn to refuse."""
    handed_over = {at for at in range(len(turns) - 2, 0, -2) if turns[at].strip() in fallbacks}
    return [turn for at, turn in enumerate(turns) if at not in handed_over and at + 1 not in handed_over]


def _several(given: Any) -> Any:
    """One stands for a list of one. A `LogitsProcessorList` is callable, but is a list already."""
    is_one = isinstance(given, str) or (callable(given) and not isinstance(given, list))
    return [given] if is_one else () if given is None else given


def _schema_in(file: Path) -> dict[str, Any]:
    try:
        found = json.loads(file.read_bytes())
    except OSError as error:
        raise BodebError(f"{file}: the schema cannot be read ({error.strerror}). Check the path.") from None
    except ValueError as error:
        raise BodebError(f"{file}: a schema must be JSON ({error}). Correct the file.") from None
    if not isinstance(found, dict):
        raise BodebError(
            f'{file}: a schema must be a JSON object, such as {{"type": "string"}}. Correct the file.'
        )
    return found


def schema_of(given: Any) -> Any:
    """From a JSON Schema, its file, or a Pydantic model."""
    if isinstance(given, str | Path):
        given = _schema_in(Path(given))
    elif hasattr(given, "model_json_schema"):
        given = given.model_json_schema()
    if isinstance(given, dict):
        checker(given)
    return given


class PromptSettings(Settings):
    """Named as in the chat API, and in transformers' `generate`."""

    logits_processor: Annotated[tuple[Processor, ...], BeforeValidator(_several)] = ()
    stop: Annotated[tuple[str, ...], BeforeValidator(_several)] = ()
    avoid: Annotated[tuple[str, ...], BeforeValidator(_several)] = ()
    shape: Annotated[dict[str, Any] | None, BeforeValidator(schema_of)] = Field(None, alias="schema")
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _logprobs_for_the_top(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs=True as well")
        return self

    def identity(self) -> list[object]:
        """For the name of a run: nothing at the defaults. A processor's code cannot be named, so they are counted."""
        given = self.model_dump(exclude={"logits_processor"}, exclude_defaults=True)
        return [given, len(self.logits_processor)] if given or self.logits_processor else []

    def applied_to(self, prompt: Prompt) -> Prompt:
        return replace(
            prompt,
            processors=self.logits_processor,
            stops=tuple(filter(None, self.stop)),
            avoid=self.avoid,
            schema=self.shape,
            logprobs=self.top_logprobs if self.logprobs else None,
        )


def joined_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return "" if content is None else content  # as beside a call of a tool
    for part in content:
        if not (
            isinstance(part, dict) and part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)
        ):
            raise ValueError(
                'this model reads text only, so each part must be {"type": "text", "text": "..."}'
            )
    return "\n".join(part["text"] for part in content)


def prompt_of_messages(messages: Sequence[tuple[str, str]]) -> Prompt:
    """From (role, content). A run of one side's messages is one turn, and the assistant's last is continued.

    A system message that follows speech applies from where it stands. Few templates have a place for that, or for
    a tool's result, so both are on the user's side.
    """
    opening = next((at for at, (role, _) in enumerate(messages) if role not in ROLES[:2]), len(messages))
    system = "\n".join(content for _, content in messages[:opening]) if opening else None
    spoken = [(role, content) for role, content in messages[opening:] if content or role == "user"]
    runs = groupby(spoken, lambda message: message[0] == "assistant")
    turns = ["\n".join(content for _, content in run) for _, run in runs]
    if all(role == "assistant" for role, _ in spoken):  # a character has only greeted, and should go on
        if not (system or turns):
            raise BodebError("there must be a message with some text.")
        turns.append(_SILENCE)
    elif spoken[-1][0] == "assistant":
        return Prompt(turns[:-1], system, begun=turns[-1], in_chat=True)
    return Prompt(turns, system, in_chat=True)


def _message(number: int, given: Mapping[str, Any]) -> tuple[str, str]:
    try:
        role, content = given.get("role"), joined_parts(given.get("content"))
    except ValueError as error:
        raise BodebError(f"message {number}: {error}.") from None
    if role not in ROLES or not isinstance(content, str):
        raise BodebError(f"message {number}: give a `role` ({', '.join(ROLES)}) and text as its `content`.")
    return role, content


def prompt_of(context: Turns, system: str | None) -> Prompt:
    is_list = isinstance(context, Iterable) and not isinstance(context, str | Mapping)
    items: list[Any] = list(context) if is_list else [context]
    if items and all(isinstance(item, str) for item in items):
        return Prompt(items, system)
    if not items or not all(isinstance(item, Mapping) for item in items):
        raise BodebError(
            "a context is a string, a list of one or more strings with the oldest turn first, or a list of "
            'messages such as {"role": "user", "content": "Hello"}.'
        )
    prompt = prompt_of_messages([_message(number, item) for number, item in enumerate(items, 1)])
    if system is not None and prompt.system is not None:
        raise BodebError("give a system message or `system`, not both.")
    return prompt if system is None else replace(prompt, system=system)
