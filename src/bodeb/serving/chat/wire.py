"""Replies in OpenAI's JSON: a whole completion, or the chunks of a stream."""

import json
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from bodeb.replying.messages import Generated, Prompt, Token

Json = dict[str, Any]

_LEAST_LOGPROB = -9999.0
"""OpenAI's stand-in for minus infinity, which JSON lacks."""


def usage(replies: Sequence[Generated]) -> dict[str, int]:
    prompt, completion = replies[0].prompt_tokens, sum(len(reply.tokens) for reply in replies)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def event(data: Json) -> bytes:
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


def _odds(text: str, logprob: float) -> Json:
    return {"token": text, "logprob": max(logprob, _LEAST_LOGPROB), "bytes": list(text.encode())}


class Completion:
    """One request's answer. It remembers how much of each reply has been streamed."""

    def __init__(self, prompt: Prompt, seed: int, model: str, streams_usage: bool) -> None:
        self._prompt, self._streams_usage = prompt, streams_usage
        self.head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
            "seed": seed,
        }
        self._sent: dict[int, Generated] = {}

    def whole(self, replies: Sequence[Generated]) -> Json:
        choices = [
            self._choice(index, reply, reply.tokens)
            | {"message": {"role": "assistant", "content": reply.text}}
            for index, reply in enumerate(replies)
        ]
        return self.head | {"object": "chat.completion", "choices": choices, "usage": usage(replies)}

    def chunks(self, replies: Sequence[Generated]) -> Iterator[Json]:
        """What is new since the last call. As in OpenAI's streams, role, text and ending each have their own."""
        for index, reply in enumerate(replies):
            unfinished = Generated("", None)
            if index not in self._sent:
                yield self._chunk(self._choice(index, unfinished, ()), {"role": "assistant", "content": ""})
            before, self._sent[index] = self._sent.get(index, unfinished), reply
            text, tokens = reply.text[len(before.text) :], reply.tokens[len(before.tokens) :]
            if text or (tokens and self._prompt.logprobs is not None):
                yield self._chunk(self._choice(index, unfinished, tokens), {"content": text})
            if reply.finish_reason and not before.finish_reason:
                yield self._chunk(self._choice(index, reply, ()), {})
        if self._streams_usage and all(reply.finish_reason for reply in replies):
            yield self.head | {"object": "chat.completion.chunk", "choices": [], "usage": usage(replies)}

    def _chunk(self, choice: Json, delta: Json) -> Json:
        return self.head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": delta}]}

    def _choice(self, index: int, reply: Generated, tokens: Sequence[Token]) -> Json:
        choice: Json = {"index": index, "finish_reason": reply.finish_reason, "logprobs": None}
        if self._prompt.logprobs is not None and (tokens or not self._prompt.streams):
            choice["logprobs"] = {
                "content": [
                    _odds(token.text, token.logprob)
                    | {"top_logprobs": [_odds(*other) for other in token.alternatives]}
                    for token in tokens
                    if token.logprob is not None
                ]
            }
        if reply.finish_reason:
            choice["abstained"] = reply.abstained
        if reply.uncertainty:
            choice["uncertainty"] = asdict(reply.uncertainty) | {
                "tokens": [
                    {"token": token.text, "doubt": token.doubt, **asdict(token.uncertainty)}
                    for token in reply.tokens
                    if token.uncertainty
                ]
            }
        return choice
