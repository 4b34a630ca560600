"""Rows of different lengths, laid end to end. Only attention and convolutions ever see padding."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence


class Ragged:
    """A flat tensor is (tokens, ...), and a padded one (rows, longest, ...). No row is empty."""

    def __init__(self, lengths: list[int], device: torch.device) -> None:
        self.lengths, self.longest = lengths, max(lengths)
        self.counts = torch.tensor(lengths, device=device)
        self.mask = torch.arange(self.longest, device=device) < self.counts[:, None]
        self.owners, self.positions = self.mask.nonzero(as_tuple=True)
        self.firsts = self.counts.cumsum(0) - self.counts
        self.lasts = self.firsts + self.counts - 1
        self._places = self.owners * self.longest + self.positions

    def __len__(self) -> int:
        return len(self.lengths)

    def padded(self, flat: Tensor) -> Tensor:
        grid = flat.new_zeros(len(self) * self.longest, *flat.shape[1:])
        return grid.index_copy_(0, self._places, flat).unflatten(0, (len(self), self.longest))

    def flat(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._places)

    def repeated(self, of_rows: Tensor) -> Tensor:
        """Each row's value at every one of its tokens."""
        return of_rows.index_select(0, self.owners)

    def sums(self, flat: Tensor) -> Tensor:
        return self.padded(flat).sum(1)

    def means(self, flat: Tensor) -> Tensor:
        return self.sums(flat) / self.counts.view(-1, *[1] * (flat.ndim - 1))

    @cached_property
    def packing(self) -> PackedSequence:
        """Flat indices in time order: every row's first token, longest row first, then the second tokens, ..."""
        indices = self.padded(torch.arange(len(self.owners), device=self.owners.device))
        return pack_padded_sequence(
            indices, torch.tensor(self.lengths), batch_first=True, enforce_sorted=False
        )

    def from_time_order(self, packed: Tensor) -> Tensor:
        return packed.index_select(0, self.packing.data.argsort())

    def through(self, rnn: nn.Module, flat: Tensor, initial: Any = None) -> tuple[Tensor, Any]:
        """An RNN's flat outputs, and each row's last states."""
        order, *layout = self.packing
        outputs, last = rnn(PackedSequence(flat.index_select(0, order), *layout), initial)
        return self.from_time_order(outputs.data), last


class Texts(Ragged):
    def __init__(self, rows: Sequence[list[int]], device: torch.device) -> None:
        super().__init__([len(row) for row in rows], device)
        self.rows = rows
        self.ids = torch.tensor(list(chain.from_iterable(rows)), device=device)

    def shifted(self, start: int) -> Tensor:
        """A decoder's inputs: before each token, the one that precedes it."""
        return self.ids.roll(1).index_fill_(0, self.firsts, start)
