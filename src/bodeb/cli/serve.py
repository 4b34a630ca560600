"""`bodeb serve`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bodeb.engine.settings import DecodingSettings, LoadingSettings
from bodeb.serving.extra import require_serve_extra
from bodeb.serving.settings import AccessSettings, Limits
from bodeb.support.terminal import printable


def serve(
    model: str,
    /,
    *,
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
        A model folder, or any Hugging Face causal language model.
    name
        What the API calls the model; by default, the folder's name.
    log_conversations
        Append every context and reply to this JSON Lines file. Otherwise no text is kept.
    allow_origin
        A site whose pages may call the API, such as `http://localhost:3000`. May be repeated.
    """
    require_serve_extra("serve")
    from bodeb.serving.chat.server import serve_model

    name = printable(name or (Path(model).resolve().name if Path(model).exists() else model))
    serve_model(
        model,
        name=name,
        access=access or AccessSettings(),
        limits=limits or Limits(),
        defaults=decoding or DecodingSettings(),
        loading=loading or LoadingSettings(),
        origins=[origin.rstrip("/") for origin in allow_origin or []],
        conversation_log=log_conversations,
        announce=lambda url: print(f"Serving {name} at {url} (the API is under /v1)", flush=True),
    )
