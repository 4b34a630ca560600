"""The systems that the two papers compare themselves with. Importing this package imports no torch.

A method is one subclass of `base.Baseline`, in a file of its own, and one line in `METHODS`.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from bodeb.models.baselines.base import Baseline
    from bodeb.models.folder import ModelCard
    from bodeb.models.protocol import Speaker


def class_of(method: str) -> "type[Baseline]":
    from bodeb.models.methods import METHODS

    module, name = METHODS[method].baseline.split(".")
    return getattr(import_module(f"{__name__}.{module}"), name)


def load(folder: Path, card: "ModelCard", device: "torch.device") -> "Speaker":
    return class_of(card.method).open(folder, card).to(device).eval().requires_grad_(False)
