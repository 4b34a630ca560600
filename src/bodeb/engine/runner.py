"""One pass of a causal language model: every running line's last token, and a piece of the waiting prompts."""

from contextlib import nullcontext

import torch
from torch import Tensor

from bodeb.bayes.draws import Draws
from bodeb.engine.cache import BLOCK, BlockCache, blocks_for, most_blocks
from bodeb.engine.graphs import Graphs, can_record
from bodeb.engine.line_draws import LineDraws, read_at_once
from bodeb.engine.paged import PagedAttention, Stretch, lay_out
from bodeb.engine.stepped import read_by_steps
from bodeb.models.attention import AttentionLayer, any_shape_kernels
from bodeb.models.network import Network
from bodeb.models.protocol import Conditioned, Line
from bodeb.support.errors import BodebError

# A graph pads every line to the longest. Past this many tokens in all, an ordinary pass is the cheaper.
_MOST_PADDED = 1 << 18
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


class BlockRunner:
    """A `Runner` for any network that can be packed."""

    @torch.inference_mode()
    def __init__(
        self,
        network: Network,
        draws: Draws | None,
        memory: int,
        window: int,
        latent: Conditioned | None = None,
    ) -> None:
        self.network, self.draws, self._latent = network, LineDraws(draws), latent
        self.is_random = bool(draws or latent)
        self.cache = BlockCache(_empty_store(network, memory, window), spare_tokens=window)
        self.graphs = Graphs(network.device) if can_record(network) else None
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
        self.draws.release(line)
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
        lines, tables = list(counts), self.cache.tables
        stretches = [
            Stretch(
                tables[line].blocks,
                tables[line].filled,
                line.ids(tables[line].filled, tables[line].filled + n),
            )
            for line, n in counts.items()
        ]
        slots = self.draws.prepare(lines)
        rows, width = (_power_of_two(n) for n in (len(lines), max(len(each.blocks) for each in stretches)))
        graphs = self.graphs if max(counts.values()) == 1 and rows * width * BLOCK <= _MOST_PADDED else None
        padding = rows - len(lines) if graphs else 0
        stretches += [Stretch([0], 0, [0])] * padding
        slot_of, sizes = (
            torch.tensor(slots + [0] * padding),
            torch.tensor([len(each.ids) for each in stretches]),
        )
        inputs = [
            slot_of.repeat_interleave(sizes),
            slot_of,
            sizes.cumsum(0) - 1,
            self._added_to_embeddings(lines, padding).repeat_interleave(sizes.to(self.network.device), 0),
            *lay_out(stretches, width if graphs else None),
        ]
        if graphs:
            return graphs.run(self._forward, inputs, self.draws.state)[: len(lines)]
        return self._forward([each.to(self.network.device) for each in inputs])

    def _added_to_embeddings(self, lines: list[Line], padding: int) -> Tensor:
        """(lines + padding, width), where the width is 0 for a model with no latent."""
        if not self._latent:
            return torch.empty(len(lines) + padding, 0, device=self.network.device)
        if fresh := [line for line in lines if line not in self._vectors]:
            self._vectors |= dict(zip(fresh, self._latent.conditioning(fresh), strict=True))
        return torch.stack([self._vectors[line] for line in lines + lines[:1] * padding])

    def _forward(self, inputs: list[Tensor]) -> Tensor:
        """The whole of a step's work on the device, which is the same whether or not a graph records it."""
        slot_of_token, slot_of_line, lasts, added, *layout = inputs
        attention = PagedAttention(self.cache.store, layout)
        self.draws.assign(slot_of_token, slot_of_line)
        with any_shape_kernels(), self.network.adding(added) if self._latent else nullcontext():
            return self.network.run(attention.ids, attention.positions, attention, lasts)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
