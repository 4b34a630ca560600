"""A growing reply's ids, as text."""

from dataclasses import replace

from bodeb.engines.local.request import Odds, Row
from bodeb.engines.protocol import Generated, Token
from bodeb.models.rendering import Renderer


def token_of(renderer: Renderer, token: int, text: str, odds: Odds | None) -> Token:
    if odds is None:
        return Token(text, id=token)
    alternatives = tuple((renderer.token_bytes(other), value) for other, value in odds.alternatives)
    return Token(text, odds.logprob, alternatives, data=renderer.token_bytes(token), id=token)


class Spelling:
    """Gives each token the text that it adds. A character split over tokens goes to the last of them."""

    def __init__(self, renderer: Renderer, begun: str, raw: list[int] | None = None) -> None:
        """After a `raw` prompt, which is given as ids, no space is stripped."""
        # Many tokenizers drop the space before a text's first word, so a continuation is decoded after its start.
        self._renderer, self._before = renderer, (raw or (renderer.encode(begun) if begun else []))[-4:]
        self._skipped = len(renderer.decode(self._before))
        self._strip = str if raw is not None else str.rstrip if begun[-1:].strip() else str.strip
        self._tokens: list[Token] = []
        self._text = ""

    def _spelt(self, ids: list[int]) -> str:
        return self._renderer.decode(self._before + ids)[self._skipped :]

    def grown(self, row: Row) -> Generated:
        for at in range(len(self._tokens), len(row.tokens)):
            text = self._spelt(row.tokens[: at + 1]).rstrip("\ufffd")[len(self._text) :]
            self._tokens.append(
                token_of(self._renderer, row.tokens[at], text, row.odds[at] if row.odds else None)
            )
            self._text += text
        if row.finish_reason and (unfinished := self._spelt(row.tokens)[len(self._text) :]):
            self._tokens[-1] = replace(self._tokens[-1], text=self._tokens[-1].text + unfinished)
            self._text += unfinished
        return Generated(
            self._strip(self._text), row.finish_reason, tuple(self._tokens), len(row.line.prompt)
        )
