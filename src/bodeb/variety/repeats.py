"""Whether a reply says again what another has said, going by their content words."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import islice

from bodeb.variety.words import WORD, content_words, stems

SAME_CONTENT = 0.6
"""The share of the shorter reply's content words that the other must hold."""
_FEWEST_SHARED = 3
_HOLDERS_KEPT = 32
"""A word that more replies hold tells little, and following them all would be quadratic."""
_WORDS_OF_AN_OPENING = 8
_WORDS_IN_A_LULL, _SAME_IN_A_LULL = 16, 0.3


class Repeats:
    def __init__(self) -> None:
        self.dropped = 0
        """How many candidates were found to be repeats."""
        self._texts: set[int] = set()
        self._sizes: list[int] = []
        self._holders: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=_HOLDERS_KEPT))

    @staticmethod
    def _digests(text: str, content: frozenset[str]) -> set[int]:
        return {hash(tuple(WORD.findall(text.casefold())) or text), *([hash(content)] if content else [])}

    def add(self, text: str, given: frozenset[str] = frozenset()) -> None:
        """`given` are the prompt's words, which any reply may hold."""
        content = stems(text) - given
        self._texts |= self._digests(text, content)
        for stem in content:
            self._holders[stem].append(len(self._sizes))
        self._sizes.append(len(content))

    def holds(self, text: str, given: frozenset[str] = frozenset(), *, loosely: bool = True) -> bool:
        """Unless `loosely`, only a reply with the very same content words counts."""
        content = stems(text) - given
        if self._digests(text, content) & self._texts:
            return True
        shared = Counter(other for stem in content if loosely for other in self._holders.get(stem, ()))
        return any(
            count >= max(SAME_CONTENT * min(len(content), self._sizes[other]), _FEWEST_SHARED)
            for other, count in shared.items()
        )


class Ruts:
    """Whether a reply opens by saying again what the bot has said. A few words tell, so that it can stream."""

    def __init__(self, said: Sequence[str], message: str, *, in_a_lull: bool = False) -> None:
        """In a lull the user gives the bot nothing to answer, so it has less cause to use its words again."""
        self._words = _WORDS_IN_A_LULL if in_a_lull else _WORDS_OF_AN_OPENING
        self._new = 1 - (_SAME_IN_A_LULL if in_a_lull else SAME_CONTENT)
        self._given, self._texts, self._said = stems(message), set(said), list(map(stems, said))

    def _unsaid(self, text: str) -> tuple[int, int]:
        """Of the first content words: how many the closest turn lacks, and how many there are."""
        new = (word.stem for word in content_words(text) if word.stem not in self._given)
        opening = list(islice(new, self._words))
        return min(sum(stem not in said for stem in opening) for said in self._said), len(opening)

    def holds(self, text: str) -> bool:
        if not self._said:
            return False
        unsaid, words = self._unsaid(text)
        return text in self._texts or (bool(words) and unsaid <= self._new * words)

    def has_left(self, text: str) -> bool:
        """Whether an unfinished reply, whose last word may be in part, can no longer be one."""
        if not self._said:
            return bool(text)
        return self._unsaid(text.rpartition(" ")[0])[0] > self._new * self._words
