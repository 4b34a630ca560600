"""8-bit weights on a CPU, multiplied by oneDNN's integer kernels.

Each row of weights has its own scale, and so has each row of inputs, so that no reply depends on its neighbours.
Inputs have a few huge features, beside which 8 bits would lose the rest. So they get 14, as two rows of 7:

    x / scale + 8192 = 128 * high + low

Reading the weights is what takes the time, and the two rows share that. With 7 bits no sum saturates on AVX2.
"""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from bodeb.support.errors import BodebError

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


def _has_kernels() -> bool:
    try:
        Int8Product(torch.ones(2, 4), None)(torch.ones(1, 4))
    except (AttributeError, RuntimeError):
        return False
    return True


@torch.no_grad()
def quantize(network: PreTrainedModel) -> None:
    """All else runs in float32. The matrices stay mapped from their file, for the draws and the embedding to read."""
    if not _has_kernels():
        raise BodebError(
            "--dtype int8 needs oneDNN, which this build of torch lacks, as on Apple silicon. Leave it out, or run "
            "the model as a GGUF file: bodeb export MODEL --out DIR --format gguf --dtype int8"
        )
    for module in network.modules():
        if isinstance(module, nn.Embedding):
            module.register_forward_hook(lambda _, __, embedded: embedded.float())
        elif not isinstance(module, nn.Linear | Conv1D):
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.float()
        else:
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            module.forward = Int8Product(weight, module.bias)  # type: ignore[method-assign]
