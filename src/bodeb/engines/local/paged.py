"""Attention over the block cache, for a pass that holds the next tokens of many lines, end to end.

A layer makes one batched call, on keys gathered from the blocks. Lines that share most of their blocks form a
*pack*, which gathers them once. Only where padding would cost more than a second call is the batch divided.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bodeb.engines.local.cache import BLOCK, blocks_for
from bodeb.models.attention import AttentionLayer, attend

# Work is counted in blocks times queries. Gathering a block costs as much as this many queries, and a call this much.
_GATHERING, _CALL = 8, 1024
_UNSEEN = 1 << 40


class Stretch(NamedTuple):
    """The part of one line that a pass reads."""

    blocks: list[int]
    start: int
    ids: list[int]


@dataclass
class _Pack:
    columns: dict[int, int] = field(default_factory=dict)
    """Each block's place among the gathered ones."""
    members: list[tuple[list[int], range]] = field(default_factory=list)
    """Each line's blocks, and where its tokens lie in the pass."""
    queries: int = 0

    def add(self, blocks: list[int], tokens: range) -> None:
        for block in blocks:
            self.columns.setdefault(block, len(self.columns))
        self.members.append((blocks, tokens))
        self.queries += len(tokens)

    def suits(self, blocks: list[int], queries: int) -> bool:
        together = _work(len(self.columns.keys() | blocks), self.queries + queries)
        return together <= _work(len(self.columns), self.queries) + _work(len(blocks), queries)


def _work(blocks: int, queries: int) -> int:
    return blocks * (queries + _GATHERING)


def _packs(stretches: list[Stretch]) -> list[_Pack]:
    packs: list[_Pack] = []
    by_first_block: dict[int, _Pack] = {}
    first = 0
    for blocks, start, ids in stretches:
        blocks, pack = blocks[: blocks_for(start + len(ids))], by_first_block.get(blocks[0])
        if not (pack and pack.suits(blocks, len(ids))):
            packs.append(pack := _Pack())
            by_first_block[blocks[0]] = pack
        pack.add(blocks, range(first, first + len(ids)))
        first += len(ids)
    return packs


def _calls(packs: list[_Pack]) -> list[list[_Pack]]:
    calls: list[list[_Pack]] = []
    widest = most = needed = 0
    for pack in sorted(packs, key=lambda pack: (-pack.queries, -len(pack.columns))):
        own, widest = _work(len(pack.columns), pack.queries), max(widest, len(pack.columns))
        if not calls or _work(widest, most) * (len(calls[-1]) + 1) - needed - own > _CALL:
            calls.append([])
            widest, most, needed = len(pack.columns), pack.queries, 0
        calls[-1].append(pack)
        needed += own
    return calls


def _lay_out(stretches: list[Stretch]) -> list[NDArray[np.int64]]:
    """A pass as arrays of integers.

    For each token: its id, its position, its place in the store, and its place among the calls' results. Then for
    each call: the blocks (packs, blocks), the tokens that ask (packs, queries), and the position at which each
    block begins for each of them (packs, queries, blocks).
    """
    tokens = [
        (token, position, blocks[position // BLOCK] * BLOCK + position % BLOCK, 0)
        for blocks, start, ids in stretches
        for position, token in enumerate(ids, start)
    ]
    arrays, results = [np.array(tokens, np.int64).T.copy()], 0
    for call in _calls(_packs(stretches)):
        shape = (len(call), call[0].queries, max(len(pack.columns) for pack in call))
        blocks, asking = np.zeros(shape[::2], np.int64), np.zeros(shape[:2], np.int64)
        begins = np.full(shape, _UNSEEN)
        for at, pack in enumerate(call):
            blocks[at, : len(pack.columns)], query = list(pack.columns), 0
            for own, span in pack.members:
                asking[at, query : query + len(span)] = span
                columns = [pack.columns[block] for block in own]
                begins[at, query : query + len(span)][:, columns] = np.arange(len(own)) * BLOCK
                arrays[0][3, span] = results + query + np.arange(len(span))
                query += len(span)
            asking[at, query:], begins[at, query:] = asking[at, 0], begins[at, 0]  # padding asks again
            results += shape[1]
        arrays += [blocks, asking, begins]
    return arrays


class PagedAttention:
    """An `Attention` for one pass."""

    def __init__(self, store: Tensor, stretches: list[Stretch]) -> None:
        self._store, arrays = store, _lay_out(stretches)
        self._in_order = np.array_equal(arrays[2].flatten(), np.arange(arrays[0].shape[1]))
        """Whether the queries already lie as the one call wants them, as they do in most steps."""
        layout = [torch.from_numpy(each).to(store.device) for each in arrays]
        self.ids, self.positions, self._places, self._results = layout[0]
        self._calls = list(zip(layout[1::3], layout[2::3], layout[3::3], strict=True))
        self._masks: dict[int | None, list[Tensor]] = {}

    def _mask(self, asking: Tensor, begins: Tensor, window: int | None, q: Tensor, group: int) -> Tensor:
        keys = (begins[..., None] + torch.arange(BLOCK, device=q.device)).flatten(2)
        behind = self.positions[asking][..., None] - keys
        hidden = (behind < 0) | (behind >= (window or _UNSEEN))
        mask = q.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return mask[:, None] if asking.shape[1] == 1 else mask.repeat_interleave(group, 1)[:, None]

    def __call__(self, layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        store, (kv_heads, _, dim), group = self._store[layer.index], k.shape, len(q) // len(k)
        new = torch.stack([k.transpose(0, 1), v.transpose(0, 1)], 1)
        store.flatten(0, 1).index_copy_(0, self._places, new)
        if layer.window not in self._masks:
            self._masks[layer.window] = [
                self._mask(*call[1:], layer.window, q, group) for call in self._calls
            ]
        results, by_token = [], q.transpose(0, 1)
        for (blocks, asking, _), mask in zip(self._calls, self._masks[layer.window], strict=True):
            packs = len(blocks)
            gathered = store.index_select(0, blocks.flatten()).view(packs, -1, 2, kv_heads, dim)
            keys, values = gathered.permute(2, 0, 3, 1, 4)
            queries = by_token if self._in_order else by_token.index_select(0, asking.flatten())
            # Heads that share a key stand in for further queries.
            queries = queries.reshape(packs, -1, kv_heads, group, dim).transpose(1, 2).flatten(2, 3)
            result = attend(layer, queries, keys, values, mask)
            results.append(result.unflatten(2, (-1, group)).transpose(1, 2).reshape(-1, len(q), dim))
        return results[0] if self._in_order else torch.cat(results).index_select(0, self._results)
