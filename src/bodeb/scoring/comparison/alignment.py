"""Systems' replies side by side, context by context, in an order that their files' lines play no part in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from bodeb.scoring.comparison.pairing import Pairing, SharedContext, contexts_of, natural
from bodeb.scoring.measurement import Rows
from bodeb.scoring.reply import Reply
from bodeb.scoring.words import words
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed

_TELLING_LETTERS = 40
"""Two neighbouring turns this long are taken to belong to one dialogue wherever they appear."""


@dataclass(frozen=True)
class Aligned:
    draws: dict[str, list[list[Reply]]]
    """By system, then by context. Every system's replies carry the same context and references."""
    dialogue: Rows
    """Each context's dialogue, numbered from 0."""
    as_filed: list[int]
    """The contexts' numbers in the order of the first file, for showing them."""
    notes: list[str]


def align(systems: Mapping[str, Sequence[Reply]], *, shared_only: bool) -> Aligned:
    contexts = {name: contexts_of(replies) for name, replies in systems.items()}
    first, *others = contexts
    shared = contexts[first]
    ambiguous: list[Reply] = []
    for name in others:
        pairing = Pairing(shared, contexts[name])
        shared = sorted(pairing.paired, key=lambda asked: asked.line)
        ambiguous += pairing.ambiguous
        if ambiguous and not (shared_only and shared):
            raise BodebError(
                f"{first} and {name} cannot be paired: a context repeats, and nothing in both files tells the "
                f"repeats apart ({len(ambiguous):,} in all, such as {' / '.join(ambiguous[0].context)[-80:]!r}). "
                "Give every file the same `dialogue_id` or `reference` column"
                + (", or add --shared-only to leave those contexts out." if shared else ".")
            )
    notes = []
    if any(len(each) != len(shared) for each in contexts.values()):
        counts = ", ".join(f"{name} has {len(each):,}" for name, each in contexts.items())
        can_match = any(asked.about.context for asked in shared)
        if not (shared_only and can_match):
            fix = ", or add --shared-only" if can_match else ""
            raise BodebError(
                f"The files do not answer the same contexts: {counts}, and they share {len(shared):,}. "
                f"Generate from one corpus with one --limit{fix}."
            )
        notes.append(f"Only the {len(shared):,} contexts in every file are compared ({counts}).")
    if ambiguous:
        notes.append(f"Contexts left out because their repeats could not be told apart: {len(ambiguous):,}.")

    if any(asked.about.context for asked in shared):
        shared = _in_fixed_order(shared)
    draws = {
        name: [
            [
                replace(draw, context=each.about.context, references=each.about.references)
                for draw in each.draws[at]
            ]
            for each in shared
        ]
        for at, name in enumerate(systems)
    }
    as_filed = sorted(range(len(shared)), key=lambda row: shared[row].line)
    return Aligned(draws, dialogue_numbers([asked.about for asked in shared]), as_filed, notes)


def _in_fixed_order(shared: list[SharedContext]) -> list[SharedContext]:
    """MATTR, MTLD and the resampling depend on the order. It is the corpus's, if dialogue ids show that."""

    def place(asked: SharedContext) -> tuple[object, ...]:
        about = asked.about
        return natural(about.dialogue_id), len(about.context), natural(about.context), asked.content

    ordered = sorted(shared, key=place)
    if all(asked.about.dialogue_id for asked in shared):
        return ordered
    # Sorting by text alone would put like replies side by side, which makes them seem less varied.
    return [ordered[at] for at in sorted(range(len(ordered)), key=derive_seed)]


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
    turns = [_letters(turn) for turn in (*reply.context, *reply.references[:1])]
    pairs = [pair for pair in pairwise(turns) if len(pair[0]) + len(pair[1]) >= _TELLING_LETTERS]
    openings = [tuple(turns[:2])] if reply.context and len(turns) > 1 else []
    long_turns = [(turn,) for turn in turns[:1] if len(turn) >= _TELLING_LETTERS]
    return [*pairs, *openings, *long_turns]


def _letters(text: str) -> str:
    """Equal for cased, lower-cased and tokenised copies of a text."""
    return "".join(words(text)).replace("'", "") or text
