"""Which tokens each update sees. The order is a pure function of the seed, so resuming only has to count."""

import math
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle, islice, pairwise

import numpy as np
from numpy.typing import NDArray

from bodeb.support.seeds import derive_seed
from bodeb.training.tokens import Sequence, TokenStore, reply_starts

SET_SIZE = 16
OPENING = 20
"""What a reply is about is settled within so many tokens. Leaving the rest unscored keeps a model's own manner."""


@dataclass(frozen=True)
class Update:
    read: Callable[[], list[Sequence]]
    """Deferred, so that skipping the updates before a checkpoint reads no tokens."""
    epochs_done: float
    """After this update."""


def _shuffled(store: Sized, *seed: object) -> list[int]:
    return np.random.default_rng(derive_seed("order", *seed)).permutation(len(store)).tolist()


def _read(store: TokenStore, indices: list[int]) -> list[Sequence]:
    return [store[index] for index in indices]


def by_tokens(store: TokenStore, tokens: int, seed: int) -> Iterator[Update]:
    for epoch in count():
        taken: list[int] = []
        seen = mark = 0
        for index in _shuffled(store, seed, epoch):
            taken.append(index)
            seen += int(store.lengths[index])
            if seen - mark >= tokens or seen == store.total_tokens:
                yield Update(partial(_read, store, taken), epoch + seen / store.total_tokens)
                taken, mark = [], seen


def by_sets(store: TokenStore, tokens: int, separators: set[int], seed: int) -> Iterator[Update]:
    """All replies to a prompt are in one update. A small set is repeated, so that every prompt weighs alike."""
    by_prompt: dict[bytes, list[Sequence]] = {}
    for index in range(len(store)):
        whole = single_replies(store[index], separators)[-1]  # any before it are the prompt's history
        start = int(whole.scored.argmax())
        opening = Sequence(whole.ids[: start + OPENING], whole.scored[: start + OPENING])
        by_prompt.setdefault(whole.ids[:start].tobytes(), []).append(opening)
    sets = [list(islice(cycle(own), SET_SIZE)) for own in by_prompt.values()]
    for epoch in count():
        taken: list[Sequence] = []
        for done, index in enumerate(_shuffled(sets, seed, epoch), 1):
            taken += sets[index]
            if sum(len(each.ids) for each in taken) >= tokens or done == len(sets):
                yield Update(taken.copy, epoch + done / len(sets))
                taken = []


def by_replies(store: TokenStore, replies: int, separators: set[int], seed: int) -> Iterator[Update]:
    """A dialogue that straddles two updates is in both, with different replies scored."""

    def read(parts: list[tuple[int, int, int]]) -> list[Sequence]:
        sequences = []
        for index, first, stop in parts:
            whole = store[index]
            bounds = [*reply_starts(whole.scored, whole.ids, separators), len(whole.ids)]
            whole.scored[: bounds[first]] = False
            sequences.append(Sequence(whole.ids[: bounds[stop]], whole.scored[: bounds[stop]]))
        return sequences

    total = int(store.replies.sum())
    for epoch in count():
        parts: list[tuple[int, int, int]] = []
        seen = 0
        for index in _shuffled(store, seed, epoch):
            first, held = 0, int(store.replies[index])
            while first < held:
                stop = min(held, first + replies - seen % replies)
                parts.append((index, first, stop))
                seen, first = seen + stop - first, stop
                if seen % replies == 0 or seen == total:
                    yield Update(partial(read, parts), epoch + seen / total)
                    parts = []


def single_replies(whole: Sequence, separators: set[int]) -> list[Sequence]:
    """For each reply, the sequence up to its end, with that reply alone scored."""
    bounds = [*reply_starts(whole.scored, whole.ids, separators), len(whole.ids)]
    singles = []
    for start, stop in pairwise(bounds):
        end = start + int(whole.scored[start:stop].sum())
        singles.append(Sequence(whole.ids[:end], np.arange(end) >= start))
    return singles


