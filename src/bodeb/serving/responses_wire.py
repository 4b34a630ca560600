"""The answer of `/v1/responses`: one message, with one part of text."""

from collections.abc import Iterator, Sequence
from itertools import count

from bodeb.engines.protocol import Generated
from bodeb.serving.bodies import ResponsesRequest
from bodeb.serving.refusals import Refusal
from bodeb.serving.wire import UNBEGUN, Wire, WireObject, event, measures

_STATUS = {None: "in_progress", "stop": "completed", "length": "incomplete"}


def _part(reply: Generated) -> WireObject:
    return {"type": "output_text", "text": reply.text, "annotations": []}


class ResponsesWire(Wire[ResponsesRequest]):
    prefix = "resp_"

    def __init__(self, request: ResponsesRequest, seed: int, model: str) -> None:
        super().__init__(request, seed, model)
        self._item, self._numbers = self.head["id"].replace(self.prefix, "msg_"), count()

    def _message(self, reply: Generated) -> WireObject:
        status, content = _STATUS[reply.finish_reason], [_part(reply)] if reply.finish_reason else []
        return {
            "id": self._item,
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": content,
        }

    def whole(self, replies: Sequence[Generated]) -> WireObject:
        (reply,) = replies
        usage = {
            "input_tokens": reply.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": len(reply.tokens),
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.prompt_tokens + len(reply.tokens),
        }
        return (
            self.head
            | measures(reply)
            | {
                "object": "response",
                "created_at": self.head["created"],
                "status": _STATUS[reply.finish_reason],
                "error": None,
                "incomplete_details": {"reason": "max_output_tokens"}
                if reply.finish_reason == "length"
                else None,
                "output": [self._message(reply)] if reply.finish_reason else [],
                "usage": usage if reply.finish_reason else None,
                "tools": [],
                "tool_choice": "none",
                "parallel_tool_calls": False,
            }
        )

    def events(self, replies: Sequence[Generated]) -> Iterator[bytes]:
        (reply,), place = replies, {"item_id": self._item, "output_index": 0, "content_index": 0}
        if not self._sent:
            yield self._event("response.created", response=self.whole([UNBEGUN]))
            yield self._event("response.output_item.added", output_index=0, item=self._message(UNBEGUN))
            yield self._event("response.content_part.added", **place, part=_part(UNBEGUN))
        before, self._sent[0] = self._sent.get(0, UNBEGUN), reply
        if text := reply.text[len(before.text) :]:
            yield self._event("response.output_text.delta", **place, delta=text, logprobs=[])
        if reply.finish_reason:
            yield self._event("response.output_text.done", **place, text=reply.text, logprobs=[])
            yield self._event("response.content_part.done", **place, part=_part(reply))
            yield self._event("response.output_item.done", output_index=0, item=self._message(reply))
            # Even for a reply that was cut, whose status says so: the official client waits for this very event.
            yield self._event("response.completed", response=self.whole(replies))

    def failure(self, refusal: Refusal) -> bytes:
        return self._event("error", code=refusal.code, message=refusal.message, param=refusal.param)

    def _event(self, kind: str, **fields: object) -> bytes:
        return f"event: {kind}\n".encode() + event(
            {"type": kind, "sequence_number": next(self._numbers), **fields}
        )
