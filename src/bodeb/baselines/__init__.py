"""The systems that the two papers compare themselves with. Importing this package imports no torch.

A method is one subclass of `base.Baseline`, in a file of its own, and one line in `METHODS`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from bodeb.models.methods import METHODS

if TYPE_CHECKING:
    from bodeb.baselines.base import Baseline


def class_of(method: str) -> "type[Baseline]":
    module, name = METHODS[method].baseline.split(".")
    return getattr(import_module(f"{__name__}.{module}"), name)
