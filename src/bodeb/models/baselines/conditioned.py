"""A stock causal LM with a vector added to every input embedding, for training and for cached decoding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from bodeb.models.attention import AttentionLayer, Sequences, attend
from bodeb.models.baselines.noise import LineNoise, Noise
from bodeb.models.baselines.ragged import Texts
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
    """`offsets` gives each prompt's vector. Each line has its own keys and values."""

    def __init__(self, network: Network, offsets: Callable[[Texts, Noise], Tensor]) -> None:
        self._network, self._offsets_for = network, offsets
        self._offsets: dict[Line, Tensor] = {}
        self._caches: dict[Line, dict[int, Tensor]] = {}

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
            self._caches |= {line: {} for line in fresh}
            self._prompts = Sequences([len(line.prompt) for line in fresh], device)
        self._running, self._fresh = running, fresh
        new = Texts([line.tokens[-1:] for line in running] + [line.prompt for line in fresh], device)
        earlier = new.ids.new_tensor([line.length - 1 for line in running] + [0] * len(fresh))
        with adding(self._network, new.repeated(torch.stack(list(self._offsets.values())))):
            return self._network.run(new.ids, new.positions + new.repeated(earlier), self._attend, new.lasts)

    def _attend(self, layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        count, both, results = len(self._running), torch.stack([k, v]), []
        for row, line in enumerate(self._running):
            cache = self._caches[line][layer.index]
            cache[:, :, line.length - 1] = both[:, :, row]
            keys, values = cache[
                :, None, :, max(0, line.length - (layer.window or line.length)) : line.length
            ]
            # Heads that share a key stand in for a sequence of queries.
            queries = q[:, row].unflatten(0, (1, len(k), -1))
            results.append(attend(layer, queries, keys, values).reshape(1, len(q), -1))
        if self._fresh:
            for line, own in zip(
                self._fresh, both[:, :, count:].split(self._prompts.lengths, 2), strict=True
            ):
                self._caches[line][layer.index] = torch.nn.functional.pad(own, (0, 0, 0, line.most_tokens))
            results.append(self._prompts(layer, q[:, count:], k[:, count:], v[:, count:]))
        return torch.cat(results)
