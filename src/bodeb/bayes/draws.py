"""Weight draws for generation: a batch in which every row has its own (Wen et al., "Flipout", 2018).

The noise seed fixes one matrix D = sigma * eps for each layer. A row's seed fixes sign vectors s and r:

    y = x @ mu + ((x * s) @ D) * r          # equals x @ (mu + D * outer(s, r))

The means are never changed, and nothing here reads global random state.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from bodeb.bayes.linear import Layer, affine, in_blocks, in_by_out, is_linear
from bodeb.bayes.scales import StoredScales
from bodeb.support.errors import BodebError
from bodeb.support.int8 import Int8Product
from bodeb.support.seeds import derive_seed


@dataclass
class _NoisyLayer:
    name: str
    layer: Layer
    inputs: slice
    """Where s lies in a row's signs."""
    outputs: slice
    """Where r lies."""
    at_mean: Callable[[Tensor], Tensor]
    """The layer's own `forward`."""
    weight_noise: Tensor | None = None
    bias_noise: Tensor | None = None
    int8_noise: Int8Product | None = None
    """In place of those two, where the means are 8-bit too."""
    dense: tuple[Tensor, Tensor | None] | None = None


@dataclass(frozen=True)
class DrawRows:
    """Whose draw each input of a forward pass belongs to."""

    signs: Tensor
    """(rows, Draws.width)."""
    of_tokens: Tensor | None = None
    """(tokens,) indices into `signs`. None: one row a token, or one row for all."""
    of_outputs: Tensor | None = None
    """The same for the layers that run only where logits are wanted."""
    exempt: Layer = None
    """A layer that stays at its mean, unless it is the only Bayesian one."""


