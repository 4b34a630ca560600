"""Which context of one file is which of another.

Contexts are first gathered by their text, loosely spelt. Where that leaves several, whatever both files say
of them tells them apart. A line's place in its file never does, unless the file has no contexts.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import draw_groups

# Prose's punctuation, which tokenisers and cleaners change. That of "1.5", "-4" and "!=" is meaning.
_PUNCTUATION = re.compile(r"(?<!\d)[.,:]|[.,:](?!\d)|-(?!\d)|!(?!=)|[;?'\"`‘’“”„«»–—…¡¿。，、！？]")


@dataclass(frozen=True)
class SharedContext:
    """One context, with the draws of each system that has been matched to it."""

    about: Reply
    """The first system's context, with the references and dialogue id of the first that has them."""
    draws: tuple[list[Reply], ...]
    line: int
    """Where the first system's file has it."""

    @property
    def texts(self) -> tuple[tuple[str, ...], ...]:
        return tuple(tuple(reply.response for reply in each) for each in self.draws)

    @property
    def content(self) -> tuple[object, ...]:
        """A key to sort by, in which the line plays no part."""
        about = self.about
        return self.texts, about.context, about.references, about.dialogue_id or "", about.system or ""

    def joined(self, other: "SharedContext") -> "SharedContext":
        about = replace(
            self.about,
            references=self.about.references or other.about.references,
            dialogue_id=self.about.dialogue_id or other.about.dialogue_id,
        )
        return SharedContext(about, self.draws + other.draws, self.line)


Trait = Callable[[Reply], Hashable]
"""Something that tells contexts apart. It is empty where a file does not say."""


def natural(text: object) -> str:
    """A key under which "9" sorts before "10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(text))


def contexts_of(replies: Sequence[Reply]) -> list[SharedContext]:
    """A file's contexts. Draws are in the order of their `draw` numbers, or of their lines if they have none."""
    groups = draw_groups(replies)
    sizes = Counter(map(len, groups))
    usual = max(sorted(sizes), key=lambda size: sizes[size])
    contexts = []
    for rows in groups:
        # Without dialogue ids, a context that the corpus holds twice looks like one with twice the draws.
        size = len(rows) if len(rows) % usual else usual
        ranked = sorted(
            (
                natural(reply.extra.get("draw", at % size)),
                natural(reply.extra.get("seed")),
                reply.response,
                row,
            )
            for at, row in enumerate(rows)
            for reply in [replies[row]]
        )
        copies = len(rows) // size
        for copy in range(copies):
            own = [row for *_, row in ranked[copy::copies]]
            contexts.append(SharedContext(replies[own[0]], ([replies[row] for row in own],), min(own)))
    return sorted(contexts, key=lambda asked: asked.line)


class Pairing:
    def __init__(self, ours: list[SharedContext], theirs: list[SharedContext]) -> None:
        self.ambiguous: list[Reply] = []
        """A context for each set of repeats that could not be told apart. They are left out of `paired`."""
        self._by_line = not any(asked.about.context for asked in (*ours, *theirs))
        alike = list(_sharing(lambda reply: _loose(reply.context), ours, theirs))
        self._traits: list[Trait] = [
            lambda reply: reply.context,
            lambda reply: _unspaced("\0".join(reply.context)),
            lambda reply: tuple(sorted(_loose([each]) for each in reply.references)),
            lambda reply: _loose(reply.references[:1]),
            lambda reply: reply.system,
        ]
        # Two programs may number the same dialogues differently, which the contexts that do not repeat show.
        ids = [(a[0].about.dialogue_id, b[0].about.dialogue_id) for a, b in alike if len(a) == len(b) == 1]
        if all(a == b for a, b in ids if a and b):
            self._traits.insert(0, lambda reply: reply.dialogue_id)
        self.paired = [a.joined(b) for sides in alike for a, b in self._pairs(*sides)]

    def _pairs(
        self, ours: list[SharedContext], theirs: list[SharedContext]
    ) -> Iterable[tuple[SharedContext, SharedContext]]:
        if len(ours) == len(theirs) == 1:
            return [(ours[0], theirs[0])]
        trait = max(self._traits, key=lambda trait: _told_apart(trait, ours, theirs))
        if _told_apart(trait, ours, theirs):
            return [pair for sides in _sharing(trait, ours, theirs) for pair in self._pairs(*sides)]
        if self._by_line:
            return zip(ours, theirs, strict=False)
        if _any_pairing_serves(ours, theirs):
            content = attrgetter("content")
            return zip(sorted(ours, key=content), sorted(theirs, key=content), strict=False)
        self.ambiguous.append(ours[0].about)
        return []


def _unspaced(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text.lower()).split())


def _loose(texts: Sequence[str]) -> str:
    """Equal for cased, lower-cased and tokenised copies of a text, but not for "C++" and "C#"."""
    unspaced = _unspaced("".join(texts))
    return _PUNCTUATION.sub("", unspaced) or unspaced


def _sharing(
    trait: Trait, *sides: list[SharedContext]
) -> Iterator[tuple[list[SharedContext], list[SharedContext]]]:
    """Each side's contexts, for every value of the trait that both sides have."""
    found: defaultdict[Hashable, tuple[list[SharedContext], list[SharedContext]]] = defaultdict(
        lambda: ([], [])
    )
    for side, contexts in enumerate(sides):
        for asked in contexts:
            found[trait(asked.about)][side].append(asked)
    return filter(all, found.values())


def _told_apart(trait: Trait, *sides: list[SharedContext]) -> int:
    """How many pairs agree in the trait; or 0, if it is the same throughout or one side lacks it."""
    ours, theirs = (Counter(trait(asked.about) for asked in side) for side in sides)
    return (ours & theirs).total() if any(ours) and any(theirs) and len(ours | theirs) > 1 else 0


def _any_pairing_serves(ours: list[SharedContext], theirs: list[SharedContext]) -> bool:
    """Both sides ask one thing over and over, or one side also says the same each time, and often enough."""

    def asks_one_thing(side: list[SharedContext]) -> bool:
        abouts = [asked.about for asked in side]
        return len({(each.context, each.references or each.dialogue_id, each.system) for each in abouts}) == 1

    return (asks_one_thing(ours) and asks_one_thing(theirs)) or any(
        asks_one_thing(side) and len({asked.texts for asked in side}) == 1 and len(side) >= len(other)
        for side, other in [(ours, theirs), (theirs, ours)]
    )
