"""A reply that may become a sibling."""

from dataclasses import dataclass, replace

from bodeb.engines.protocol import Continuation, Generated, Token
from bodeb.engines.stops import apply_stops


@dataclass(frozen=True)
class Candidate:
    asked: Continuation
    opening: tuple[Token, ...] = ()
    """What the reply begins with, before the engine's text."""
    answer: str = ""
    """What it is meant to name."""
    note: str = ""
    """What was added to the user's message."""

    def in_quotes(self, start: str) -> "Candidate":
        """After an opening quote a model writes the utterance itself, with no preamble, and marks its end."""
        asked = replace(self.asked, begun=f'"{start}', stops=(*self.asked.stops, '"', "”"))
        return replace(self, asked=asked, opening=(Token(start),))

    def joined(self, reply: Generated) -> Generated:
        if not self.opening:
            return reply
        text = ("".join(token.text for token in self.opening).strip() + reply.text).strip()
        tokens = (*(token for token in self.opening if token.text), *reply.tokens)
        return apply_stops(replace(reply, text=text, tokens=tokens), self.asked.stops)
