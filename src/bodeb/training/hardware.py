"""The processes that train, and the settings that follow from their device."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from bodeb.models.processes import Processes
from bodeb.support.networks import choose_arithmetic
from bodeb.training.settings import TrainingSettings


class Hardware(Processes):
    def __init__(self, settings: TrainingSettings) -> None:
        super().__init__(settings.device, settings.shard)
        kind = self.device.type
        self.dtype = choose_arithmetic(
            settings.dtype or ("auto" if kind == "cuda" else "float32"), self.device
        )
        self.micro_batch_tokens = settings.micro_batch_tokens or (2560 if kind == "cpu" else 16384)
        self.validation_tokens = settings.validation_tokens or (8192 if kind == "cpu" else 131072)

    def arithmetic(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.dtype == torch.float32 else torch.autocast(self.device.type, self.dtype)
