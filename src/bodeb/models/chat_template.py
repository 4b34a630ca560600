"""A model's chat template, with the place of every turn in the result.

Few templates mark the assistant's text, so the template is run on placeholders and the real turns are spliced
in. That gives exact spans, and the template never sees the user's text.
"""

import re
from bisect import bisect_right
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer

from bodeb.support.errors import BodebError

_PLACEHOLDER = re.compile("\ue000(\\w+)\ue001")


def _placeholder(name: object) -> str:
    return f"\ue000{name}\ue001"


class ChatTemplate:
    def __init__(self, tokenizer: Any, plain: Tokenizer) -> None:
        if not tokenizer.chat_template:
            raise BodebError(f"{tokenizer.name_or_path}: there is no chat template. Use --rendering eos.")
        self.source = tokenizer.chat_template
        self._tokenizer, self._plain = tokenizer, plain
        self._with_controls = Tokenizer.from_str(plain.to_str())
        self._with_controls.encode_special_tokens = False
        self._controls = {i for i, token in plain.get_added_tokens_decoder().items() if token.special}
        self._markups: dict[tuple[int, bool, bool], list[str]] = {}
        closing = self._with_controls.encode(self._markup(2, False, False)[-1], add_special_tokens=False).ids
        ends = [i for i in closing if i in self._controls]
        if not ends:
            raise self._unusable("does not end a reply with a control token")
        self.end_of_turn: int = ends[0]

    @staticmethod
    def apply(tokenizer: Any, messages: list[dict[str, str]], awaits_reply: bool) -> str:
        """The template's text, or "" if it refuses these messages."""
        try:
            return tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=awaits_reply, enable_thinking=False
            )
        except TemplateError:
            return ""

    def _unusable(self, reason: str) -> BodebError:
        return BodebError(f"{self._tokenizer.name_or_path}: the chat template {reason}. Use --rendering eos.")

    def _markup(self, turns: int, system: bool, awaits_reply: bool) -> list[str]:
        """The text around the contents: one more piece than there are contents."""
        key = (turns, system, awaits_reply)
        if key not in self._markups:
            messages = [
                {"role": ("user", "assistant")[i % 2], "content": _placeholder(i)} for i in range(turns)
            ]
            attempts = [messages]
            if system:  # a template with no system role gets the prompt at the top of the first turn
                merged = {"role": "user", "content": f"{_placeholder('system')}\n\n{_placeholder(0)}"}
                attempts = [
                    [{"role": "system", "content": _placeholder("system")}, *messages],
                    [merged, *messages[1:]],
                ]
            expected = ["system"] * system + [str(i) for i in range(turns)]
            for attempt in attempts:
                parts = _PLACEHOLDER.split(self.apply(self._tokenizer, attempt, awaits_reply))
                if parts[1::2] == expected:
                    self._markups[key] = parts[::2]
                    break
            else:
                raise self._unusable("does not show each turn once and in order")
        return self._markups[key]

    def encode(
        self, turns: list[str], system: str, awaits_reply: bool
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and each turn's range of them. An assistant's range runs through its end token."""
        contents = [system] * bool(system) + turns
        text, *markup = self._markup(len(turns), bool(system), awaits_reply)
        begins, ends = [], []  # of each content, in characters
        for content, following in zip(contents, markup, strict=True):
            begins.append(len(text))
            ends.append(len(text) + len(content))
            text += content + following

        encoding = self._with_controls.encode(text, add_special_tokens=False)
        ids: list[int] = []
        token_ends: list[int] = []
        for token, (begin, end) in zip(encoding.ids, encoding.offsets, strict=True):
            pieces = [token]
            if token in self._controls:
                middle = (begin + end) // 2
                before = bisect_right(begins, middle) - 1
                if before >= 0 and middle < ends[before]:  # typed inside a turn
                    pieces = self._plain.encode(text[begin:end], add_special_tokens=False).ids
            ids += pieces
            token_ends += [end] * len(pieces)

        spans = []
        for position, (begin, end) in enumerate(zip(begins[-len(turns) :], ends[-len(turns) :], strict=True)):
            stop = bisect_right(token_ends, end)
            if position % 2:
                try:
                    stop = ids.index(self.end_of_turn, stop) + 1
                except ValueError:
                    raise self._unusable("does not end every reply with the same token") from None
            spans.append((bisect_right(token_ends, begin), stop))
        return ids, spans
