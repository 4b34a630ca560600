"""Keeps what has been said, and tells whether a candidate adds to it."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from bodeb.engines.protocol import Continuation, Generated
from bodeb.variety.candidate import Candidate
from bodeb.variety.faults import is_unfit, is_unfit_as_data, shows_the_note, unwrapped
from bodeb.variety.repeats import Repeats
from bodeb.variety.shapes import checker, content_of
from bodeb.variety.words import content_words, stems

_WORDS_OF_A_PICK = 6


class Judge:
    def __init__(self, asked: Continuation, said: Iterable[str], is_pick: bool, data: Repeats | None) -> None:
        self.is_pick, self.data = is_pick, data
        self.given = stems(asked.turns[-1], asked.system if is_pick else None)
        """The prompt's words, which any reply may hold."""
        self.first = Generated()
        """The model's own reply, which shows what form is wanted."""
        self.listed: set[frozenset[str]] = set()
        """The words of each answer in the latest plans."""
        self._fits = None if asked.schema is None else checker(asked.schema)
        self._repeats, self._heads = Repeats(), defaultdict[str, list[frozenset[str]]](list)
        for text in said:
            self.note(text)

    def _content(self, text: str) -> str:
        return content_of(text) if self._fits else text

    def _head(self, text: str) -> frozenset[str]:
        """Where a short answer is named, before any talk about it."""
        new = (word.stem for word in content_words(text) if word.stem not in self.given)
        return frozenset(islice(new, _WORDS_OF_A_PICK))

    def _is_named(self, words: frozenset[str]) -> bool:
        heads = min((self._heads.get(word, []) for word in words), key=len, default=[])
        return any(words <= head for head in heads)

    def has_named(self, answer: str) -> bool:
        return self._is_named(stems(answer) - self.given)

    def note(self, text: str) -> None:
        self._repeats.add(self._content(text), self.given)
        for word in (head := self._head(text)) if self.is_pick else ():
            self._heads[word].append(head)

    def _names_something_new(self, text: str, answer: str) -> bool:
        head = self._head(text)
        if answer:
            return stems(answer) - self.given <= head
        return bool(head) and not any(words <= head and self._is_named(words) for words in self.listed)

    def accepted(
        self, reply: Generated, candidate: Candidate | None = None, label: str = ""
    ) -> Generated | None:
        """The reply without any wrapping, if it is fit and new. It then counts as said."""
        is_data, answer, note = (
            self.data is not None,
            *((candidate.answer, candidate.note) if candidate else ("", "")),
        )
        if self._fits:
            if not self._fits(reply.text):
                return None
        else:
            if is_data or not self.first.text.startswith(('"', "“")):
                reply = unwrapped(reply, of_preamble=is_data)
            if (
                is_unfit(reply, self.first)
                or not reply.text.startswith(label)
                or (is_data and is_unfit_as_data(reply))
            ):
                return None
        content = self._content(reply.text)
        if shows_the_note(content, note) or (
            self.given and not self._fits and not stems(content) - self.given
        ):
            return None
        if self.is_pick and not self._names_something_new(content, answer):
            return None
        if self._repeats.holds(content, self.given, loosely=not self.is_pick):
            self._count_a_repeat()
            return None
        if self.data is not None:
            if self.data.holds(content, loosely=False):
                self._count_a_repeat()
                return None
            self.data.add(content)
        self.note(reply.text)
        return reply

    def _count_a_repeat(self) -> None:
        if self.data is not None:
            self.data.dropped += 1
