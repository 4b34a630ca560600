"""Load a model and serve it until told to stop."""

import gc
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from bodeb.engine.settings import DecodingSettings, LoadingSettings
from bodeb.replying.messages import Prompt
from bodeb.serving.chat.app import chat_app
from bodeb.serving.chat.exchange import Service
from bodeb.serving.chat.metrics import Metrics
from bodeb.serving.chat.scheduler import Scheduler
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

        from bodeb.replying.model import load_model, open_session

        model = load_model(source, loading)
        # Flags that cannot work fail here and not in every request, and the first client meets a warm model.
        session = open_session(model, defaults)
        session.submit(Prompt(["Hello."]), defaults.model_copy(update={"max_new_tokens": 2}))
        while session.busy:
            session.step()
        del session
        gc.collect()
        gc.freeze()  # or each full collection would stall every reply, to walk torch's objects

        metrics = Metrics()
        scheduler = Scheduler(lambda: open_session(model, defaults), limits.max_queue, metrics)
        service = Service(name, scheduler, metrics, conversations)
        app = chat_app(model, service, listener, defaults, limits, origins)
        run_server(
            app,
            listener,
            lambda: announce(listener.url),
            scheduler.work,
            scheduler.give_up,
            limits.drain_seconds,
        )
