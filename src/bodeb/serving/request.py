"""The prompts and settings that a request asks for."""

import hashlib
import json
import re
import secrets
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from bodeb.replying.prompting import Prompt, prompt_of_messages, schema_of
from bodeb.replying.replier import Replier
from bodeb.replying.settings import ClientSettings, DecodingSettings
from bodeb.serving.bodies import AnyRequest, ChatRequest, Message, ResponsesRequest, TextRequest
from bodeb.serving.refusals import Refusal
from bodeb.serving.settings import Limits
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed

# OpenAI's options that would change the reply, each with the values at which it does not. `tools` is not among
# them, as a model is always free to answer in words.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "logit_bias": ({}, []),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    "audio": (),
    "suffix": ("",),
    "best_of": (1,),
    "previous_response_id": (),
    "conversation": (),
    "background": (False,),
}
_MOST_TOKENS, _MOST_FIGURES = 65_536, 200_000
"""That one request may have written, and may get back as log-probabilities, at about 70 bytes each."""
_BYTES_A_TOKEN = 3
# An engine might fetch such a reference, and the validator has no time limit for those patterns.
_UNSAFE_IN_A_SCHEMA = re.compile(r'"\$(ref|dynamicRef)": "(?!#)|"patternProperties"')


@dataclass(frozen=True)
class Order:
    prompts: list[Prompt]
    settings: DecodingSettings
    conversations: list[int | None]
    """For each prompt, a digest by which a Regenerate is known; or None if it is to get the same reply again."""


def read_request(
    request: AnyRequest, key: str, replier: Replier, defaults: DecodingSettings, limits: Limits
) -> Order:
    """`key` is the client's, if the server has several."""
    _check_other_fields(request)
    _check_limit("n", request.n or 1, limits.most_replies)
    sent = request.model_dump(include=set(ClientSettings.model_fields), exclude_none=True)
    _check_limit("candidates", sent.get("candidates", 1), limits.most_replies // (request.n or 1))
    who = json.dumps([key, request.cache_salt]).encode()
    try:
        shared: dict[str, Any] = {
            "draws": range(request.n or 1),
            "avoid": tuple(request.avoid or ()),
            "stops": tuple(filter(None, request.stop or ())),
            "streams": bool(request.stream),
            "schema": _schema(request),
            "tenant": hashlib.sha256(who).hexdigest() if key or request.cache_salt else "",
        }
        prompts = [replace(prompt, **shared) for prompt in _prompts(request, limits)]
        settings = _settings(request, sent, replier, defaults, limits)
    except BodebError as error:
        raise Refusal(400, str(error).replace("--", ""), "invalid_value") from None
    decoder = replier.decoder(settings)
    _check_size(prompts, settings, replier.longest_reply(settings, decoder))
    is_seeded = request.seed != -1 and (request.seed is not None or "seed" in defaults.model_fields_set)
    digests = (
        derive_seed(p.tenant, request.user, p.turns, p.system, p.begun, p.raw, p.schema) for p in prompts
    )
    return Order(prompts, settings, [each if decoder.varies and not is_seeded else None for each in digests])


def _schema(request: AnyRequest) -> Any:
    text = request.text if isinstance(request, ResponsesRequest) else None
    wanted = request.response_format or (text.format if text else None)
    if not wanted or wanted.type == "text":
        return None
    schema = wanted.shape or (wanted.json_schema or {}).get("schema") or {"type": "object"}
    if not isinstance(schema, dict) or _UNSAFE_IN_A_SCHEMA.search(json.dumps(schema)):
        message = (
            "The schema must be an object, with no patternProperties, and no $ref that does not begin with #."
        )
        raise Refusal(400, message, "invalid_value", "response_format")
    return schema_of(schema)


def _check_size(prompts: list[Prompt], settings: DecodingSettings, longest: int) -> None:
    tokens = figures = 0
    for prompt in prompts:
        read = (
            len(prompt.raw.encode()) // _BYTES_A_TOKEN
            if isinstance(prompt.raw, str)
            else len(prompt.raw or ())
        )
        each = (0 if prompt.logprobs is None else 1 + prompt.logprobs) + 4 * settings.uncertainty
        tokens += len(prompt.draws) * (settings.candidates or 1) * longest
        figures += len(prompt.draws) * (longest + read * prompt.echo) * each
    for count, most, what in (
        (tokens, _MOST_TOKENS, "tokens"),
        (figures, _MOST_FIGURES, "log-probabilities"),
    ):
        if count > most:
            fix = "Send fewer prompts, or lower n, max_tokens or logprobs."
            raise Refusal(
                400, f"This could give {count:,} {what}, and the limit is {most:,}. {fix}", "limit_exceeded"
            )


def _check_limit(name: str, value: int, most: int) -> None:
    if value > most:
        raise Refusal(400, f"{name}: this server's limit is {most:,}.", "limit_exceeded", name)


def _check_other_fields(request: AnyRequest) -> None:
    """Clients send many that mean nothing here, such as `verbosity`. Only one that was meant to matter is refused."""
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


def _settings(
    request: AnyRequest, sent: dict[str, Any], replier: Replier, defaults: DecodingSettings, limits: Limits
) -> DecodingSettings:
    lengths = (
        request.max_completion_tokens,
        request.max_output_tokens,
        request.max_tokens,
        sent.get("max_new_tokens"),
    )
    if (longest := next((each for each in lengths if each not in (None, -1)), None)) is not None:
        if not (longest or getattr(request, "echo", False)):
            raise Refusal(400, "max_tokens: give 1 or more.", "invalid_value", "max_tokens")
        sent["max_new_tokens"] = min(max(longest, 1), limits.max_tokens_limit)
    if "seed" not in defaults.model_fields_set:
        sent.setdefault("seed", secrets.randbits(31))
    # A client may raise the operator's threshold, and never lower it.
    if least := replier.threshold(defaults):
        stored = replier.calibration.threshold if sent.get("abstain") else None
        sent |= {"min_confidence": max(least, sent.get("min_confidence", 0), stored or 0), "confidence": True}
    return defaults.overruled_by(sent)
