"""Load a model and serve it until told to stop."""

import gc
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from bodeb.engine.settings import DecodingSettings, LoadingSettings
from bodeb.replying.messages import Prompt
from bodeb.serving.chat.app import Service, chat_app
from bodeb.serving.chat.metrics import Metrics
from bodeb.serving.chat.worker import Worker
from bodeb.serving.listening import listen, run_server
from bodeb.serving.settings import AccessSettings, Limits


def serve_model(
    source: str,
    *,
    name: str,
    access: AccessSettings,
    limits: Limits,
    defaults: DecodingSettings,
    loading: LoadingSettings,
    origins: Sequence[str],
    conversation_log: Path | None,
    announce: Callable[[str], None],
) -> None:
    listener = listen(access)
    with listener.socket, ExitStack() as files:
        conversations = (
            files.enter_context(conversation_log.open("ab", buffering=0)) if conversation_log else None
        )

        from bodeb.replying.loading import load_replier

        replier = load_replier(source, loading, serving=True)
        # Flags that cannot work fail here and not in every request, and the first client meets a warm model.
        greeting = Prompt(["Hello."], in_chat=True)
        list(replier.generate([greeting] * 2, defaults.model_copy(update={"max_new_tokens": 2})))
        gc.collect()
        gc.freeze()  # or each full collection would stall every reply, to walk torch's objects

        metrics = Metrics()
        worker = Worker(replier, limits.max_queue, metrics)
        app = chat_app(Service(name, worker, metrics, defaults, limits, conversations), listener, origins)
        run_server(
            app, listener, lambda: announce(listener.url), worker.work, worker.give_up, limits.drain_seconds
        )
