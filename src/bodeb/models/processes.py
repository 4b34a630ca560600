"""One process or several, as started by `torchrun` or `accelerate launch`, on whichever device there is."""

import os
from contextlib import AbstractContextManager, nullcontext
from itertools import compress
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from bodeb.models.network import Network
from bodeb.support.networks import choose_device


def placed_like(whole: Tensor, parameter: Tensor) -> Tensor:
    if isinstance(parameter, DTensor):
        return distribute_tensor(whole.to(parameter.device), parameter.device_mesh, parameter.placements)
    return whole.to(parameter.device)


class Processes:
    def __init__(self, device: str, shard: bool = False) -> None:
        chosen = choose_device(device)
        several = int(os.environ.get("WORLD_SIZE", 1)) > 1
        # Accelerate shards only on GPUs, so its flag is honoured with PyTorch's `fully_shard`.
        shard = os.environ.pop("ACCELERATE_USE_FSDP", "").lower() == "true" or shard
        self._accelerator = Accelerator(
            cpu=several and chosen.type == "cpu", mixed_precision="no", device_placement=False
        )
        self.device: torch.device = self._accelerator.device if several and chosen.type != "cpu" else chosen
        self.rank: int = self._accelerator.process_index
        self.count: int = self._accelerator.num_processes
        self.is_main = self.rank == 0
        self.shards = shard and several

    def prepare(self, network: Network) -> nn.Module:
        if not self.shards:
            return self._accelerator.prepare_model(network)
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(self.device.type, (self.count,))
        for module in (*network.blocks, network):
            fully_shard(module, mesh=mesh)
        return network

    def accumulating(self, prepared: nn.Module) -> AbstractContextManager[Any]:
        """For every pass of an update but the last: gradients stay where they are."""
        return nullcontext() if self.shards else self._accelerator.no_sync(prepared)

    def summed(self, *values: float) -> list[float]:
        if self.count == 1:
            return list(values)
        return self._accelerator.reduce(
            torch.tensor(values, dtype=torch.float64, device=self.device), "sum"
        ).tolist()

    def sum_gradients(self, parameters: list[nn.Parameter]) -> None:
        """For a network that DDP cannot take, since it has more than one backward pass."""
        if self.count == 1:
            return
        held = self.summed(*(p.grad is not None for p in parameters))
        for parameter in compress(parameters, held):
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            torch.distributed.all_reduce(parameter.grad)

    def wait(self) -> None:
        self._accelerator.wait_for_everyone()
