"""A growing reply's ids, as text."""

from dataclasses import replace

from bodeb.engine.request import Row
from bodeb.models.rendering import Renderer
from bodeb.replying.messages import Generated, Token


class Spelling:
    """Gives each token the text that it adds. A character split over tokens goes to the last of them."""

    def __init__(self, renderer: Renderer, begun: str) -> None:
        # Many tokenizers drop the space before a text's first word, so a continuation is decoded after its start.
        self._decode, self._before = renderer.decode, renderer.encode(begun)[-4:] if begun else []
        self._skipped = len(self._decode(self._before))
        self._keeps_space = bool(begun) and not begun[-1].isspace()
        self._tokens: list[Token] = []
        self._text = ""

    def _spelt(self, ids: list[int]) -> str:
        return self._decode(self._before + ids)[self._skipped :]

    def grown(self, row: Row) -> Generated:
        for at in range(len(self._tokens), len(row.tokens)):
            text = self._spelt(row.tokens[: at + 1]).rstrip("\ufffd")
            logprob, likeliest = row.odds[at] if row.odds else (None, [])
            alternatives = tuple((self._decode([token]), value) for token, value in likeliest)
            self._tokens.append(Token(text[len(self._text) :], logprob, alternatives))
            self._text += self._tokens[-1].text
        if row.finish_reason and (unfinished := self._spelt(row.tokens)[len(self._text) :]):
            self._tokens[-1] = replace(self._tokens[-1], text=self._tokens[-1].text + unfinished)
            self._text += unfinished
        text = self._text.rstrip() if self._keeps_space else self._text.strip()
        return Generated(text, row.finish_reason, tuple(self._tokens), len(row.request.prompt))
