"""The JSON that each of OpenAI's three routes takes. A null is the same as a field left out."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model

from bodeb.replying.prompting import joined_parts
from bodeb.replying.settings import ClientSettings


def _listed(stop: Any) -> Any:
    return [stop] if isinstance(stop, str) else stop


def _several(prompt: Any) -> Any:
    is_one = isinstance(prompt, str) or (prompt and isinstance(prompt, list) and isinstance(prompt[0], int))
    return [prompt] if is_one else prompt


def _as_messages(given: Any) -> Any:
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return list(map(_as_message, given)) if isinstance(given, list) else given


def _as_message(item: Any) -> Any:
    """Beside its messages, the Responses API has items for reasoning, and for a tool's call and its result."""
    kind = item.get("type") if isinstance(item, dict) and "role" not in item else None
    if isinstance(kind, str) and kind.endswith("_call_output"):
        return {"role": "tool", "content": item.get("output")}
    return {"role": "assistant"} if isinstance(kind, str) and kind.endswith(("_call", "reasoning")) else item


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class Message(_Strict):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[str, BeforeValidator(joined_parts)] = ""


class StreamOptions(_Strict):
    include_usage: bool | None = None


class OutputFormat(_Strict):
    """A chat request has the schema one level further down."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    shape: dict[str, Any] | None = Field(None, alias="schema")
    json_schema: dict[str, Any] | None = None


class Text(_Strict):
    format: OutputFormat | None = None


_nullable: dict[str, Any] = {
    name: (Annotated[field.annotation, Field(), *field.metadata] | None, None)
    for name, field in ClientSettings.model_fields.items()
}
_Decoding: Any = create_model("Decoding", __base__=_Strict, **_nullable)


class AnyRequest(_Decoding):
    """To some servers, -1 means no limit, so clients send it."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    n: int | None = Field(None, ge=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    stop: Annotated[list[Annotated[str, Field(max_length=200)]] | None, BeforeValidator(_listed)] = Field(
        None, max_length=64
    )
    max_tokens: int | None = Field(None, ge=-1)
    max_completion_tokens: int | None = Field(None, ge=1)
    max_output_tokens: int | None = Field(None, ge=1)
    response_format: OutputFormat | None = None
    user: str | None = None
    cache_salt: str | None = None
    avoid: list[str] | None = Field(None, max_length=64)


class ChatRequest(AnyRequest):
    messages: list[Message] = Field(min_length=1, fail_fast=True)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)


class TextRequest(AnyRequest):
    prompt: Annotated[list[str | list[int]], Field(min_length=1, fail_fast=True), BeforeValidator(_several)]
    logprobs: int | None = Field(None, ge=0, le=20)
    echo: bool | None = None


class ResponsesRequest(AnyRequest):
    input: Annotated[list[Message], Field(min_length=1, fail_fast=True), BeforeValidator(_as_messages)]
    instructions: str | None = None
    text: Text | None = None
    n: Literal[1] | None = None
