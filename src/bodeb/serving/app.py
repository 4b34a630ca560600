"""The routes of `bodeb serve`, and a request from its place in the queue to its last byte."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO, TypeVar

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from bodeb.engines.protocol import Generated
from bodeb.replying.settings import DecodingSettings
from bodeb.serving.bodies import AnyRequest, ChatRequest, ResponsesRequest, TextRequest
from bodeb.serving.listening import Listener
from bodeb.serving.memory import Memory
from bodeb.serving.metrics import CountRequests, Metrics
from bodeb.serving.refusals import Refusal
from bodeb.serving.request import Order, read_request
from bodeb.serving.responses_wire import ResponsesWire
from bodeb.serving.settings import Limits
from bodeb.serving.text_wire import TextWire
from bodeb.serving.web import create_app, read_body
from bodeb.serving.wire import ChatWire, Wire, finished
from bodeb.serving.worker import ChatJob, Worker
from bodeb.support.terminal import log

T = TypeVar("T")

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold the stream back
]


@dataclass(frozen=True)
class Service:
    name: str
    worker: Worker
    metrics: Metrics
    defaults: DecodingSettings
    limits: Limits
    memory: Memory
    conversations: BinaryIO | None
    """Where to log them, if anywhere."""


def chat_app(service: Service, listener: Listener, origins: Sequence[str]) -> FastAPI:
    app = create_app(listener, "chat.html", origins)
    app.add_middleware(CountRequests, metrics=service.metrics)
    description, most_bytes = _describe(service), service.limits.max_body_bytes

    async def exchange(request: Request, shape: type[AnyRequest], wire: type[Wire[Any]]) -> Response:
        body = await read_body(request, shape, most_bytes)
        key = request.scope["key"] if len(listener.keys) > 1 else ""
        reading = partial(read_request, body, key, service.worker.replier, service.defaults, service.limits)
        is_slow = body.response_format or getattr(body, "text", None)  # a schema must be checked
        order = await run_in_threadpool(reading) if is_slow else reading()
        return Exchange(service, order, wire(body, order.settings.seed, service.name))

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        return await exchange(request, ChatRequest, ChatWire)

    @app.post("/v1/completions")
    async def complete(request: Request) -> Response:
        return await exchange(request, TextRequest, TextWire)

    @app.post("/v1/responses")
    async def respond(request: Request) -> Response:
        return await exchange(request, ResponsesRequest, ResponsesWire)

    @app.get("/v1/models")
    async def models() -> Any:
        return {"object": "list", "data": [description]}

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Any:
        if name != service.name:
            raise Refusal(404, f"The only model here is {service.name}.", "model_not_found", "model")
        return description

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Any:
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _describe(service: Service) -> dict[str, Any]:
    replier, defaults, limits = service.worker.replier, service.defaults, service.limits
    engine, threshold = replier.engine.abilities, replier.threshold(defaults)
    return {
        "id": service.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "bodeb",
        "method": replier.card.method if engine.is_local else None,
        "context_limit": engine.window,
        "decoder": replier.decoder(defaults).name,
        "variety": defaults.variety,
        "min_confidence": threshold or None,
        "can_abstain": replier.calibration.threshold is not None or bool(threshold),
        "abstain": bool(threshold),
        "can_measure_uncertainty": engine.is_local,
        "limits": {
            "n": limits.most_replies,
            "messages": limits.max_messages,
            "body_bytes": limits.max_body_bytes,
            "max_tokens": limits.max_tokens_limit,
        },
    }


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class Exchange(Response):
    """Starlette's own responses would not notice a client that leaves while it waits, so this one speaks ASGI."""

    def __init__(self, service: Service, order: Order, wire: Wire[Any]) -> None:
        super().__init__()
        self._service, self._conversations, self._wire = service, order.conversations, wire
        self._jobs = [
            ChatJob(replace(prompt, avoid=prompt.avoid + service.memory.shown(conversation)), order.settings)
            for prompt, conversation in zip(order.prompts, order.conversations, strict=True)
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as cleanup:
            for job in self._jobs:
                self._service.worker.admit(job)
                cleanup.callback(self._release, job)
            answering = asyncio.create_task(self._answer(scope, receive, send))
            leaving = asyncio.create_task(_disconnect(receive))
            cleanup.callback(answering.cancel)
            cleanup.callback(leaving.cancel)
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()

    def _release(self, job: ChatJob) -> None:
        self._service.worker.release(job)
        self._service.metrics.count(job.replies, time.perf_counter() - job.start, failed=bool(job.refusal))

    async def _latest(self) -> list[Generated]:
        """Every prompt's replies, once the first that is unfinished has news."""
        if awaited := next((job for job in self._jobs if not finished(job.replies)), None):
            await awaited.latest()
        return [reply for job in self._jobs for reply in job.replies]

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The status waits for the first text, as the engine may still refuse the request.
        replies = await self._latest()
        if self._wire.request.stream:
            await self._stream(replies, send)
            return
        while not finished(replies):
            replies = await self._latest()
        self._record()
        response = await self._built(lambda: JSONResponse(self._wire.whole(replies)))
        await response(scope, receive, send)

    async def _built(self, build: Callable[[], T]) -> T:
        """Log-probabilities can run to megabytes, which would hold up every other client."""
        is_large = self._jobs[0].prompt.logprobs is not None
        return await run_in_threadpool(build) if is_large else build()

    async def _events(self, replies: list[Generated]) -> bytes:
        return await self._built(lambda: b"".join(self._wire.events(replies)))

    async def _stream(self, replies: list[Generated], send: Send) -> None:
        self._service.metrics.first_text.observe(time.perf_counter() - self._jobs[0].start)
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            while not finished(replies):
                if events := await self._events(replies):
                    await send({"type": "http.response.body", "body": events, "more_body": True})
                replies = await self._latest()
            self._record()
            last = await self._events(replies)
        except Refusal as refusal:
            last = self._wire.failure(refusal)
        await send({"type": "http.response.body", "body": last})

    def _record(self) -> None:
        """The log has the format of a replies file, so that `bodeb evaluate` can score what was really said."""
        for job, conversation in zip(self._jobs, self._conversations, strict=True):
            self._service.memory.note(conversation, job.replies)
        if (file := self._service.conversations) is None:
            return
        records = (
            {
                "context": job.prompt.turns,
                "response": job.prompt.begun + reply.text,
                "system": job.prompt.system,
            }
            | {
                "draw": draw,
                "finish_reason": reply.finish_reason,
                "decoder": reply.decoder,
                **self._wire.head,
            }
            for job in self._jobs
            for draw, reply in enumerate(job.replies)
        )
        try:
            file.write("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode())
        except OSError as error:
            log.warning(f"{file.name}: a conversation was not logged ({error.strerror}).")
