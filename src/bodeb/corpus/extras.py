"""Libraries that only some corpora need."""

import importlib
from types import ModuleType

from bodeb.support.errors import BodebError


def require(module: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise BodebError(f"{purpose} needs the {package} package. Run: pip install {package}") from None
