"""LoRA through peft (Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models"), merged on saving."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from bodeb.bayes.linear import in_by_out, is_linear
from bodeb.support.errors import BodebError
from bodeb.support.networks import gather, text_modules

_SCALING = 2


def _stored_name(layer: str, letter: str) -> str:
    return f"base_model.model.{layer}.lora_{letter}.weight"


def _factors(wrapper: Any) -> tuple[Tensor, Tensor]:
    return wrapper.lora_A["default"].weight, wrapper.lora_B["default"].weight * wrapper.scaling["default"]


class Adapters:
    """An adapter on every linear layer but the head. Everything else is frozen."""

    def __init__(self, stock: Any, rank: int) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        head = stock.get_output_embeddings()
        self._layers = {
            name: layer
            for name, layer in text_modules(stock).items()
            if is_linear(layer) and layer is not head
        }
        config = LoraConfig(
            r=rank,
            lora_alpha=_SCALING * rank,
            target_modules=list(self._layers),
            fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in self._layers.values()),
        )
        inject_adapter_in_model(config, stock)
        for parameter in stock.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()
        self.factors: dict[str, Callable[[], tuple[Tensor, Tensor]]] = {
            f"{name}.weight": partial(_factors, stock.get_submodule(name)) for name in self._layers
        }

    def stored(self) -> dict[str, Tensor]:
        """Under the names of peft's files, with the scaling folded in."""
        return {
            _stored_name(name, letter): gather(factor).detach().cpu()
            for name in self._layers
            for letter, factor in zip("AB", self.factors[f"{name}.weight"](), strict=True)
        }

    def from_stored(self, file: Path) -> dict[str, Tensor]:
        if not file.is_file():
            raise BodebError(
                f"{file}: is missing, so this run cannot go on. Train it again, with --overwrite."
            )
        stored = load_file(file)
        return {
            f"{name}.lora_{letter}.default.weight": stored[_stored_name(name, letter)] / scaling
            for name in self._layers
            for letter, scaling in (("A", 1), ("B", _SCALING))
        }

    def merged(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The same weights under their stock names, with the adapters added in."""
        plain = {
            name.replace(".base_layer.", "."): value
            for name, value in weights.items()
            if ".lora_" not in name
        }
        for name, layer in self._layers.items():
            key = f"{name}.weight"
            a, b = (gather(factor).cpu() for factor in self.factors[key]())
            total = plain[key].float().clone()
            in_by_out(layer, total).addmm_(a.T, b.T)
            plain[key] = total.to(plain[key].dtype)
        return plain
