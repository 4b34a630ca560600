"""From an address to a `ServerEngine`. Which program answers there, and what it can do, is found by asking it."""

import json
import os
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

from bodeb.engines.protocol import Abilities, Continuation
from bodeb.engines.servers.client import KEY_VARIABLE, Client, Json, Rejected, Unavailable, retrying
from bodeb.engines.servers.engine import ServerEngine
from bodeb.engines.servers.llama_cpp import LlamaCpp
from bodeb.engines.servers.ollama import Ollama
from bodeb.engines.servers.openai import OpenAi, messages_of
from bodeb.engines.servers.vllm import Vllm
from bodeb.support.errors import BodebError, did_you_mean
from bodeb.support.text import REASONING

_OWNERS: dict[str, type[OpenAi]] = {"llamacpp": LlamaCpp, "vllm": Vllm}
_NAMES_A_ROLE = re.compile("user|human|instruction|INST", re.IGNORECASE)


def connect(url: str, window: int | None) -> ServerEngine:
    address, _, name = url.partition("#")
    try:
        parts = urlsplit(address)
        is_whole = parts.hostname and parts.port != 0
    except ValueError:
        is_whole = False
    if "@" in address or "?" in address:  # which would be shown in messages, and stored
        raise BodebError(
            f"a server's address cannot hold a password or a query. Put its key in {KEY_VARIABLE}."
        )
    if not is_whole:
        raise BodebError(f"{address}: not an address. Give one such as http://127.0.0.1:11434#llama3.2.")
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch("[!-~]*", key):
        raise BodebError(f"{KEY_VARIABLE} cannot go in a header. Use ASCII with no spaces.")
    root = address.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
    return engine_at(Client(root, key), unquote(name), window)


def engine_at(
    client: Client, name: str, window: int | None, stop: Callable[[], None] = lambda: None
) -> ServerEngine:
    """`stop` is called when the engine is closed or collected, or at exit."""

    def close() -> None:
        stop()
        client.close()

    try:
        dialect, asking, opening = client.start(retrying().wraps(_examined)(client, name)).result()
    except BaseException:
        close()
        raise
    abilities = Abilities(
        dialect.title,
        json.dumps(dialect.identity),
        min(filter(None, [window, dialect.window]), default=None),
        dialect.in_flight,
        follows_instructions=asking is None or bool(_NAMES_A_ROLE.search(asking)),
        continues_openings=(opening or "").endswith("Well"),
        keeps_tenants_apart=dialect.keeps_tenants_apart,
    )
    opened = next((tag for tag in REASONING if (asking or "").rstrip().endswith(tag)), "")
    engine = ServerEngine(dialect, abilities, opened)
    engine.close = weakref.finalize(engine, close)
    return engine


@contextmanager
def _if_it_can() -> Iterator[None]:
    """A proxy may pass on only OpenAI's routes, and a template may fail on an opening. A busy server is asked again."""
    try:
        yield
    except (Rejected, Unavailable) as error:
        if error.status in (0, 429, 503):
            raise


async def _examined(client: Client, name: str) -> tuple[OpenAi, str | None, str | None]:
    """The dialect, and the server's prompts for a message, without and with an opening."""
    api, models = await _listing(client, name)
    listed = _chosen(client, models, name)
    kind = _OWNERS.get(listed.get("owned_by", "")) or (Ollama if await _is_ollama(client) else OpenAi)
    dialect, prompts = kind(client, api, listed), dict[str, str | None]()
    for begun in ("", "Well"):
        with _if_it_can():
            prompts[begun] = await dialect.rendered(messages_of(Continuation(["Hello"], begun=begun)))
    with _if_it_can():
        await dialect.look()
    return dialect, prompts.get(""), prompts.get("Well")


async def _listing(client: Client, name: str) -> tuple[str, list[Json]]:
    for api in ("/v1", ""):
        try:
            return api, (await client.ask(f"{api}/models")).get("data") or []
        except Rejected as error:
            if error.status not in (404, 405):
                raise
    if not name:
        raise BodebError(
            f"{client.name} lists no models at /v1/models. Check the address, or add #NAME to it."
        )
    return "/v1", [{"id": name}]


def _chosen(client: Client, models: list[Json], name: str) -> Json:
    by_name = {model["id"]: model for model in models}
    if (
        found := by_name.get(name)
        or by_name.get(f"{name}:latest")
        or (not name and len(models) == 1 and models[0])
    ):
        return found
    if not models:
        raise BodebError(f"{client.name} has no models. Give it one, such as by `ollama pull llama3.2`.")
    fault = f"has no model {name!r}.{did_you_mean(name, by_name)}" if name else "has several models."
    raise BodebError(
        f"{client.name} {fault} Add #NAME to the address, with one of: {', '.join(list(by_name)[:20])}."
    )


async def _is_ollama(client: Client) -> bool:
    with _if_it_can():
        return "version" in await client.ask("/api/version") and "models" in await client.ask("/api/tags")
    return False
