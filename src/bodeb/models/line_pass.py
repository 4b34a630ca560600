"""One pass of decoding: running lines' last tokens and whole new prompts, end to end, with a cache for each line."""

from collections.abc import Mapping

import torch
from torch import Tensor

from bodeb.models.attention import AttentionLayer, Sequences, attend
from bodeb.models.network import Network
from bodeb.models.protocol import Line

Cache = tuple[Tensor, ...]
"""For each layer: (keys and values, 1, kv heads, prompt + reply, dim). A line attends to the part it has filled."""


def empty_cache(line: Line, layers: int, keys: Tensor) -> Cache:
    """`keys` is any layer's, (kv heads, tokens, dim)."""
    kv_heads, _, dim = keys.shape
    return keys.new_empty(layers, 2, 1, kv_heads, line.length + line.most_tokens, dim).unbind()


class LinePass:
    def __init__(self, network: Network, running: Mapping[Line, Cache], fresh: list[Line]) -> None:
        self._network, self._running, self._fresh = network, running, fresh
        lengths = [line.length for line in fresh]
        self._prompts = Sequences(lengths, network.device) if fresh else None
        self.counts = self._tensor([1] * len(running) + lengths)
        """The tokens that each line has in the pass."""
        self.new: dict[Line, Cache] = {}
        """The fresh lines' caches, once it has run."""

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._network.device)

    def run(self) -> Tensor:
        """(lines, vocabulary): the logits after each line's last token, the running lines first."""
        running, fresh = self._running, self._fresh
        ids = [line.tokens[-1] for line in running] + [token for line in fresh for token in line.prompt]
        positions = [line.length - 1 for line in running] + [i for line in fresh for i in range(line.length)]
        return self._network.run(
            self._tensor(ids), self._tensor(positions), self._attend, self.counts.cumsum(0) - 1
        )

    def _attend(self, layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        count = len(self._running)
        keys_and_values = torch.stack([k, v])[:, None]
        results = []
        # With one query a line, heads that share a key can stand in for a sequence of queries.
        queries = q[:, :count].transpose(0, 1).unflatten(1, (1, len(k), -1)).unbind()
        for (line, layers), query, new in zip(
            self._running.items(), queries, keys_and_values[:, :, :, :count].unbind(3), strict=True
        ):
            cache, end = layers[layer.index], line.length
            cache.select(3, end - 1).copy_(new)
            seen = min(end, layer.window or end)
            results.append(
                attend(layer, query, *cache.narrow(3, end - seen, seen).unbind()).reshape(1, len(q), -1)
            )
        if self._prompts:
            own = keys_and_values[:, :, :, count:].split(self._prompts.lengths, 3)
            for line, new in zip(self._fresh, own, strict=True):
                if line not in self.new:
                    self.new[line] = empty_cache(line, len(self._network.blocks), k)
                self.new[line][layer.index].narrow(3, 0, line.length).copy_(new)
            results.append(self._prompts(layer, q[:, count:], k[:, count:], v[:, count:]))
        return torch.cat(results)
