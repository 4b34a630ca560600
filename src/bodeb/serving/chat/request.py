"""The prompts and settings that a request asks for."""

import secrets
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from bodeb.engine.decoder import overruling
from bodeb.engine.settings import DecodingSettings
from bodeb.replying.messages import Prompt
from bodeb.replying.prompting import prompt_of_messages
from bodeb.serving.chat.bodies import AnyRequest, ChatRequest, Message, ResponsesRequest, TextRequest
from bodeb.serving.refusals import Refusal
from bodeb.serving.settings import Limits
from bodeb.support.errors import BodebError

# OpenAI's options that would change the reply, each with the values at which it does not. `tools` is not among
# them, as a model is always free to answer in words.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "logit_bias": ({}, []),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "text": ({}, {"format": {"type": "text"}}),
    "modalities": (["text"],),
    "audio": (),
    "suffix": ("",),
    "best_of": (1,),
    "previous_response_id": (),
    "conversation": (),
    "background": (False,),
}
_SMALLEST_TOP_P = 1e-9


def read_request(
    request: AnyRequest, defaults: DecodingSettings, limits: Limits
) -> tuple[list[Prompt], DecodingSettings]:
    _check_other_fields(request)
    _check_limit("n", request.n or 1, limits.most_replies)
    _check_limit("candidates", request.candidates or 1, limits.most_replies // (request.n or 1))
    shared: dict[str, Any] = {
        "draws": range(request.n or 1),
        "avoid": tuple(request.avoid or ()),
        "stops": tuple(filter(None, request.stop or ())),
        "streams": bool(request.stream),
        "penalties": (request.presence_penalty or 0.0, request.frequency_penalty or 0.0),
    }
    prompts = [replace(prompt, **shared) for prompt in _prompts(request, limits)]
    try:
        return prompts, _settings(request, defaults, limits)
    except BodebError as error:
        raise Refusal(400, str(error).replace("--", ""), "invalid_value") from None


def _check_limit(name: str, value: int, most: int) -> None:
    if value > most:
        raise Refusal(400, f"{name}: this server's limit is {most:,}.", "limit_exceeded", name)


def _check_other_fields(request: AnyRequest) -> None:
    """Clients send many that mean nothing here, such as `user`. Only one that was meant to matter is refused."""
    for at, (name, value) in enumerate((request.model_extra or {}).items()):
        if name in _UNSUPPORTED:
            if value is not None and value not in _UNSUPPORTED[name]:
                raise Refusal(400, f"{name} is not supported. Leave it out.", "unsupported_parameter", name)
        elif at < 50 and (meant := get_close_matches(name[:50], type(request).model_fields, 1, 0.85)):
            raise Refusal(
                400, f"There is no field {name}. Did you mean {meant[0]}?", "unknown_parameter", name
            )


def _prompts(request: AnyRequest, limits: Limits) -> list[Prompt]:
    if isinstance(request, TextRequest):
        _check_limit("prompt", len(request.prompt), limits.max_queue // (request.n or 1))
        return [
            Prompt(
                [raw if isinstance(raw, str) else ""],
                raw=raw,
                echo=bool(request.echo),
                logprobs=request.logprobs,
            )
            for raw in request.prompt
        ]
    if isinstance(request, ResponsesRequest):
        system = (
            [] if request.instructions is None else [Message(role="system", content=request.instructions)]
        )
        return [_conversation("input", system + request.input, limits)]
    assert isinstance(request, ChatRequest)
    if request.top_logprobs and not request.logprobs:
        raise Refusal(400, "top_logprobs: set logprobs to true as well.", "invalid_value", "top_logprobs")
    logprobs = (request.top_logprobs or 0) if request.logprobs else None
    return [replace(_conversation("messages", request.messages, limits), logprobs=logprobs)]


def _conversation(field: str, messages: list[Message], limits: Limits) -> Prompt:
    _check_limit(field, len(messages), limits.max_messages)
    try:
        return prompt_of_messages([(message.role, message.content) for message in messages])
    except BodebError as error:
        raise Refusal(400, f"{field}: {error}", "invalid_value", field) from None


def _settings(request: AnyRequest, defaults: DecodingSettings, limits: Limits) -> DecodingSettings:
    named = DecodingSettings.model_fields.keys() & AnyRequest.model_fields.keys()
    sent = request.model_dump(include=named, exclude_none=True)
    lengths = (
        request.max_completion_tokens,
        request.max_output_tokens,
        request.max_tokens,
        request.max_new_tokens,
    )
    if (longest := next((each for each in lengths if each not in (None, -1)), None)) is not None:
        if not (longest or getattr(request, "echo", False)):
            raise Refusal(400, "max_tokens: give 1 or more.", "invalid_value", "max_tokens")
        sent["max_new_tokens"] = min(max(longest, 1), limits.max_tokens_limit)
    if "top_p" in sent:
        sent["top_p"] = max(sent["top_p"], _SMALLEST_TOP_P)  # OpenAI takes 0, for the likeliest token alone
    if request.top_k == -1:
        sent["top_k"] = 0
    if "seed" not in defaults.model_fields_set:
        sent.setdefault("seed", secrets.randbits(31))
    return overruling(defaults, sent)
