"""The body of a chat completion request, and the prompt and settings that it asks for."""

import secrets
from difflib import get_close_matches
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from bodeb.engine.decoder import overruling
from bodeb.engine.settings import DecodingSettings
from bodeb.replying.messages import Prompt
from bodeb.serving.refusals import Refusal
from bodeb.serving.settings import Limits
from bodeb.support.errors import BodebError

# OpenAI's options that would change the reply, each with the values at which it does not.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "audio": (),
}
_DECODING = {"seed", "temperature", "top_p", "top_k", "min_p", "variety", "paper", "mean"}
_DECODING |= {"uncertainty", "abstain", "fallback"}
_SMALLEST_TOP_P = 1e-9


def _joined_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    for part in content:
        if not (isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)):
            raise ValueError(
                'this model reads text only, so each part must be {"type": "text", "text": "..."}'
            )
    return "\n".join(part["text"] for part in content)


def _listed(stop: Any) -> Any:
    return [stop] if isinstance(stop, str) else stop


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class Message(_Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_joined_parts)]


class StreamOptions(_Strict):
    include_usage: bool | None = None


class ChatRequest(_Strict):
    """A null is the same as a field left out."""

    model_config = ConfigDict(extra="allow")

    messages: list[Message] = Field(min_length=1, fail_fast=True)
    model: str | None = None
    n: int | None = Field(None, ge=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    stop: Annotated[list[Annotated[str, Field(max_length=200)]] | None, BeforeValidator(_listed)] = Field(
        None, max_length=16
    )
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)

    top_k: int | None = Field(None, ge=0, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    variety: float | None = Field(None, ge=0, le=1)
    paper: bool | None = None
    mean: bool | None = None
    uncertainty: bool | None = None
    abstain: bool | None = None
    fallback: str | None = Field(None, max_length=1000)


def read_request(
    request: ChatRequest, defaults: DecodingSettings, limits: Limits
) -> tuple[Prompt, DecodingSettings]:
    _check_other_fields(request.model_extra or {})
    for name, value, most in (
        ("n", request.n, limits.most_replies),
        ("messages", len(request.messages), limits.max_messages),
        ("max_tokens", request.max_tokens, limits.max_tokens_limit),
        ("max_completion_tokens", request.max_completion_tokens, limits.max_tokens_limit),
    ):
        if value and value > most:
            raise Refusal(400, f"{name}: this server's limit is {most:,}.", "limit_exceeded", name)
    if request.top_logprobs and not request.logprobs:
        raise Refusal(400, "top_logprobs: set logprobs to true as well.", "invalid_value", "top_logprobs")
    turns, begun, system = _conversation(request.messages)
    prompt = Prompt(
        turns,
        system,
        range(request.n or 1),
        begun,
        stops=tuple(filter(None, request.stop or ())),
        logprobs=(request.top_logprobs or 0) if request.logprobs else None,
        streams=bool(request.stream),
        in_chat=True,
    )
    try:
        return prompt, _settings(request, defaults)
    except BodebError as error:
        raise Refusal(400, str(error).replace("--", ""), "invalid_value") from None


def _check_other_fields(others: dict[str, Any]) -> None:
    """Clients send many that mean nothing here, such as `user`. Only one that was meant to matter is refused."""
    for at, (name, value) in enumerate(others.items()):
        if name in _UNSUPPORTED:
            if value is not None and value not in _UNSUPPORTED[name]:
                raise Refusal(400, f"{name} is not supported. Leave it out.", "unsupported_parameter", name)
        elif at < 50 and (meant := get_close_matches(name[:50], ChatRequest.model_fields, 1, 0.85)):
            raise Refusal(
                400, f"There is no field {name}. Did you mean {meant[0]}?", "unknown_parameter", name
            )


def _conversation(messages: list[Message]) -> tuple[list[str], str, str | None]:
    """The turns, the start of the reply if the assistant speaks last, and the system prompt.

    Models expect speakers to alternate, so a run of messages is one turn.
    """
    spoken = [message for message in messages if message.role in ("user", "assistant")]
    systems = [message.content for message in messages if message.role in ("system", "developer")]
    if not any(message.role == "user" for message in spoken):
        raise Refusal(400, "messages: there must be a turn of the user's.", "invalid_value", "messages")
    turns = ["\n".join(each.content for each in run) for _, run in groupby(spoken, lambda each: each.role)]
    begun = turns.pop() if spoken[-1].role == "assistant" else ""
    return turns, begun, "\n".join(systems) if systems else None


def _settings(request: ChatRequest, defaults: DecodingSettings) -> DecodingSettings:
    sent = request.model_dump(include=_DECODING, exclude_none=True)
    if longest := request.max_completion_tokens or request.max_tokens:
        sent["max_new_tokens"] = longest
    if "top_p" in sent:
        sent["top_p"] = max(sent["top_p"], _SMALLEST_TOP_P)  # OpenAI takes 0, for the likeliest token alone
    if "seed" not in defaults.model_fields_set:
        sent.setdefault("seed", secrets.randbits(31))
    return overruling(defaults, sent)
