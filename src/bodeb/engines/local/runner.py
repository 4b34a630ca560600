"""One pass of a causal language model: every running line's last token, and a piece of the waiting prompts."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from bodeb.baselines.cvae import Cvae
from bodeb.bayes.draws import Draws
from bodeb.engines.local.cache import BLOCK, BlockCache, blocks_for, most_blocks
from bodeb.engines.local.line_draws import LineDraws, read_at_once
from bodeb.engines.local.paged import PagedAttention, Stretch
from bodeb.engines.local.scheduler import Runner
from bodeb.engines.local.stepped import read_by_steps
from bodeb.models.attention import AttentionLayer, any_shape_kernels
from bodeb.models.line import Line
from bodeb.models.network import Network
from bodeb.support.errors import BodebError

_MOST_WINDOWS = 1024


def _empty_store(network: Network, memory: int, window: int) -> Tensor:
    """As many blocks as fit in `memory` bytes. One token goes through the network, to show the keys' shape."""
    keys: list[Tensor] = []

    def probe(layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys.append(k)
        return q.transpose(0, 1)

    zero = torch.zeros(1, dtype=torch.long, device=network.device)
    network.run(zero, zero, probe)
    kv_heads, _, dim = keys[0].shape
    blocks = min(memory // (2 * BLOCK * len(keys) * keys[0].nbytes), _MOST_WINDOWS * blocks_for(window))
    return keys[0].new_empty(len(keys), 1 + blocks, BLOCK, 2, kv_heads, dim)


class BlockRunner(Runner):
    """For any network that can be packed."""

    @torch.inference_mode()
    def __init__(
        self, network: Network, draws: Draws | None, memory: int, window: int, latent: Cvae | None = None
    ) -> None:
        self.network, self.draws, self._latent = network, LineDraws(draws), latent
        self.is_random = bool(draws or latent)
        self.cache = BlockCache(_empty_store(network, memory, window), spare_tokens=window)
        self.piece = 1024 if network.device.type == "cpu" else 16384
        """The most prompt tokens in a pass, and so the longest that running replies wait."""
        self._logits: dict[Line, Tensor] = {}
        self._vectors: dict[Line, Tensor] = {}

    def favour_latency(self) -> None:
        """For many users: keep all their blocks while there is room, and read prompts in smaller pieces."""
        self.cache.spare_tokens, self.piece = self.cache.capacity * BLOCK, self.piece // 4

    def admit(self, lines: list[Line]) -> bool:
        if (needed := sum(map(most_blocks, lines))) > self.cache.capacity:
            raise BodebError(
                f"this conversation and its reply need {needed * BLOCK:,} tokens of cache, which holds "
                f"{self.cache.capacity * BLOCK:,}. Raise --cache-memory, or lower --context-limit."
            )
        # A latent depends on the whole prompt, and reaches every token.
        return self.cache.admit(lines, [(line.draw, self._latent and line.prompt) for line in lines])

    def release(self, line: Line) -> None:
        self.cache.release(line)
        self._logits.pop(line, None)
        self._vectors.pop(line, None)

    def advance(self, lines: list[Line]) -> dict[Line, Tensor]:
        cache = self.cache
        counts, twins = self._plan([line for line in lines if self._unread(line)])
        if counts:
            self._logits |= dict(zip(counts, self._run(counts), strict=True))
        for line, count in counts.items():
            cache.commit(line, count)
        for twin, source in twins.items():
            if not self._unread(source):
                cache.fork(source, twin)
                self._logits[twin] = self._logits[source]
        return {line: self._logits[line] for line in lines if not self._unread(line)}

    def read(self, lines: list[Line]) -> Tensor:
        if self._latent:
            return read_by_steps(self, lines)
        return read_at_once(self.network, self.draws, lines)

    def _unread(self, line: Line) -> int:
        return line.length - self.cache.tables[line].filled

    def _plan(self, lines: list[Line]) -> tuple[dict[Line, int], dict[Line, Line]]:
        """How many tokens each line reads, and the lines that need not, as another has the same content.

        The shortest prompts come first, so that no one waits for another's long one. A prompt whose next block is
        being read for another waits a pass, and then finds it in the cache.
        """
        for line in lines:
            self.cache.reuse(line)
        counts: dict[Line, int] = {}
        twins: dict[Line, Line] = {}
        sources: dict[object, Line] = {}
        room, in_hand = self.piece, set[bytes]()
        for line in sorted(lines, key=self._unread):
            if (source := sources.setdefault(self.cache.content(line), line)) is not line:
                twins[line] = source
            elif line.tokens or (room > 0 and in_hand.isdisjoint(self.cache.unread_keys(line)[:1])):
                in_hand.update(self.cache.unread_keys(line))
                counts[line] = self._unread(line) if line.tokens else min(self._unread(line), room)
                room -= 0 if line.tokens else counts[line]
                self.cache.prepare(line, counts[line])
        return counts, twins

    def _run(self, counts: dict[Line, int]) -> Tensor:
        """(lines, vocabulary): the logits after the last token that each line reads."""
        lines, stretches = list(counts), []
        for line, count in counts.items():
            table = self.cache.tables[line]
            stretches.append(
                Stretch(table.blocks, table.filled, line.ids(table.filled, table.filled + count))
            )
        attention = PagedAttention(self.cache.store, stretches)
        sizes = torch.tensor(list(counts.values()), device=self.network.device)
        self.draws.prepare(lines)
        self.draws.assign(torch.repeat_interleave(sizes) if max(counts.values()) > 1 else None, None)
        with any_shape_kernels(), self._with_latents(lines, sizes):
            return self.network.run(attention.ids, attention.positions, attention, sizes.cumsum(0) - 1)

    def _with_latents(self, lines: list[Line], sizes: Tensor) -> AbstractContextManager[object]:
        if not self._latent:
            return nullcontext()
        if fresh := [line for line in lines if line not in self._vectors]:
            self._vectors |= zip(fresh, self._latent.conditioning(fresh), strict=True)
        vectors = torch.stack([self._vectors[line] for line in lines])
        return self.network.adding(vectors.repeat_interleave(sizes, 0))
