"""One chat request, from its place in the queue to its last byte, or to the client's leaving."""

import asyncio
import json
import time
from dataclasses import dataclass
from typing import BinaryIO

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from bodeb.replying.messages import Generated
from bodeb.serving.chat.metrics import Metrics
from bodeb.serving.chat.request import Order
from bodeb.serving.chat.scheduler import Job, Scheduler
from bodeb.serving.chat.wire import Completion, event, usage
from bodeb.serving.refusals import Refusal
from bodeb.support.terminal import log

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold the stream back
]


@dataclass(frozen=True)
class Service:
    name: str
    scheduler: Scheduler
    metrics: Metrics
    conversations: BinaryIO | None
    """Where to log them, if anywhere."""


async def _latest(job: Job) -> list[Generated]:
    await job.changed.wait()
    job.changed.clear()
    if job.refusal:
        raise job.refusal
    return list(job.replies)


def _finished(replies: list[Generated]) -> bool:
    return all(reply.finish_reason for reply in replies)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class Exchange(Response):
    """Starlette's own responses would not notice a client that leaves while it waits, so this one speaks ASGI."""

    def __init__(self, service: Service, order: Order) -> None:
        super().__init__()
        self._service, self._order = service, order
        self._completion = Completion(order, service.name)
        self._start = time.perf_counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        job = self._service.scheduler.admit(self._order)
        answering = asyncio.create_task(self._answer(job, scope, receive, send))
        leaving = asyncio.create_task(_disconnect(receive))
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:
            answering.cancel()
            leaving.cancel()
            self._service.scheduler.release(job)
            self._count(job)

    async def _answer(self, job: Job, scope: Scope, receive: Receive, send: Send) -> None:
        # The status waits for the first text, as the engine may still refuse the request.
        replies = await _latest(job)
        if self._order.streams:
            await self._stream(job, replies, send)
            return
        while not _finished(replies):
            replies = await _latest(job)
        self._log(replies)
        await JSONResponse(self._completion.whole(replies))(scope, receive, send)

    async def _stream(self, job: Job, replies: list[Generated], send: Send) -> None:
        self._service.metrics.first_text.observe(time.perf_counter() - self._start)
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            while True:
                if events := b"".join(map(event, self._completion.chunks(replies))):
                    await send({"type": "http.response.body", "body": events, "more_body": True})
                if _finished(replies):
                    break
                replies = await _latest(job)
            self._log(replies)
            last = b"data: [DONE]\n\n"
        except Refusal as refusal:
            last = event(refusal.body)
        await send({"type": "http.response.body", "body": last})

    def _count(self, job: Job) -> None:
        metrics, replies = self._service.metrics, list(job.replies)
        for reply in replies:
            unfinished = "failed" if job.refusal else "abandoned"
            metrics.replies.labels(
                "abstained" if reply.abstained else reply.finish_reason or unfinished
            ).inc()
        if _finished(replies):
            metrics.duration.observe(time.perf_counter() - self._start)
            counts = usage(replies)
            for kind in ("prompt", "completion"):
                metrics.tokens.labels(kind).inc(counts[f"{kind}_tokens"])

    def _log(self, replies: list[Generated]) -> None:
        """In the format of a replies file, so that `bodeb evaluate` can score what was really said."""
        if (file := self._service.conversations) is None:
            return
        records = (
            {"context": prompt.turns, "response": reply.text, "system": prompt.system, "draw": prompt.draw}
            | {"finish_reason": reply.finish_reason, **self._completion.head}
            for prompt, reply in zip(self._order.prompts, replies, strict=True)
        )
        try:
            file.write("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode())
        except OSError as error:
            log.warning(f"{file.name}: a conversation was not logged ({error.strerror}).")
