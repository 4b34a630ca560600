"""The routes of `bodeb serve`."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from bodeb.engine.decoder import default_variety
from bodeb.engine.settings import DecodingSettings
from bodeb.serving.chat.exchange import Exchange, Service
from bodeb.serving.chat.metrics import CountRequests
from bodeb.serving.chat.request import ChatRequest, make_order
from bodeb.serving.listening import Listener
from bodeb.serving.refusals import Refusal
from bodeb.serving.settings import Limits
from bodeb.serving.web import create_app, read_body

if TYPE_CHECKING:
    from bodeb.replying.model import Model


def _describe(model: "Model", name: str, defaults: DecodingSettings, limits: Limits) -> dict[str, Any]:
    return {
        "id": name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "bodeb",
        "method": model._card.method,
        "context_limit": model._card.context_limit,
        "variety": (default_variety(model._card) or 0.0) if defaults.variety is None else defaults.variety,
        "can_abstain": "abstention" in model._card.calibration,
        "abstain": defaults.abstain,
        "limits": {
            "n": limits.most_replies,
            "messages": limits.max_messages,
            "body_bytes": limits.max_body_bytes,
            "max_tokens": limits.max_tokens_limit,
        },
    }


def chat_app(
    model: "Model",
    service: Service,
    listener: Listener,
    defaults: DecodingSettings,
    limits: Limits,
    origins: Sequence[str],
) -> FastAPI:
    app = create_app(listener, "chat.html", origins)
    app.add_middleware(CountRequests, metrics=service.metrics)
    description = _describe(model, service.name, defaults, limits)

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        body = await read_body(request, ChatRequest, limits.max_body_bytes)
        return Exchange(service, make_order(body, defaults, limits))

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
