"""OpenAI's API, as any server speaks it. llama.cpp, vLLM and Ollama each change a part."""

import re
from collections.abc import Container, Iterable
from dataclasses import asdict, dataclass
from typing import ClassVar

from bodeb.engines.protocol import Continuation, FinishReason, Sampling, Token
from bodeb.engines.servers.client import Client, Json
from bodeb.support.seeds import derive_seed

SAMPLING = (
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repeat_penalty",
    "presence_penalty",
    "frequency_penalty",
)
_OPTIONAL = (
    "logprobs",
    "seed",
    "stream_options",
    "chat_template_kwargs",
    "cache_salt",
    "max_tokens",
    *SAMPLING,
)
_UNKNOWN = re.compile(
    r"unknown|unrecogni[sz]ed|unsupported|unexpected|extra|not (\w+ )?(support|permitted|allowed|available)",
    re.IGNORECASE,
)
_ALTERNATIVES_EVERYWHERE = 5
# Servers read these as control tokens wherever they stand. A zero-width space keeps them text.
_CONTROL = re.compile(r"(?<=<)(?=[|｜]|/?s>|(start|end)_of_turn>)|(?<=\[)(?=/?INST\])")


@dataclass(frozen=True)
class Piece:
    """What one event of a stream adds."""

    text: str = ""
    tokens: tuple[Token, ...] = ()
    finish_reason: FinishReason | None = None
    prompt_tokens: int = 0
    is_reasoning: bool = False


def refused_field(body: Json, said: str) -> str | None:
    """A field that a request can do without, if the complaint is of the field itself and not just of its value."""
    named = next(
        (name for name in _OPTIONAL if name in body and re.search(rf"(?<![a-z]){name}\b", said)), None
    )
    if named == "logprobs" and (body.get("top_logprobs") or body["logprobs"]) > _ALTERNATIVES_EVERYWHERE:
        return "many alternatives"
    return named if _UNKNOWN.search(said) else None


def alternatives_of(asked: Continuation, refused: Container[str]) -> int | None:
    if asked.logprobs is None or "logprobs" in refused:
        return None
    return min(max(asked.logprobs, 1), _ALTERNATIVES_EVERYWHERE if "many alternatives" in refused else 20)


def messages_of(asked: Continuation) -> list[Json]:
    """Templates want the user first. When the assistant opens, an empty turn stands before it."""
    turns = [""] * (1 - len(asked.turns) % 2) + list(asked.turns) + [asked.begun] * bool(asked.begun)
    roles = [("user", "assistant")[at % 2] for at in range(len(turns))]
    spoken = [("system", asked.system)] * bool(asked.system) + list(zip(roles, turns, strict=True))
    return [{"role": role, "content": _CONTROL.sub("\u200b", text or "")} for role, text in spoken]


def seed_of(asked: Continuation) -> int:
    return derive_seed(asked.seed, asked.draw, asked.turns[-1], asked.begun) % (1 << 31)


def tokens_of(entries: Iterable[Json] | None) -> tuple[Token, ...]:
    def data(entry: Json) -> bytes:
        return bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode(errors="replace")

    def logprob(entry: Json) -> float:
        return -9999.0 if entry["logprob"] is None else entry["logprob"]  # JSON has no minus infinity

    return tuple(
        Token(
            entry["token"],
            logprob(entry),
            tuple((data(other), logprob(other)) for other in entry.get("top_logprobs") or ()),
            data=data(entry),
        )
        for entry in entries or ()
    )


def _entries(logprobs: Json) -> list[Json] | None:
    """A text completion has a list for each field, where a chat completion has an object for each token."""
    if "tokens" not in logprobs:
        return logprobs.get("content")
    tops = logprobs.get("top_logprobs") or [None] * len(logprobs["tokens"])
    return [
        {
            "token": token,
            "logprob": own,
            "top_logprobs": [{"token": t, "logprob": p} for t, p in (top or {}).items()],
        }
        for token, own, top in zip(logprobs["tokens"], logprobs["token_logprobs"], tops, strict=False)
    ]


class OpenAi:
    title: ClassVar[str] = "this server"
    keeps_tenants_apart: ClassVar[bool] = False

    def __init__(self, client: Client, api: str, listed: Json) -> None:
        """`api` is the path of OpenAI's routes, and `listed` the model's entry in their list."""
        self.client, self.api, self.model = client, api, listed["id"]
        self.identity: object = self.model
        self.window: int | None = listed.get("max_model_len") or listed.get("context_length")
        self.in_flight = 16

    async def rendered(self, messages: list[Json]) -> str | None:
        """The prompt that the server makes of these, if it will say."""
        return None

    async def look(self) -> None:
        """Find out what else the server can tell of itself."""

    def sampling(self, sampling: Sampling) -> Json:
        """A neutral value is left out, as OpenAI refuses the fields that it does not know."""
        given, neutral = asdict(sampling), asdict(Sampling())
        return {
            name: given[name] for name in SAMPLING if name == "temperature" or given[name] != neutral[name]
        }

    def more(self, asked: Continuation) -> Json:
        return {"cache_salt": asked.tenant} if asked.tenant else {}

    def request(self, asked: Continuation, refused: Container[str]) -> tuple[str, Json]:
        """Without the `refused` fields. At 0, `most_tokens` is left to the server."""
        body = {"model": self.model, "stream": True, "stream_options": {"include_usage": True}}
        body |= self.sampling(asked.sampling) | {"seed": seed_of(asked)} | self.more(asked)
        # Left out, it would be 16 for a text.
        body["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = asked.most_tokens or None
        if count := alternatives_of(asked, refused):
            body |= {"logprobs": True, "top_logprobs": count} if asked.raw is None else {"logprobs": count}
        if asked.schema is not None:
            shape = {"name": "reply", "schema": dict(asked.schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        body = {name: value for name, value in body.items() if name not in refused}
        if asked.raw is None:
            return f"{self.api}/chat/completions", body | {"messages": messages_of(asked)}
        return f"{self.api}/completions", body | {"prompt": asked.raw}

    def piece(self, event: Json) -> Piece:
        choice = (event.get("choices") or [{}])[0]
        delta, ending = choice.get("delta") or choice.get("message") or {}, choice.get("finish_reason")
        return Piece(
            delta.get("content") or choice.get("text") or "",
            tokens_of(_entries(choice.get("logprobs") or {})),
            ("length" if ending == "length" else "stop") if ending else None,
            (event.get("usage") or {}).get("prompt_tokens") or 0,
            bool(delta.get("reasoning_content") or delta.get("reasoning")),
        )
