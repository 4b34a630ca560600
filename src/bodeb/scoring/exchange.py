"""A reply and the end of its context, as the judge reads them."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from bodeb.corpus.detokenize import detokenize
from bodeb.scoring.content import content_lemmas
from bodeb.scoring.reply import Reply
from bodeb.scoring.words import words

TURNS = 2
TOPIC_TURNS = 4
"""The encoder is cheap enough to read further back than the two language models."""
WORDS_A_TEXT = 100
_STEM_LETTERS = 5
_PERSONS = {"i": "you", "me": "you", "my": "your", "i'm": "you're", "am": "are"}
_WORDS_OF_GRACE = 2
"""Added to a reply's words before a share is taken, since "Tea, please" may well be all reuse."""


class JudgedReply(NamedTuple):
    """What the networks see: the last turns and the reply, tidied."""

    turns: tuple[str, ...]
    topic: str
    reply: str

    @classmethod
    def of(cls, reply: Reply) -> "JudgedReply":
        turns = [tidy(turn).split()[-WORDS_A_TEXT:] for turn in reply.context[-TOPIC_TURNS:]]
        return cls(
            turns=tuple(map(" ".join, turns[-TURNS:])),
            topic=" ".join([word for turn in turns for word in turn][-WORDS_A_TEXT:]),
            reply=" ".join(tidy(reply.response).split()[:WORDS_A_TEXT]),
        )

    def reused_letters(self) -> set[int]:
        """The positions in the reply of the content words that the turns have too."""
        known = set(_stems(*self.turns))
        spans = (
            found.span() for found in re.finditer(r"[\w']+", self.reply) if known & set(_stems(found[0]))
        )
        return {at for span in spans for at in range(*span)}

    def reuse(self) -> float:
        """The share of the reply's content words that come from the turns."""
        said, known = _stems(self.reply), set(_stems(*self.turns))
        return sum(stem in known for stem in said) / (len(said) + _WORDS_OF_GRACE)

    def recital(self) -> float:
        """The share of all its words that the last turn has, in any order, with "I" and "you" taken as one."""
        said, heard = (
            Counter(_PERSONS.get(word, word) for word in words(text)) for text in (self.reply, self.turns[-1])
        )
        return (said & heard).total() / (said.total() + _WORDS_OF_GRACE)

    def repeats(self) -> float:
        """The share of its content words that the reply has already used, as in "ticketed for ticketing tickets"."""
        said = _stems(self.reply)
        return (len(said) - len(set(said))) / (len(said) + _WORDS_OF_GRACE)


def _stems(*texts: str) -> list[str]:
    return [lemma[:_STEM_LETTERS] for lemma in content_lemmas(texts)]


@lru_cache(maxsize=4096)
def tidy(text: str) -> str:
    """One spelling for cased, lower-cased and tokenised text: case is dropped, then put back by rule."""
    text = detokenize(" ".join(text.lower().replace("’", "'").split()))
    text = re.sub(r"(?<=\w) - (?=\w)", "-", text)
    text = re.sub(r"(?<=[a-z]{2}) ?([.?!,])(?=[a-z])", r"\1 ", text)
    text = re.sub(r"([.?!])(?: ?\1){3,}", r"\1\1\1", text)
    text = re.sub(r"\bi\b|(?:^|(?<=[.?!] ))\w", lambda found: found[0].upper(), text)
    return text + "." if text[-1:].isalnum() else text
