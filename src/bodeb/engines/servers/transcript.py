"""A stream's pieces, joined into a reply: without the model's reasoning, or an opening that the server repeats."""

from dataclasses import replace

from bodeb.engines.protocol import Continuation, FinishReason, Generated, Token
from bodeb.engines.servers.openai import Piece
from bodeb.engines.stops import apply_stops
from bodeb.support.text import REASONING

_TOKENS_OF_A_LOOP = 24


def _spelling(piece: Piece) -> list[Token]:
    """Tokens whose texts make up the piece's. A server holds back part of a character, or of a possible tag."""
    tokens = list(piece.tokens)
    while len(tokens) > 1 and "".join(token.text for token in tokens[:-1]) == piece.text:
        tokens.pop()  # the one that ends the turn
    if "".join(token.text for token in tokens) == piece.text:
        return tokens
    if not piece.text and piece.finish_reason:
        return []
    *before, last = tokens or [Token("")]
    return [*(replace(token, text="") for token in before), replace(last, text=piece.text)]


class Transcript:
    def __init__(self, asked: Continuation, reasoning_opened: str = "") -> None:
        """`reasoning_opened` is a tag with which the prompt ends."""
        self._asked, self._text = asked, reasoning_opened
        self._tokens = [Token(reasoning_opened)] * bool(reasoning_opened)
        self._has_begun, self._prompt_tokens = asked.raw is not None, 0
        self.finish_reason: FinishReason | None = None
        self.has_reasoned = False

    def add(self, piece: Piece) -> None:
        self.has_reasoned |= piece.is_reasoning
        if piece.text or not piece.is_reasoning:
            self._text += piece.text
            self._tokens += _spelling(piece)
        self.finish_reason = piece.finish_reason or self.finish_reason
        self._prompt_tokens = piece.prompt_tokens or self._prompt_tokens
        self._has_begun = self._has_begun or self._pass_the_preface()

    def _pass_the_preface(self) -> bool:
        """Whether the reply proper has begun."""
        text, begun = self._text.lstrip(), self._asked.begun.strip()
        for start, end in REASONING.items():
            if text.startswith(start):
                self.has_reasoned = True
                if end in text:
                    self._drop(self._text.index(end) + len(end))
                return end in text and self._pass_the_preface()
        if begun and self._text.startswith(begun):
            self._drop(len(begun))
            return True
        may_become = any(start.startswith(text) for start in REASONING) or begun.startswith(self._text)
        return not may_become or bool(self.finish_reason)

    def _drop(self, characters: int) -> None:
        self._text = self._text[characters:]
        while characters > 0:
            token = self._tokens.pop(0)
            if rest := token.text[characters:]:
                self._tokens.insert(0, replace(token, text=rest))
            characters -= len(token.text)

    @property
    def is_in_a_loop(self) -> bool:
        last = [token.text.strip() for token in self._tokens[-_TOKENS_OF_A_LOOP:]]
        return len(last) == _TOKENS_OF_A_LOOP and len(set(last)) == 1

    def may_have_stopped(self, piece: Piece) -> bool:
        """From the end of the text alone, as a `reply` after every piece would be quadratic."""
        return any(stop in self._text[-len(piece.text) - len(stop) :] for stop in self._asked.stops)

    def reply(self, *, is_whole: bool = False) -> Generated:
        """It has a `finish_reason` when the stream has ended, or at a stop string."""
        asked, ending = self._asked, self.finish_reason if is_whole else None
        if not self._has_begun:
            return Generated("", ending, (), self._prompt_tokens)
        strip = str if asked.raw is not None else str.rstrip if asked.begun[-1:].strip() else str.strip
        reply = Generated(strip(self._text), ending, tuple(self._tokens), self._prompt_tokens)
        return apply_stops(reply, asked.stops)
