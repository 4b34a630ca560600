"""Keys and values, in blocks of `BLOCK` tokens that lines share whenever their tokens and weights match.

A full block is found by a hash chained over its line's draw and every token up to its end. One that no line uses
stays until its place is needed. Block 0 is padding, and belongs to no line.
"""

import hashlib
from array import array
from collections import Counter
from dataclasses import dataclass, field

from torch import Tensor

from bodeb.models.line import Line

BLOCK = 16


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK)


def most_blocks(line: Line) -> int:
    """One more than it fills, for its copy of a shared last block."""
    return blocks_for(len(line.prompt) + line.most_tokens) + 1


@dataclass
class BlockTable:
    keys: list[bytes]
    """keys[0] stands for the weights, and keys[n] for those and the first n blocks of tokens."""
    blocks: list[int] = field(default_factory=list)
    filled: int = 0
    """How many tokens have been read."""


class BlockCache:
    def __init__(self, store: Tensor, spare_tokens: int) -> None:
        """`store` is (layers, blocks, BLOCK, 2, kv heads, dim). A CPU pays only for the part that gets used."""
        self.store, self.capacity = store, store.shape[1] - 1
        self.spare_tokens = spare_tokens
        """Once this many lie unused, old blocks are overwritten before more of the store is touched."""
        self.tables: dict[Line, BlockTable] = {}
        self._users: Counter[int] = Counter()
        self._touched = 0
        self._empty: list[int] = []
        self._unused: dict[int, None] = {}  # the least recently used first
        self._by_key: dict[bytes, int] = {}
        self._key_of: dict[int, bytes] = {}
        store[:, 0] = 0

    @property
    def used(self) -> int:
        return len(self._users)

    def admit(self, lines: list[Line], weights: list[object]) -> bool:
        """Every admitted line is sure of blocks to its full length, so that none is ever stopped half way."""
        for line, own in zip(lines, weights, strict=True):
            self.tables[line] = BlockTable([hashlib.blake2b(repr(own).encode()).digest()])
            self.reuse(line)
        owed = sum(most_blocks(line) - len(table.blocks) for line, table in self.tables.items())
        if self.used + owed <= self.capacity:
            return True
        for line in lines:
            self.release(line)
        return False

    def release(self, line: Line) -> None:
        self._let_go(self.tables.pop(line).blocks, keep=line.lasting or not line.noise)

    def content(self, line: Line) -> tuple[object, ...]:
        """Equal for lines with the same weights and tokens, and past their public tokens the same tenant."""
        full, keys = line.length // BLOCK, self.tables[line].keys
        tenant, public = line.tenant
        for index in range(len(keys) - 1, full):
            tokens = array("q", line.ids(index * BLOCK, (index + 1) * BLOCK))
            owner = tenant.encode() if (index + 1) * BLOCK > public else b""
            keys.append(hashlib.blake2b(keys[-1] + tokens.tobytes() + owner).digest())
        return (keys[full], tenant, *line.ids(full * BLOCK, line.length))

    def reuse(self, line: Line) -> None:
        """Skip whatever has been read before. The last token is always read, for its logits."""
        table = self.tables[line]
        self.content(line)
        for index in range(table.filled // BLOCK, (line.length - 1) // BLOCK):
            if (block := self._by_key.get(table.keys[index + 1])) is None:
                break
            self._hold([block])
            self._let_go(table.blocks[index:])
            table.blocks[index:], table.filled = [block], (index + 1) * BLOCK

    def unread_keys(self, line: Line) -> list[bytes]:
        """Of the whole blocks that `reuse` looked for in vain."""
        table = self.tables[line]
        return table.keys[table.filled // BLOCK + 1 : (line.length - 1) // BLOCK + 1]

    def prepare(self, line: Line, tokens: int) -> None:
        """Give the line blocks of its own for its next tokens."""
        table = self.tables[line]
        if table.filled % BLOCK and self._users[shared := table.blocks[table.filled // BLOCK]] > 1:
            table.blocks[table.filled // BLOCK] = self._take(like=shared)
            self._let_go([shared])
        while len(table.blocks) < blocks_for(table.filled + tokens):
            table.blocks.append(self._take())

    def commit(self, line: Line, tokens: int) -> None:
        """Those tokens have been read, so the blocks that they complete can serve others."""
        table = self.tables[line]
        for index in range(table.filled // BLOCK, (table.filled + tokens) // BLOCK):
            if (key := table.keys[index + 1]) not in self._by_key:
                self._by_key[key], self._key_of[table.blocks[index]] = table.blocks[index], key
        table.filled += tokens

    def fork(self, source: Line, twin: Line) -> None:
        """A line with the same content as `source` takes its blocks, in place of reading."""
        theirs, own = self.tables[source], self.tables[twin]
        self._hold(theirs.blocks)
        self._let_go(own.blocks)
        own.blocks, own.filled = list(theirs.blocks), theirs.filled

    def _take(self, like: int | None = None) -> int:
        if self._empty:
            block = self._empty.pop()
        elif self._touched < self.capacity and len(self._unused) * BLOCK <= self.spare_tokens:
            block = self._touched = self._touched + 1
        else:
            block = next(iter(self._unused))
            del self._by_key[self._key_of.pop(block)]
        # Attention multiplies the unfilled places by zero, which would not hide a NaN.
        self.store[:, block] = 0 if like is None else self.store[:, like]
        self._hold([block])
        return block

    def _hold(self, blocks: list[int]) -> None:
        self._users.update(blocks)
        for block in blocks:
            self._unused.pop(block, None)

    def _let_go(self, blocks: list[int], keep: bool = True) -> None:
        """The last block goes first, as it is of no use without those before it."""
        for block in reversed(blocks):
            self._users[block] -= 1
            if self._users[block]:
                continue
            del self._users[block]
            if not keep and block in self._key_of:
                del self._by_key[self._key_of.pop(block)]
            if block in self._key_of:
                self._unused[block] = None
            else:
                self._empty.append(block)
