"""`bodeb serve`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bodeb.engines.settings import LoadingSettings
from bodeb.replying.settings import DecodingSettings
from bodeb.serving.extra import require_serve_extra
from bodeb.serving.settings import AccessSettings, Limits


def serve(
    model: str,
    /,
    *,
    system: str | None = None,
    name: str | None = None,
    log_conversations: Path | None = None,
    access: Annotated[AccessSettings | None, Parameter(name="*", group="Access")] = None,
    allow_origin: Annotated[list[str] | None, Parameter(group="Access")] = None,
    limits: Annotated[Limits | None, Parameter(name="*", group="Limits")] = None,
    decoding: Annotated[DecodingSettings | None, Parameter(name="*", group="Decoding")] = None,
    loading: Annotated[LoadingSettings | None, Parameter(name="*", group="Hardware")] = None,
) -> None:
    """Serve a model through OpenAI's API, with a chat page.

    The decoding flags are each request's defaults. Unless `--seed` is given, each request gets a new seed.

    Parameters
    ----------
    model
        A model folder, a Hub name, a GGUF file, or a server's address such as `http://127.0.0.1:11434#llama3.2`.
    system
        A system prompt, such as a FAQ, for requests that have none.
    name
        What the API calls the model; by default, its own name.
    log_conversations
        Append every context and reply to this JSON Lines file, which only you can read.
    allow_origin
        A site whose pages may call the API, such as `http://localhost:3000`. May be repeated.
    """
    require_serve_extra("serve")
    from bodeb.serving.server import serve_model

    serve_model(
        model,
        name=name,
        system=system,
        access=access or AccessSettings(),
        limits=limits or Limits(),
        defaults=decoding or DecodingSettings(),
        loading=loading or LoadingSettings(),
        origins=[origin.rstrip("/") for origin in allow_origin or []],
        conversation_log=log_conversations,
        announce=lambda shown, url: print(f"Serving {shown} at {url} (the API is under /v1)", flush=True),
    )
