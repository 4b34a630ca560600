"""What both servers share: the gate, bounded bodies, errors in one shape, and the pages."""

import asyncio
import hmac
import mimetypes
import re
from collections.abc import Sequence
from typing import TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from bodeb.serving.listening import Listener
from bodeb.serving.markdown import to_html
from bodeb.serving.refusals import Refusal

Body = TypeVar("Body", bound=BaseModel)

CLIENT_GONE = 499
"""nginx's status for it. Only the metrics see it."""

_BODY_SECONDS = 30
_MOST_MARKDOWN_BYTES = 64 * 1024
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class _Markdown(BaseModel):
    text: str


def refusal_response(refusal: Refusal) -> Response:
    return JSONResponse(refusal.body, refusal.status, refusal.headers)


class _Gate:
    """Asks for the key. With none, it keeps out the other sites that the user's own browser has open."""

    def __init__(self, app: ASGIApp, listener: Listener, origins: Sequence[str]) -> None:
        self._app, self._listener, self._origins = app, listener, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._check(scope, Headers(scope=scope))
        await (refusal_response(refusal) if refusal else self._app)(scope, receive, send)

    def _check(self, scope: Scope, headers: Headers) -> Refusal | None:
        """The client's key is left in the scope."""
        if keys := self._listener.keys:
            path, (scheme, _, given) = scope["path"], headers.get("authorization", "").partition(" ")
            scope["key"] = given.strip()
            has_key = scheme.lower() == "bearer" and any(
                hmac.compare_digest(scope["key"].encode(), key.encode()) for key in keys
            )
            if has_key or path in ("/", "/health") or path.startswith("/static/"):
                return None
            return Refusal(401, "Send the server's key, as `Authorization: Bearer KEY`.", "invalid_api_key")
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        # A site can point its own name at 127.0.0.1, and the browser then takes this server for that site.
        is_local = _LOOPBACK.fullmatch(host) or host.partition(":")[0] == self._listener.host.lower()
        if self._listener.local_only and not is_local:
            message = "With no key, this server answers to localhost only. Give it --api-key or --no-auth."
            return Refusal(403, message, "unknown_host")
        if origin and origin.partition("://")[2] != host and not {origin, "*"} & set(self._origins):
            return Refusal(403, "Pages of other sites may not call this server.", "unknown_origin")
        return None


class _Pages(StaticFiles):
    """The files in a package's `pages`, and those that all pages share."""

    def __init__(self, package: str) -> None:
        # Some installers link to a package's files in place of copying them.
        super().__init__(packages=[(package, "pages"), ("bodeb.serving", "pages")], follow_symlink=True)
        mimetypes.add_type("text/javascript", ".js")  # Windows may call it plain text, which would not run

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_PAGE_HEADERS)
        return response


def create_app(
    listener: Listener, page: str, origins: Sequence[str] = (), package: str = "bodeb.serving"
) -> FastAPI:
    """An application with `package`'s `page` at its root. `origins` are the other sites that may call it."""
    app = FastAPI(openapi_url=None)  # FastAPI's own pages load their scripts from a CDN
    app.add_middleware(_Gate, listener=listener, origins=origins)
    if origins:
        app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    pages = _Pages(package)
    app.mount("/static", pages)

    @app.exception_handler(Refusal)
    async def refused(_: Request, refusal: Refusal) -> Response:
        return refusal_response(refusal)

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        message = f"{error.detail}: {request.method} {request.scope['path'][:100]}"
        return JSONResponse(Refusal(error.status_code, message).body, error.status_code, error.headers)

    @app.post("/markdown")
    async def markdown(request: Request) -> Response:
        body = await read_body(request, _Markdown, _MOST_MARKDOWN_BYTES)
        return JSONResponse({"html": await run_in_threadpool(to_html, body.text)})

    @app.api_route("/", methods=["GET", "HEAD"])
    async def root(request: Request) -> Response:
        return await pages.get_response(page, request.scope)

    return app


async def read_body(request: Request, shape: type[Body], most_bytes: int) -> Body:
    """JSON, whatever its Content-Type says. No more than `most_bytes` of it is ever held."""
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                if len(body) + len(chunk) > most_bytes:
                    message = f"The request is over the limit of {most_bytes:,} bytes. Send less text."
                    raise Refusal(413, message, "request_too_large")
                body += chunk
        return shape.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except TimeoutError:
        raise Refusal(408, f"The body did not arrive within {_BODY_SECONDS} seconds.", "timeout") from None
    except ClientDisconnect:
        raise Refusal(CLIENT_GONE, "The client left before its request was whole.") from None
    except ValidationError as error:
        raise Refusal.of_invalid(error) from None
