"""Pair systems' replies context by context, in whatever order their files hold them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from bodeb.scoring.measurement import Rows
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import draw_groups
from bodeb.scoring.words import words
from bodeb.support.errors import BodebError

_TELLING_LETTERS = 40
"""Two neighbouring turns this long are taken to belong to one dialogue wherever they appear."""

Key = tuple[str, int]
"""A context's letters, and which of its appearances in the file this is."""


@dataclass(frozen=True)
class Aligned:
    draws: dict[str, list[list[Reply]]]
    """By system, then by context. Every system's replies carry the same context and references."""
    dialogue: Rows
    """Each context's dialogue, numbered from 0."""
    notes: list[str]


def align(systems: Mapping[str, Sequence[Reply]], *, shared_only: bool) -> Aligned:
    keyed = {name: _by_context(replies) for name, replies in systems.items()}
    first, *_ = keyed.values()
    shared = [key for key in first if all(key in each for each in keyed.values())]
    notes = []
    if any(len(each) != len(shared) for each in keyed.values()):
        counts = ", ".join(f"{name} has {len(each):,}" for name, each in keyed.items())
        can_match = any(letters for letters, _ in shared)
        if not (shared_only and can_match):
            fix = ", or add --shared-only" if can_match else ""
            raise BodebError(
                f"The files do not answer the same contexts: {counts}, and they share {len(shared):,}. "
                f"Generate from one corpus with one --limit{fix}."
            )
        notes.append(f"Only the {len(shared):,} contexts in every file are compared ({counts}).")

    common = [_fullest([each[key][0] for each in keyed.values()]) for key in shared]
    draws = {
        name: [
            [replace(draw, context=like.context, references=like.references) for draw in each[key]]
            for key, like in zip(shared, common, strict=True)
        ]
        for name, each in keyed.items()
    }
    return Aligned(draws, dialogue_numbers(common), notes)


def dialogue_numbers(replies: Sequence[Reply]) -> Rows:
    """By `dialogue_id`; without one, contexts that share a telling pair of turns are one dialogue."""
    from scipy.cluster.hierarchy import DisjointSet

    dialogues = DisjointSet(range(len(replies)))
    first_with: dict[object, int] = {}
    for row, reply in enumerate(replies):
        for mark in _marks(reply):
            dialogues.merge(row, first_with.setdefault(mark, row))
    return np.unique([dialogues[row] for row in range(len(replies))], return_inverse=True)[1]


def _marks(reply: Reply) -> list[object]:
    if reply.dialogue_id is not None:
        return [reply.dialogue_id]
    turns = [_letters([turn]) for turn in (*reply.context, *reply.references[:1])]
    pairs = [pair for pair in pairwise(turns) if len(pair[0]) + len(pair[1]) >= _TELLING_LETTERS]
    openings = [tuple(turns[:2])] if reply.context and len(turns) > 1 else []
    long_turns = [(turn,) for turn in turns[:1] if len(turn) >= _TELLING_LETTERS]
    return [*pairs, *openings, *long_turns]


def _letters(texts: Sequence[str]) -> str:
    """Equal for cased, lower-cased and tokenised copies of a text."""
    return "".join(words(" ".join(texts))).replace("'", "") or "".join(texts)


def _by_context(replies: Sequence[Reply]) -> dict[Key, list[Reply]]:
    groups = draw_groups(replies)
    usual = Counter(map(len, groups)).most_common(1)[0][0]
    # Without dialogue ids, a context that the corpus holds twice looks like one with twice the draws.
    contexts = sorted(
        group[start : start + size]
        for group in groups
        for size in [len(group) if len(group) % usual else usual]
        for start in range(0, len(group), size)
    )
    seen: Counter[str] = Counter()
    keyed = {}
    for rows in contexts:
        letters = _letters(replies[rows[0]].context)
        keyed[letters, seen[letters]] = [replies[row] for row in rows]
        seen[letters] += 1
    return keyed


def _fullest(copies: list[Reply]) -> Reply:
    """The first file's context, with the references and dialogue id of the first file that has them."""
    return replace(
        copies[0],
        references=next((copy.references for copy in copies if copy.references), ()),
        dialogue_id=next((copy.dialogue_id for copy in copies if copy.dialogue_id is not None), None),
    )
