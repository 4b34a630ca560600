"""What a caller may say of a prompt, in Python as over HTTP: messages, stop strings and logits processors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from bodeb.engine.request import Processor
from bodeb.replying.messages import Prompt
from bodeb.support.errors import BodebError
from bodeb.support.settings import Settings

Turns = str | Sequence[str] | Sequence[Mapping[str, Any]]

_ROLES = ("system", "developer", "user", "assistant")
_TEXT_PARTS = ("text", "input_text", "output_text")


def _several(given: Any) -> Any:
    """One stands for a list of one. A `LogitsProcessorList` is callable, but is a list already."""
    is_one = isinstance(given, str) or (callable(given) and not isinstance(given, list))
    return [given] if is_one else () if given is None else given


class PromptSettings(Settings):
    """Named as in the chat API, and in transformers' `generate`."""

    logits_processor: Annotated[tuple[Processor, ...], BeforeValidator(_several)] = ()
    stop: Annotated[tuple[str, ...], BeforeValidator(_several)] = ()
    avoid: Annotated[tuple[str, ...], BeforeValidator(_several)] = ()
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0)
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0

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
            logprobs=self.top_logprobs if self.logprobs else None,
            penalties=(self.presence_penalty, self.frequency_penalty),
        )


def joined_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    for part in content:
        if not (
            isinstance(part, dict) and part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)
        ):
            raise ValueError(
                'this model reads text only, so each part must be {"type": "text", "text": "..."}'
            )
    return "\n".join(part["text"] for part in content)


def prompt_of_messages(messages: Sequence[tuple[str, str]]) -> Prompt:
    """From (role, content). A run of one speaker's messages is one turn, and the assistant's last is continued."""
    spoken = [message for message in messages if message[0] in ("user", "assistant")]
    systems = [content for role, content in messages if role in ("system", "developer")]
    if not any(role == "user" for role, _ in spoken):
        raise BodebError("there must be a turn of the user's.")
    turns = ["\n".join(content for _, content in run) for _, run in groupby(spoken, lambda each: each[0])]
    begun = turns.pop() if spoken[-1][0] == "assistant" else ""
    return Prompt(turns, "\n".join(systems) if systems else None, begun=begun, in_chat=True)


def _message(number: int, given: Mapping[str, Any]) -> tuple[str, str]:
    try:
        role, content = given.get("role"), joined_parts(given.get("content"))
    except ValueError as error:
        raise BodebError(f"message {number}: {error}.") from None
    if role not in _ROLES or not isinstance(content, str):
        raise BodebError(f"message {number}: give a `role` ({', '.join(_ROLES)}) and text as its `content`.")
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
