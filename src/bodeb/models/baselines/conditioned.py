"""A stock causal LM with a vector added to every input embedding, for training and for cached decoding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from bodeb.models.baselines.noise import LineNoise, Noise
from bodeb.models.baselines.ragged import Texts
from bodeb.models.line_pass import Cache, LinePass
from bodeb.models.network import Network
from bodeb.models.protocol import Line


@contextmanager
def adding(network: Network, offsets: Tensor) -> Iterator[None]:
    """`offsets` is (tokens, width)."""
    with network.stock.get_input_embeddings().register_forward_hook(
        lambda _, __, embedded: embedded + offsets
    ):
        yield


def final_states(network: Network, texts: Texts) -> Tensor:
    """(rows, width): what the head reads at each row's last token."""
    read: list[Tensor] = []
    with network.stock.get_output_embeddings().register_forward_pre_hook(
        lambda _, given: read.append(given[0])
    ):
        network(texts.ids, texts.lengths, texts.lasts)
    return read[0].reshape(len(texts), -1)


class ConditionedStepper:
    """`offsets` gives each prompt's vector."""

    def __init__(self, network: Network, offsets: Callable[[Texts, Noise], Tensor]) -> None:
        self._network, self._offsets_for = network, offsets
        self._offsets: dict[Line, Tensor] = {}
        self._caches: dict[Line, Cache] = {}

    @torch.no_grad()
    def logits(self, running: list[Line], fresh: list[Line]) -> Tensor:
        device = self._network.device
        self._offsets = {line: self._offsets[line] for line in running}
        self._caches = {line: self._caches[line] for line in running}
        if fresh:
            sources = [torch.Generator().manual_seed(line.seed) for line in fresh]
            noise = LineNoise(sources, [line.noise for line in fresh], device)
            offsets = self._offsets_for(Texts([line.prompt for line in fresh], device), noise)
            self._offsets |= dict(zip(fresh, offsets, strict=True))
        one_pass = LinePass(self._network, self._caches, fresh)
        at_tokens = torch.stack(list(self._offsets.values())).repeat_interleave(one_pass.counts, 0)
        with adding(self._network, at_tokens):
            logits = one_pass.run()
        self._caches |= one_pass.new
        return logits
