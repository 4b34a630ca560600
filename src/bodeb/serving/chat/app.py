"""The routes of `bodeb serve`, and a request from its place in the queue to its last byte."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, BinaryIO

from fastapi import FastAPI, Request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from bodeb.engine.decoder import default_variety
from bodeb.engine.settings import DecodingSettings
from bodeb.replying.measures import can_abstain
from bodeb.replying.messages import Generated
from bodeb.serving.chat.bodies import AnyRequest, ChatRequest, ResponsesRequest, TextRequest
from bodeb.serving.chat.metrics import CountRequests, Metrics
from bodeb.serving.chat.request import read_request
from bodeb.serving.chat.responses_wire import ResponsesWire
from bodeb.serving.chat.text_wire import TextWire
from bodeb.serving.chat.wire import ChatWire, Wire, finished
from bodeb.serving.chat.worker import ChatJob, Worker
from bodeb.serving.listening import Listener
from bodeb.serving.refusals import Refusal
from bodeb.serving.settings import Limits
from bodeb.serving.web import create_app, read_body
from bodeb.support.terminal import log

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
    conversations: BinaryIO | None
    """Where to log them, if anywhere."""


def chat_app(service: Service, listener: Listener, origins: Sequence[str]) -> FastAPI:
    app = create_app(listener, "chat.html", origins)
    app.add_middleware(CountRequests, metrics=service.metrics)
    description, most_bytes = _describe(service), service.limits.max_body_bytes

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        return Exchange(service, await read_body(request, ChatRequest, most_bytes), ChatWire)

    @app.post("/v1/completions")
    async def complete(request: Request) -> Response:
        return Exchange(service, await read_body(request, TextRequest, most_bytes), TextWire)

    @app.post("/v1/responses")
    async def respond(request: Request) -> Response:
        return Exchange(service, await read_body(request, ResponsesRequest, most_bytes), ResponsesWire)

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
    card, defaults, limits = service.worker.replier.card, service.defaults, service.limits
    return {
        "id": service.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "bodeb",
        "method": card.method,
        "context_limit": service.worker.replier.context_limit,
        "variety": (default_variety(card) or 0.0) if defaults.variety is None else defaults.variety,
        "can_abstain": can_abstain(card) or bool(defaults.min_confidence),
        "abstain": defaults.abstain or bool(defaults.min_confidence),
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

    def __init__(self, service: Service, body: AnyRequest, wire: type[Wire[Any]]) -> None:
        super().__init__()
        prompts, settings = read_request(body, service.defaults, service.limits)
        self._service, self._jobs = service, [ChatJob(prompt, settings) for prompt in prompts]
        self._wire = wire(body, settings.seed, service.name)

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
        self._log()
        await JSONResponse(self._wire.whole(replies))(scope, receive, send)

    async def _stream(self, replies: list[Generated], send: Send) -> None:
        self._service.metrics.first_text.observe(time.perf_counter() - self._jobs[0].start)
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            while not finished(replies):
                if events := b"".join(self._wire.events(replies)):
                    await send({"type": "http.response.body", "body": events, "more_body": True})
                replies = await self._latest()
            self._log()
            last = b"".join(self._wire.events(replies))
        except Refusal as refusal:
            last = self._wire.failure(refusal)
        await send({"type": "http.response.body", "body": last})

    def _log(self) -> None:
        """In the format of a replies file, so that `bodeb evaluate` can score what was really said."""
        if (file := self._service.conversations) is None:
            return
        records = (
            {
                "context": job.prompt.turns,
                "response": job.prompt.begun + reply.text,
                "system": job.prompt.system,
            }
            | {"draw": draw, "finish_reason": reply.finish_reason, **self._wire.head}
            for job in self._jobs
            for draw, reply in enumerate(job.replies)
        )
        try:
            file.write("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode())
        except OSError as error:
            log.warning(f"{file.name}: a conversation was not logged ({error.strerror}).")
