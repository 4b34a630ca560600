"""What is to be rated, and in what order and on which side each rater meets it."""

import hashlib
import random
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict

from bodeb.rating.settings import SampleSettings
from bodeb.scoring.comparison.alignment import align
from bodeb.scoring.reply import Reply
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log
from bodeb.support.text import encodable

Criterion = Literal["diversity", "fluency", "coherence"]
Verdict = Literal["win", "tie", "loss"]
"""For the first system."""
CRITERIA: tuple[Criterion, ...] = get_args(Criterion)
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


class Pair(BaseModel):
    model_config = ConfigDict(frozen=True)

    context: tuple[str, ...]
    shared_persona: str | None = None
    """The system prompt, if every system had the same. One system's own would show which reply is its.

    Files of format 1 hold the first system's as `persona`, which is not read."""
    reply: str
    opponent: str
    opponent_reply: str


class Showing(NamedTuple):
    pair: int
    """Its place in `Plan.pairs`."""
    swapped: bool
    """The opponent's reply is shown first."""


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True)

    system: str
    seed: int
    pairs: tuple[Pair, ...]

    @property
    def opponents(self) -> list[str]:
        return list(dict.fromkeys(pair.opponent for pair in self.pairs))

    @cached_property
    def fingerprint(self) -> str:
        rated = self.model_dump_json(exclude={"pairs": {"__all__": {"shared_persona"}}})
        return hashlib.sha256(rated.encode()).hexdigest()[:16]

    def showings(self, rater: str) -> list[Showing]:
        """Every pair once. Each opponent is first in half of its pairs, so that a liking for one side cancels."""
        # Only `random()` is promised to give the same numbers in every version of Python.
        chance = random.Random(derive_seed(self.seed, rater)).random
        showings = []
        for opponent in self.opponents:
            numbers = [number for number, pair in enumerate(self.pairs) if pair.opponent == opponent]
            numbers.sort(key=lambda _: chance())
            start = int(chance() < 0.5)
            showings += [Showing(number, bool(at % 2)) for at, number in enumerate(numbers, start)]
        return sorted(showings, key=lambda _: chance())


def make_plan(systems: Mapping[str, Sequence[Reply]], settings: SampleSettings) -> Plan:
    """The first system against each of the others. Of several draws for a context, the first is rated."""
    if len(systems) < 2:
        raise BodebError("rating needs two or more files: the system to judge, then those to set it against.")
    for name, replies in systems.items():
        if not any(reply.context for reply in replies):
            raise BodebError(
                f"{name} has no contexts, and raters need them. Add a `context` column, or give --contexts."
            )
    aligned = align(systems, shared_only=settings.shared_only)
    for note in aligned.notes:
        log.info(note)
    (system, own), *others = aligned.draws.items()
    rows = [row for row, draws in enumerate(own) if draws[0].context]
    if len(rows) < settings.limit:
        log.info(f"The sample is all {len(rows):,} contexts, as there are fewer than {settings.limit:,}.")
    # By content, so that the order of a file's lines plays no part.
    rows.sort(key=lambda row: derive_seed(settings.seed, own[row][0].context, own[row][0].response))
    pairs = (
        Pair(
            context=tuple(map(_storable, own[row][0].context)),
            shared_persona=_shared_persona([each[row][0] for each in aligned.draws.values()]),
            reply=_storable(own[row][0].response),
            opponent=_storable(opponent),
            opponent_reply=_storable(theirs[row][0].response),
        )
        for row in rows[: settings.limit]
        for opponent, theirs in others
    )
    return Plan(system=_storable(system), seed=settings.seed, pairs=tuple(pairs))


def _shared_persona(replies: Sequence[Reply]) -> str | None:
    persona, *others = {_storable(reply.system or "") for reply in replies}
    return None if others else persona or None


def _storable(text: str) -> str:
    return encodable(text).strip()
