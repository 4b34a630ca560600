"""Replies in OpenAI's JSON, whole or as a stream's events: what the routes share, and a chat completion."""

import json
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Generic, TypeVar

from bodeb.engines.protocol import Generated, Token
from bodeb.serving.bodies import AnyRequest, ChatRequest
from bodeb.serving.refusals import Refusal

WireObject = dict[str, Any]
Sent = TypeVar("Sent", bound=AnyRequest)

LEAST_LOGPROB = -9999.0
"""OpenAI's stand-in for minus infinity, which JSON lacks."""
UNBEGUN = Generated()


def finished(replies: Sequence[Generated]) -> bool:
    return all(reply.finish_reason for reply in replies)


def usage(replies: Sequence[Generated], siblings: int) -> dict[str, int]:
    prompt = sum(reply.prompt_tokens for reply in replies[::siblings])
    completion = sum(len(reply.tokens) for reply in replies)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def event(data: WireObject) -> bytes:
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


def measures(reply: Generated) -> WireObject:
    """What bodeb adds to a finished reply."""
    names = ("decoder", "repeat", "dropped_turns", "confidence", "calibrated", "abstained")
    found: WireObject = {name: getattr(reply, name) for name in names} if reply.finish_reason else {}
    found |= {
        name: value for name in ("confidence_note", "threshold") if found and (value := getattr(reply, name))
    }
    if reply.uncertainty:
        found["uncertainty"] = asdict(reply.uncertainty) | {
            "tokens": [
                {"token": token.text, "doubt": token.doubt, **asdict(token.uncertainty)}
                for token in reply.tokens
                if token.uncertainty
            ]
        }
    return found


class Wire(Generic[Sent]):
    """One request's answer, as a list of choices. It remembers how much of each reply has been streamed."""

    prefix: ClassVar[str]
    kind: ClassVar[str]
    chunk_kind: ClassVar[str]

    def __init__(self, request: Sent, seed: int, model: str) -> None:
        self.request, self._sent = request, dict[int, Generated]()
        self.head: WireObject = {
            "id": self.prefix + uuid.uuid4().hex,
            "created": int(time.time()),
            "model": model,
            "seed": seed,
        }

    def choice(self, index: int, reply: Generated) -> WireObject:
        raise NotImplementedError

    def news(self, index: int, before: Generated | None, reply: Generated) -> Iterator[WireObject]:
        """The choices of the chunks that bring a stream from `before` to `reply`."""
        raise NotImplementedError

    def whole(self, replies: Sequence[Generated]) -> WireObject:
        choices = [self.choice(index, reply) for index, reply in enumerate(replies)]
        return self.head | {
            "object": self.kind,
            "choices": choices,
            "usage": usage(replies, self.request.n or 1),
        }

    def events(self, replies: Sequence[Generated]) -> Iterator[bytes]:
        """What is new since the last call."""
        head, options = self.head | {"object": self.chunk_kind}, self.request.stream_options
        for index, reply in enumerate(replies):
            before, self._sent[index] = self._sent.get(index), reply
            if not (before and before.finish_reason):
                yield from (event(head | {"choices": [choice]}) for choice in self.news(index, before, reply))
        if finished(replies):
            if options and options.include_usage:
                yield event(head | {"choices": [], "usage": usage(replies, self.request.n or 1)})
            yield b"data: [DONE]\n\n"

    def failure(self, refusal: Refusal) -> bytes:
        return event(refusal.body)


def _odds(text: str, data: bytes, logprob: float) -> WireObject:
    return {"token": text, "logprob": max(logprob, LEAST_LOGPROB), "bytes": list(data)}


class ChatWire(Wire[ChatRequest]):
    prefix, kind, chunk_kind = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def choice(self, index: int, reply: Generated) -> WireObject:
        return self._about(index, reply, reply.tokens) | {
            "message": {"role": "assistant", "content": reply.text}
        }

    def news(self, index: int, before: Generated | None, reply: Generated) -> Iterator[WireObject]:
        """As in OpenAI's streams, role, text and ending each have their own."""
        if before is None:
            yield self._about(index, before := UNBEGUN, ()) | {"delta": {"role": "assistant", "content": ""}}
        text, tokens = reply.text[len(before.text) :], reply.tokens[len(before.tokens) :]
        if text or (tokens and self.request.logprobs):
            yield self._about(index, UNBEGUN, tokens) | {"delta": {"content": text}}
        if reply.finish_reason:
            yield self._about(index, reply, ()) | {"delta": {}}

    def _about(self, index: int, reply: Generated, tokens: Sequence[Token]) -> WireObject:
        choice: WireObject = {"index": index, "finish_reason": reply.finish_reason, "logprobs": None}
        if self.request.logprobs and (tokens or not self.request.stream):
            choice["logprobs"] = {
                "content": [
                    _odds(token.text, token.data, token.logprob)
                    | {
                        "top_logprobs": [
                            _odds(data.decode(errors="backslashreplace"), data, odds)
                            for data, odds in token.alternatives
                        ]
                    }
                    for token in tokens
                    if token.logprob is not None
                ]
            }
        return choice | measures(reply)
