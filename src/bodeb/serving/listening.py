"""A server's socket, and its life from the first connection to a drained shutdown."""

import errno
import ipaddress
import math
import signal
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import uvicorn
from starlette.types import ASGIApp

from bodeb.serving.settings import KEY_VARIABLE, AccessSettings
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

_GOODBYE_SECONDS = 2
"""After the drain, for the unfinished requests' errors to be sent."""


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    host: str
    keys: tuple[str, ...] = field(repr=False)
    local_only: bool
    """Nothing but the loopback address keeps strangers out."""

    @property
    def url(self) -> str:
        address, port = self.socket.getsockname()[:2]
        host = socket.gethostname() if ipaddress.ip_address(address).is_unspecified else self.host
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def listen(access: AccessSettings) -> Listener:
    """Call it before any slow loading, so that a port in use is reported at once."""
    keys = access.keys()
    try:
        found = socket.getaddrinfo(access.host, access.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise BodebError(f"--host {access.host}: no such address. Give one such as 127.0.0.1.") from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    local_only = not keys and access.auth
    if local_only and not ipaddress.ip_address(address[0]).is_loopback:
        raise BodebError(
            f"--host {access.host} lets other machines in. Set {KEY_VARIABLE} or --api-key, "
            "or waive the key with --no-auth."
        )
    try:
        bound = socket.create_server(address, family=family)
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else str(error.strerror).partition(" (")[0]
        raise BodebError(
            f"cannot listen on {access.host} port {access.port} ({cause}). Choose another --port or --host."
        ) from None
    # Connections inherit it. Without it, a response's body waits 40 ms for its headers to be acknowledged.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Listener(bound, access.host, keys, local_only)


def run_server(
    app: ASGIApp,
    listener: Listener,
    announce: Callable[[], None],
    work: Callable[[], None] = lambda: time.sleep(0.1),
    give_up: Callable[[], None] = lambda: None,
    drain_seconds: float = 5,
) -> None:
    """Serve until SIGINT or SIGTERM, then finish the requests in hand, or `give_up` on them when time is out.

    HTTP runs on a second thread, while this one calls `work` again and again. A model thus stays on the thread
    that loaded it, with its one pool of compute threads.
    """
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=math.ceil(drain_seconds) + _GOODBYE_SECONDS,
    )
    server = uvicorn.Server(config)
    deadline = math.inf

    def stop(*_: object) -> None:
        nonlocal deadline
        deadline = 0 if server.should_exit else time.monotonic() + drain_seconds
        server.should_exit = True

    previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    http = threading.Thread(target=server.run, args=([listener.socket],), name="http", daemon=True)
    http.start()
    try:
        announce()
        while http.is_alive() and not server.should_exit:
            work()
        if not server.should_exit:
            raise BodebError("the HTTP server stopped by itself. The message above says why.")
        log.info("Finishing the requests in hand. Press Ctrl-C again to drop them.")
        while http.is_alive():
            if time.monotonic() >= deadline:
                give_up()
            work()
    finally:
        server.should_exit = True
        for number, handler in previous.items():
            signal.signal(number, handler)