def _random_signs(seeds: list[int], width: int, like: Tensor) -> Tensor:
    """The bits of each seed's SplitMix64 stream. Integer arithmetic gives the same on every device and version."""

    def signed(constant: int) -> int:
        return (constant + 2**63) % 2**64 - 2**63

    def mixed(z: Tensor) -> Tensor:
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            z = (z ^ ((z >> shift) & ((1 << (64 - shift)) - 1))) * signed(factor)
        return z

    starts = mixed(torch.tensor([signed(seed) for seed in seeds], device=like.device))
    counts = torch.arange(1, width // 64 + 1, device=like.device)
    octets = mixed(starts[:, None] + counts * signed(0x9E3779B97F4A7C15)).view(torch.uint8)
    bits = (octets[..., None] >> torch.arange(8, dtype=torch.uint8, device=like.device)) & 1
    return bits.flatten(1).to(like.dtype).mul_(2).sub_(1)


class Draws:
    """Gives a network's Bayesian layers a `forward` that applies the current draws, or none."""

    def __init__(self, network: nn.Module, scales: StoredScales, *, int8: bool = False) -> None:
        self._scales, self._int8 = scales, int8
        self._noise_seed: int | None = None
        self._rows: DrawRows | None = None
        self._one: Tensor | None = None
        self._dense = False
        self._layers: list[_NoisyLayer] = []
        self.width = 0
        stored = {name.rpartition(".")[0] for name in scales.parameter_names()}
        modules = dict(network.named_modules())
        # By name, so that a draw does not depend on the order in which a library builds its modules.
        for name in sorted(stored):
            if name not in modules or not is_linear(modules[name]):
                raise BodebError(
                    f"{scales.path}: the model has no layer {name}. Copy the whole model folder again."
                )
            layer: Layer = modules[name]
            inputs, outputs = in_by_out(layer, layer.weight).shape
            self._layers.append(
                _NoisyLayer(name, layer, self._allot(inputs), self._allot(outputs), layer.forward)
            )
            layer.forward = partial(self._forward, self._layers[-1])

    def _allot(self, signs: int) -> slice:
        """Each vector starts on a multiple of 64, which lets a GPU read it with wide loads."""
        start = self.width
        self.width += -(-signs // 64) * 64
        return slice(start, start + signs)

    @torch.inference_mode()
    def set_noise(self, noise_seed: int) -> None:
        """Make D. The normals come from the CPU's generator, so that every device gets the same draw."""
        if noise_seed == self._noise_seed:
            return
        self._noise_seed = None
        for noisy in self._layers:
            layer = noisy.layer
            weight = self._noise(f"{noisy.name}.weight", layer.weight, noise_seed)
            bias = None if layer.bias is None else self._noise(f"{noisy.name}.bias", layer.bias, noise_seed)
            if self._int8:
                noisy.int8_noise = Int8Product(in_by_out(layer, weight).T, bias)
            else:
                noisy.weight_noise, noisy.bias_noise = weight, bias
        self._noise_seed = noise_seed

    def _noise(self, name: str, mean: Tensor, noise_seed: int) -> Tensor:
        noise = self._scales.sigma(name, mean).contiguous()
        generator = torch.Generator().manual_seed(derive_seed(noise_seed, name))
        for block in noise.view(-1).split(1 << 20):
            block.mul_(torch.randn(len(block), generator=generator))
        return noise.to(mean) if mean.is_contiguous() else torch.empty_like(mean).copy_(noise)

    def signs(self, seeds: list[int], scales: list[float] | None = None) -> Tensor:
        """(len(seeds), width) of +1 and -1, on the network's device. A scale multiplies r, and so the noise."""
        signs = _random_signs(seeds, self.width, self._layers[0].layer.weight)
        signs = signs.float() if self._int8 else signs
        if scales and any(scale != 1 for scale in scales):
            factors = signs.new_tensor(scales)[:, None]
            for noisy in self._layers:
                signs[:, noisy.outputs] *= factors
        return signs

    def use_rows(self, rows: DrawRows | None) -> None:
        """Apply a draw for each row, or with None the mean."""
        self._rows, self._dense = rows, False

    @torch.inference_mode()
    def use_one(self, signs: Tensor | None) -> None:
        """Apply one draw, (width,), or else the last, to everything. Made dense, it costs nothing more a token."""
        if signs is not None:
            self._one = signs
            # In bfloat16 or int8, mean + noise would round small noise away.
            for noisy in self._layers if signs.dtype == torch.float32 and not self._int8 else ():
                noisy.dense = self._made_dense(noisy, signs, noisy.dense[0] if noisy.dense else None)
        assert self._one is not None
        self._rows, self._dense = DrawRows(self._one[None]), True

    def dense_parameters(self, signs: Tensor) -> dict[str, Tensor]:
        """One draw as ordinary parameters, by name."""
        drawn = {}
        for noisy in self._layers:
            weight, bias = self._made_dense(noisy, signs)
            drawn[f"{noisy.name}.weight"] = weight
            if bias is not None:
                drawn[f"{noisy.name}.bias"] = bias
        return drawn

    @staticmethod
    @torch.inference_mode()
    def _made_dense(
        noisy: _NoisyLayer, signs: Tensor, weight: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        layer, s, r = noisy.layer, signs[noisy.inputs], signs[noisy.outputs]
        assert noisy.weight_noise is not None
        weight = torch.empty_like(layer.weight) if weight is None else weight
        of_rows, of_columns = (r, s) if isinstance(layer, nn.Linear) else (s, r)
        matrices = [weight, layer.weight, noisy.weight_noise]
        if not weight.is_contiguous():  # blocks must follow the memory
            matrices, of_rows, of_columns = [matrix.T for matrix in matrices], of_columns, of_rows
        for out, mean, noise, row_signs in in_blocks(*matrices, of_rows[:, None]):
            torch.addcmul(mean, noise * of_columns, row_signs, out=out)
        return weight, None if noisy.bias_noise is None else layer.bias + noisy.bias_noise * r

    def _forward(self, noisy: _NoisyLayer, x: Tensor) -> Tensor:
        layer, rows = noisy.layer, self._rows
        if rows is None or (rows.exempt is layer and len(self._layers) > 1):
            return noisy.at_mean(x)
        if self._dense and noisy.dense:
            return affine(layer, x, *noisy.dense)
        flat = x.flatten(0, -2)
        s, r = rows.signs[:, noisy.inputs], rows.signs[:, noisy.outputs]
        owners = (
            rows.of_tokens
            if rows.of_tokens is not None and len(flat) == len(rows.of_tokens)
            else rows.of_outputs
        )
        if owners is not None:
            s, r = s.index_select(0, owners), r.index_select(0, owners)
        if noisy.int8_noise:
            return noisy.at_mean(x).addcmul(noisy.int8_noise(flat * s).view(*x.shape[:-1], -1), r)
        assert noisy.weight_noise is not None
        y = affine(layer, flat * s, noisy.weight_noise, noisy.bias_noise)
        if y.is_cpu and y.dtype == torch.float32:
            return affine(layer, flat, layer.weight, layer.bias).addcmul_(y, r).unflatten(0, x.shape[:-1])
        y = y.mul_(r) if layer.bias is None else torch.addcmul(layer.bias, y, r, out=y)
        # The mean's product comes last, so that in bfloat16 the sum is rounded once, with the noise in it.
        return y.addmm_(flat, in_by_out(layer, layer.weight)).unflatten(0, x.shape[:-1])