def by_shuffled_replies(store: TokenStore, replies: int, separators: set[int], seed: int) -> Iterator[Update]:
    """For methods that encode each context anew, and so gain nothing from keeping a dialogue together."""
    ends = np.cumsum(store.replies, dtype=np.int64)
    total = int(ends[-1])

    def read(numbers: NDArray[np.int64]) -> list[Sequence]:
        owners = ends.searchsorted(numbers, "right")
        # Counted back from each owner's last reply.
        places = zip(owners.tolist(), (numbers - ends[owners]).tolist(), strict=True)
        return [single_replies(store[owner], separators)[place] for owner, place in places]

    for epoch in count():
        order = np.random.default_rng(derive_seed("order", seed, epoch)).permutation(total)
        for first in range(0, total, replies):
            yield Update(
                partial(read, order[first : first + replies]), epoch + min(1, (first + replies) / total)
            )


def by_chunks(store: TokenStore, tokens: int, length: int, seed: int) -> Iterator[Update]:
    """Olabiyi and Mueller's regime: windows at random offsets of one long text, scored throughout."""
    length = min(length, store.total_tokens)
    chunks = math.ceil(tokens / length)

    def read(step: int) -> list[Sequence]:
        starts = np.random.default_rng(derive_seed("chunks", seed, step)).integers(
            store.total_tokens - length + 1, size=chunks
        )
        return [Sequence(store.span(start, start + length).ids, np.arange(length) > 0) for start in starts]

    for step in count():
        yield Update(partial(read, step), (step + 1) * chunks * length / store.total_tokens)


def by_padded_dialogues(store: TokenStore, tokens: int, length: int, seed: int) -> Iterator[Update]:
    """DLGNet's random informative padding: each dialogue at a random place in a window of other corpus text.

    The text before it ends a conversation and the text after it begins one. Every token is scored.
    """
    ends, windows = np.cumsum(store.lengths, dtype=np.int64), math.ceil(tokens / length)

    def window(index: int, epoch: int) -> Sequence:
        random, ids = np.random.default_rng(derive_seed("padding", seed, epoch, index)), store[index].ids
        if len(ids) >= length:
            start = random.integers(len(ids) - length + 1)
            return Sequence(ids[start : start + length], np.arange(length) > 0)
        # At least one token goes before it, so that its own first token is predicted.
        before, (left, right) = random.integers(1, length - len(ids) + 1), random.choice(ends, 2)
        after = length - len(ids) - before
        padded = [store.wrapped(left - before, left), ids, store.wrapped(right, right + after)]
        return Sequence(np.concatenate(padded), np.arange(length) > 0)

    def read(indices: list[int], epoch: int) -> list[Sequence]:
        return [window(index, epoch) for index in indices]

    for epoch in count():
        order = _shuffled(store, seed, epoch)
        for first in range(0, len(order), windows):
            done = min(1, (first + windows) / len(order))
            yield Update(partial(read, order[first : first + windows], epoch), epoch + done)


def validation_sample(store: TokenStore, tokens: int) -> list[Sequence]:
    """The same for every seed and method."""
    return next(by_tokens(store, tokens, 0)).read()


def micro_batches(sequences: list[Sequence], tokens: int, rank: int, processes: int) -> list[list[Sequence]]:
    """This process's passes. Every process gets as many, padded if need be with one that scores nothing."""
    total = sum(len(sequence.ids) for sequence in sequences)
    each = min(math.ceil(total / (tokens * processes)), math.ceil(len(sequences) / processes))
    parts: list[list[Sequence]] = [[] for _ in range(each * processes)]
    sizes = np.zeros(len(parts), np.int64)
    for sequence in sorted(sequences, key=lambda sequence: -len(sequence.ids)):
        emptiest = int(sizes.argmin())
        parts[emptiest].append(sequence)
        sizes[emptiest] += len(sequence.ids)
    idle = Sequence(sequences[0].ids[:2], np.zeros(2, np.bool_))
    return [part or [idle] for part in parts[rank::processes]]
