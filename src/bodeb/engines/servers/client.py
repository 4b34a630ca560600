"""HTTP to one server, on a thread of its own, so that callers need no event loop and may have one."""

import asyncio
import json
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from bodeb.engines.protocol import EngineError

T = TypeVar("T")
Json = dict[str, Any]

KEY_VARIABLE = "BODEB_ENGINE_KEY"
# A request may wait in the server's queue, or for a model to load, before its first byte.
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=600)
_ATTEMPTS, _LONGEST_WAIT = 6, 60


class Unavailable(EngineError):
    """Worth another try: a lost connection, 429 or 5xx."""

    status, retry_after = 0, 0.0


class Rejected(EngineError):
    """Any other status. `said` is the server's own explanation."""

    def __init__(self, message: str, status: int, said: str) -> None:
        super().__init__(message)
        self.status, self.said = status, said


def _wait(state: RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", 0.0)
    return min(max(asked, 0.1 * 2**state.attempt_number), _LONGEST_WAIT)


def retrying() -> AsyncRetrying:
    """About six seconds in all, unless the server asks for more."""
    again = retry_if_exception(lambda error: isinstance(error, Unavailable))
    return AsyncRetrying(retry=again, stop=stop_after_attempt(_ATTEMPTS), wait=_wait, reraise=True)


class Client:
    """It follows no redirect and uses no proxy, so the key goes to `address` alone."""

    def __init__(self, address: str, key: str | None, name: str | None = None) -> None:
        self.address, self.name, self._key = address, name or address, key
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="engine", daemon=True).start()
        self._session = self.start(self._new_session()).result()

    async def _new_session(self) -> aiohttp.ClientSession:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        return aiohttp.ClientSession(
            connector=connector, headers=headers, timeout=_TIMEOUT, read_bufsize=1 << 20
        )

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Cancelling the future closes its connection, which is how a server is told to stop."""
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _ended(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._session.close()

    def close(self) -> None:
        if not self._session.closed:
            closing = self.start(self._ended())
            closing.add_done_callback(lambda _: self._loop.call_soon_threadsafe(self._loop.stop))
            if threading.current_thread().name != "engine":  # where the garbage collector may run too
                closing.result(5)

    def _explanation(self, text: str) -> str:
        try:
            error = json.loads(text)
            error = error.get("error", error)
            text = str(error.get("message", error) if isinstance(error, dict) else error)
        except (ValueError, AttributeError):
            pass
        return " ".join((text.replace(self._key, "***") if self._key else text).split())[:400].rstrip(".")

    def _fault(self, status: int, text: str, retry_after: str = "") -> EngineError:
        said = self._explanation(text)
        message = f"{self.name} answered {status} ({said})."
        if status == 429 or status >= 500:
            fault = Unavailable(f"{message} Look at its log, and try again.")
            fault.status, fault.retry_after = status, float(retry_after) if retry_after.isdecimal() else 0.0
            return fault
        if status in (401, 403):
            message += f" Put its key in {KEY_VARIABLE}."
        return Rejected(message + " Give the address that it redirects to." * (status < 400), status, said)

    @asynccontextmanager
    async def _response(self, path: str, body: Json | None) -> AsyncIterator[aiohttp.ClientResponse]:
        method = "GET" if body is None else "POST"
        try:
            async with self._session.request(
                method, self.address + path, json=body, allow_redirects=False
            ) as got:
                if got.status >= 300:
                    raise self._fault(
                        got.status, await got.text(errors="replace"), got.headers.get("Retry-After", "")
                    )
                yield got
        except aiohttp.SocketTimeoutError:
            raise EngineError(
                f"{self.name} has said nothing for ten minutes. Restart it, and try again."
            ) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = getattr(error, "strerror", None) or "the connection was lost"
            raise Unavailable(f"{self.name} does not answer ({cause}). Start it, and try again.") from None
        except ValueError:
            raise Rejected(f"{self.name} did not answer with JSON. Check the address.", 404, "") from None

    async def ask(self, path: str, body: Json | None = None) -> Json:
        async with self._response(path, body) as got:
            found = await got.json(content_type=None)
            return found if isinstance(found, dict) else {}

    async def events(self, path: str, body: Json) -> AsyncGenerator[Json]:
        """A stream's objects, whether it is server-sent events or JSON Lines."""
        async with self._response(path, body) as got:
            async for line in got.content:
                data = line.removeprefix(b"data:").removeprefix(b"error:").strip()
                if data.startswith(b"{"):
                    event = json.loads(data.decode(errors="replace"))
                    if error := event.get("error") or (line.startswith(b"error:") and event):
                        # The status was sent before the request was read, so a refusal has its own here.
                        is_refusal = isinstance(error, dict) and error.get("code") == 400
                        raise self._fault(400 if is_refusal else 500, data.decode(errors="replace"))
                    yield event
