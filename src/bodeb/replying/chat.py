"""A conversation with a model: its history, and other replies to the same message."""

from collections.abc import Iterator
from dataclasses import replace

from bodeb.engines.protocol import Generated, Token
from bodeb.replying.prompting import Prompt
from bodeb.replying.replier import Replier
from bodeb.replying.settings import DecodingSettings
from bodeb.support.errors import BodebError

_TRIES_AT_ONCE = 4
"""For a decoder that does not avoid what was shown, and may give it again by chance."""


def _pieces(generated: Generated) -> list[Token]:
    """Tokens that spell exactly the reply's text."""
    tokens = list(generated.tokens) or [Token(generated.text)]
    return [replace(tokens[0], text=tokens[0].text.lstrip()), *tokens[1:]]


class ChatSession:
    def __init__(self, replier: Replier, settings: DecodingSettings, system: str | None) -> None:
        self._replier, self._settings, self._system = replier, settings, system
        self._drawn = 0
        self._offered: list[str] = []
        self.turns: list[str] = []
        self.last: Generated | None = None
        """The last reply, with its measures."""

    def reset(self) -> None:
        self.turns = []

    def _prompt(self, turns: list[str], siblings: int) -> Prompt:
        self._drawn += siblings
        return Prompt(turns, self._system, range(self._drawn - siblings, self._drawn), in_chat=True)

    def say(self, message: str) -> Iterator[Token]:
        """The reply in pieces, at once if they are measured. The history grows only if all are read."""
        turns, reply = [*self.turns, message], ""
        prompt = self._prompt(turns, 1)
        if self._settings.uncertainty:
            (self.last,) = self._replier.generate([prompt], self._settings)
            pieces = iter(_pieces(self.last))
        else:
            pieces = map(Token, self._streamed(prompt))
        for piece in pieces:
            reply += piece.text
            yield piece
        self.turns, self._offered = [*turns, reply.strip()], [reply.strip()]

    def _streamed(self, prompt: Prompt) -> Iterator[str]:
        self.last = yield from self._replier.stream(prompt, self._settings)

    def again(self) -> list[Token]:
        """Replace the last reply with one that has not been offered yet."""
        if not self.turns:
            raise BodebError("There is no reply to replace yet. Say something first.")
        tries = 1 if self._replier.decoder(self._settings).varies else _TRIES_AT_ONCE
        prompt = replace(self._prompt(self.turns[:-1], tries), avoid=tuple(self._offered))
        for generated in self._replier.generate([prompt], self._settings):
            if not (generated.repeat or generated.text in self._offered):
                self._offered.append(generated.text)
                self.turns[-1], self.last = generated.text, generated
                return _pieces(generated)
        raise BodebError("The model has no other reply to that. It may have one right answer.")
