"""The JSON that each of OpenAI's three routes takes. A null is the same as a field left out."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from bodeb.replying.prompting import joined_parts


def _listed(stop: Any) -> Any:
    return [stop] if isinstance(stop, str) else stop


def _several(prompt: Any) -> Any:
    is_one = isinstance(prompt, str) or (prompt and isinstance(prompt, list) and isinstance(prompt[0], int))
    return [prompt] if is_one else prompt


def _as_messages(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class Message(_Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(joined_parts)]


class StreamOptions(_Strict):
    include_usage: bool | None = None


class AnyRequest(_Strict):
    """To some servers, -1 means no limit, so clients send it."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    n: int | None = Field(None, ge=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    stop: Annotated[list[Annotated[str, Field(max_length=200)]] | None, BeforeValidator(_listed)] = Field(
        None, max_length=64
    )
    max_tokens: int | None = Field(None, ge=-1)
    max_completion_tokens: int | None = Field(None, ge=1)
    max_output_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)

    max_new_tokens: int | None = Field(None, ge=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    variety: float | None = Field(None, ge=0, le=1)
    paper: bool | None = None
    mean: bool | None = None
    noise: float | None = Field(None, ge=0, le=100)
    contrast: float | None = Field(None, ge=0, le=100)
    repeat_penalty: float | None = Field(None, ge=0, le=100)
    length_bonus: float | None = Field(None, ge=-100, le=100)
    candidates: int | None = Field(None, ge=1)
    confidence: bool | None = None
    min_confidence: float | None = Field(None, ge=0, le=1)
    uncertainty: bool | None = None
    abstain: bool | None = None
    fallback: str | None = Field(None, max_length=1000)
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
    n: Literal[1] | None = None
