"""Load a model and serve it until told to stop."""

import gc
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from bodeb.engines.protocol import StillReasoningError
from bodeb.engines.settings import LoadingSettings
from bodeb.replying.prompting import Prompt
from bodeb.replying.replier import load_replier
from bodeb.replying.settings import DecodingSettings
from bodeb.serving.app import Service, chat_app
from bodeb.serving.listening import listen, run_server
from bodeb.serving.memory import Memory
from bodeb.serving.metrics import Metrics
from bodeb.serving.settings import AccessSettings, Limits
from bodeb.serving.worker import Worker
from bodeb.support.files import check_output
from bodeb.support.terminal import printable


def _is_a_log(file: Path) -> bool:
    with file.open("rb") as content:
        first = content.readline()
    return first.startswith(b'{"context": ') and b'"created": ' in first


def _open_log(file: Path, source: str) -> BinaryIO:
    """For this user alone, even if it is there already."""
    if not file.exists() or file.is_file():  # and not a pipe or a terminal
        check_output(file, [source], _is_a_log)
        os.close(os.open(file, os.O_CREAT | os.O_WRONLY, 0o600))
        file.chmod(0o600)
    return file.open("ab", buffering=0)


def serve_model(
    source: str,
    *,
    name: str | None,
    system: str | None,
    access: AccessSettings,
    limits: Limits,
    defaults: DecodingSettings,
    loading: LoadingSettings,
    origins: Sequence[str],
    conversation_log: Path | None,
    announce: Callable[[str, str], None],
) -> None:
    listener = listen(access)
    with listener.socket, ExitStack() as files:
        conversations = files.enter_context(_open_log(conversation_log, source)) if conversation_log else None
        replier = load_replier(source, loading, serving=True)
        files.callback(replier.engine.close)
        if system is not None:
            replier.card = replier.card.model_copy(update={"system": system})
        shown = printable(
            name or (Path(source).resolve().name if Path(source).exists() else replier.card.base or source)
        )
        # Flags that cannot work fail here and not in every request, and the first client meets a warm model.
        greeting = Prompt(["Hello."], in_chat=True)
        with suppress(StillReasoningError):
            list(replier.generate([greeting] * 2, defaults.model_copy(update={"max_new_tokens": 2})))
        gc.collect()
        gc.freeze()  # or each full collection would stall every reply, to walk torch's objects

        metrics = Metrics()
        worker = Worker(replier, limits.max_queue, metrics)
        app = chat_app(
            Service(shown, worker, metrics, defaults, limits, Memory(), conversations), listener, origins
        )
        run_server(
            app,
            listener,
            lambda: announce(shown, listener.url),
            worker.work,
            worker.give_up,
            limits.drain_seconds,
        )
