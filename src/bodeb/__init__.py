"""Dialogue models with Bayesian weights. The names here are the whole public API; every submodule is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bodeb.support.errors import BodebError

if TYPE_CHECKING:
    from bodeb.api import (
        calibrate,
        compare,
        convert,
        evaluate,
        export,
        generate,
        load,
        train,
    )
    from bodeb.replying.model import Model
    from bodeb.studies import study

__all__ = [
    "BodebError",
    "Model",
    "calibrate",
    "compare",
    "convert",
    "evaluate",
    "export",
    "generate",
    "load",
    "study",
    "train",
]

_HOMES = {"Model": "bodeb.replying.model", "study": "bodeb.studies"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `bodeb --help` does not wait for numpy or torch."""
    if name not in __all__:
        raise AttributeError(f"module 'bodeb' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "bodeb.api")), name)


def __dir__() -> list[str]:
    return __all__
