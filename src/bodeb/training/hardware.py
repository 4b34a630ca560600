"""The settings that follow from the device."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from bodeb.support.networks import choose_arithmetic
from bodeb.training.settings import TrainingSettings


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    micro_batch_tokens: int
    validation_tokens: int

    @staticmethod
    def of(settings: TrainingSettings, device: torch.device) -> "Hardware":
        micro_batch, validation = (2560, 8192) if device.type == "cpu" else (16384, 131072)
        return Hardware(
            device,
            choose_arithmetic(settings.dtype or ("auto" if device.type == "cuda" else "float32"), device),
            settings.micro_batch_tokens or micro_batch,
            settings.validation_tokens or validation,
        )

    def arithmetic(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.dtype == torch.float32 else torch.autocast(self.device.type, self.dtype)
