"""From what a user gives as MODEL to an engine."""

import re
from pathlib import Path

from bodeb.engines.protocol import Engine
from bodeb.engines.settings import LoadingSettings
from bodeb.models.folder import ModelCard
from bodeb.support.errors import BodebError


def is_address(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def runs_elsewhere(source: str) -> bool:
    return is_address(source) or (source.lower().endswith(".gguf") and not Path(source).is_dir())


def open_engine(
    source: str, loading: LoadingSettings, *, serving: bool = False, card: ModelCard | None = None
) -> tuple[Engine, ModelCard]:
    """A `card` stands in for a folder's own."""
    if not runs_elsewhere(source):
        if re.fullmatch(r"[\w./-]{2,}:[\w.#:-]+", source) and not Path(source).exists():
            raise BodebError(
                f"{source}: there is no such folder. A server's model is given by its address, such as "
                f"http://127.0.0.1:11434#{source} for Ollama."
            )
        from bodeb.engines.local.loading import load_engine

        local = load_engine(source, loading, serving=serving, card=card)
        return local, local.card
    from bodeb.engines.servers.connecting import connect
    from bodeb.engines.servers.launching import launch

    for name in loading.model_dump(exclude={"context_limit"}, exclude_defaults=True):
        raise BodebError(
            f"--{name.replace('_', '-')} is for a model folder, as a server has its own. Leave it out."
        )
    limit = loading.context_limit
    engine = connect(source, limit) if is_address(source) else launch(Path(source), limit)
    return engine, ModelCard(method="finetune", base=engine.model_name, rendering="chat", context_limit=2)
