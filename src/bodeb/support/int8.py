"""8-bit weights on a CPU, multiplied by oneDNN's integer kernels.

Each row of weights has its own scale, and so has each row of inputs, so that no reply depends on its neighbours.
Inputs have a few huge features, beside which 8 bits would lose the rest. So they get 14, as two rows of 7:

    x / scale + 8192 = 128 * high + low

Reading the weights is what takes the time, and the two rows share that. With 7 bits no sum saturates on AVX2.
"""

from functools import partial

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

# Layers that read the same input, and so can be one product.
_SIDE_BY_SIDE = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
_MIDDLE, _HALF_UP = 8192, torch.tensor(8192.5)
_SHIFTS = torch.tensor([7, 0], dtype=torch.int16)[:, None, None]


class Int8Product:
    """`torch.nn.functional.linear`, for a weight (out, in). Its results are float32."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        weight = weight.float()
        scales = weight.abs().amax(1).clamp_(min=1e-30) / 127
        integers = (weight / scales[:, None]).round_()
        packed = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8).contiguous(), None)
        scales /= _MIDDLE - 1
        # Both rows get this, and it counts 128 + 1 times in their sum.
        offset = integers.sum(1) * scales * (-_MIDDLE / 129)
        no_zero_point = torch.zeros(len(scales), dtype=torch.long)
        self._arguments: tuple[object, ...] = (
            1.0,
            0,
            packed,
            scales,
            no_zero_point,
            offset,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )
        self._bias = None if bias is None else bias.float()

    def __call__(self, x: Tensor) -> Tensor:
        flat = x.reshape(-1, x.shape[-1])
        largest = flat.abs().amax(1, keepdim=True).clamp_(min=1e-30)
        whole = torch.addcdiv(_HALF_UP, flat, largest, value=_MIDDLE - 1).to(torch.int16)
        parts = (whole >> _SHIFTS).bitwise_and_(127).to(torch.uint8).flatten(0, 1)
        high, low = torch.ops.onednn.qlinear_pointwise.default(parts, *self._arguments).chunk(2)
        y = low.add_(high, alpha=128).mul_(largest)
        return (y if self._bias is None else y.add_(self._bias)).view(*x.shape[:-1], -1)


class _SharedProduct:
    """The first layer to be called with an input computes the outputs of them all."""

    def __init__(self, layers: list[nn.Linear]) -> None:
        biases: list[Tensor] = [layer.bias for layer in layers if layer.bias is not None]
        weight = torch.cat([layer.weight for layer in layers])
        self._product = Int8Product(weight, torch.cat(biases) if biases else None)
        self._widths = [layer.out_features for layer in layers]
        self._input: Tensor | None = None
        self._outputs: dict[int, Tensor] = {}

    def __call__(self, part: int, x: Tensor) -> Tensor:
        if x is not self._input or part not in self._outputs:
            self._outputs = dict(enumerate(self._product(x).split(self._widths, -1)))
        self._input = x if len(self._outputs) > 1 else None
        return self._outputs.pop(part)


@torch.no_grad()
def quantize(network: PreTrainedModel) -> None:
    """All else runs in float32. The matrices stay mapped from their file, for the draws and the embedding to read."""
    done: set[nn.Module] = set()
    for module in network.modules():
        for names in _SIDE_BY_SIDE:
            layers = [getattr(module, name, None) for name in names]
            own = [layer for layer in layers if type(layer) is nn.Linear]
            if (
                len(own) == len(names)
                and len({(layer.in_features, layer.bias is None) for layer in own}) == 1
            ):
                shared = _SharedProduct(own)
                for part, layer in enumerate(own):
                    layer.forward = partial(shared, part)  # type: ignore[method-assign]
                done.update(own)
        if isinstance(module, nn.Embedding):
            module.register_forward_hook(lambda _, __, embedded: embedded.float())
        elif not isinstance(module, nn.Linear | Conv1D):
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.float()
        elif module not in done:
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            module.forward = Int8Product(weight, module.bias)  # type: ignore[method-assign]
