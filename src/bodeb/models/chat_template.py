"""A model's chat template, with the place of every turn in the result.

Few templates mark the assistant's text, so the template is run on placeholders and the real turns are spliced
in. That gives exact spans, and the template never sees the user's text.
"""

import re
from bisect import bisect_right
from datetime import date
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer

from bodeb.support.errors import BodebError
from bodeb.support.text import REASONING

_PLACEHOLDER = re.compile("\ue000(\\w+)\ue001")
# The day that Llama 3's own template falls back on.
TODAY = date(2024, 7, 26)


def undated(source: str) -> str:
    """The template with one fixed day for today, so that a seed gives the same reply tomorrow."""
    return re.sub(r"""strftime_now\(\s*(["'].*?["'])\s*\)""", lambda call: TODAY.strftime(call[1]), source)


def reasoning_closed(prompt: str) -> str:
    """What closes a block of reasoning that the prompt ends by opening."""
    return "".join(f"\n{end}\n\n" for start, end in REASONING.items() if prompt.rstrip().endswith(start))


def advice(rendering: str) -> str:
    return f"Fine-tune it with `bodeb train --rendering {rendering}`, or choose another model."


def with_controls(plain: Tokenizer) -> Tokenizer:
    copy = Tokenizer.from_str(plain.to_str())
    copy.encode_special_tokens = False
    return copy


def _placeholder(name: object) -> str:
    return f"\ue000{name}\ue001"


class ChatTemplate:
    def __init__(self, tokenizer: Any, plain: Tokenizer, as_prompted: bool) -> None:
        """`as_prompted` puts a last reply after the very prompt that would ask for it."""
        if not tokenizer.chat_template:
            raise BodebError(f"{tokenizer.name_or_path}: there is no chat template. {advice('eos')}")
        self.source = tokenizer.chat_template
        self._tokenizer, self._plain, self._as_prompted = tokenizer, plain, as_prompted
        self._with_controls = with_controls(plain)
        self._controls = {i for i, token in plain.get_added_tokens_decoder().items() if token.special}
        self._markups: dict[tuple[int, bool, bool], list[str]] = {}
        closing = self._with_controls.encode(self._markup(2, False, False)[-1], add_special_tokens=False).ids
        ends = [i for i in closing if i in self._controls]
        if not ends:
            raise self._unusable("does not end a reply with a control token")
        self.end_of_turn: int = ends[0]
        self.rewrites_history = as_prompted and any(
            self._markup(3, system, True)[: 2 + system] != self._markup(1, system, True)
            for system in (False, True)
        )

    @staticmethod
    def apply(tokenizer: Any, messages: list[dict[str, str]], awaits_reply: bool) -> str:
        """The template's text, or "" if it refuses these messages."""
        source = undated(tokenizer.get_chat_template())
        try:
            return tokenizer.apply_chat_template(
                messages,
                chat_template=source,
                tokenize=False,
                add_generation_prompt=awaits_reply,
                enable_thinking=False,
            )
        except (TemplateError, TypeError):
            return ""

    def _unusable(self, reason: str) -> BodebError:
        return BodebError(f"{self._tokenizer.name_or_path}: the chat template {reason}. {advice('eos')}")

    def _markup(self, turns: int, system: bool, awaits_reply: bool) -> list[str]:
        """The text around the contents: one more piece than there are contents."""
        key = (turns, system, awaits_reply)
        if key not in self._markups:
            markup = self._own_markup(*key)
            if self._as_prompted and awaits_reply:
                markup[-1] += reasoning_closed(markup[-1])
            elif self._as_prompted and turns % 2 == 0:
                markup[:-1] = self._markup(turns - 1, system, True)
            self._markups[key] = markup
        return self._markups[key]

    def _own_markup(self, turns: int, system: bool, awaits_reply: bool) -> list[str]:
        messages = [{"role": ("user", "assistant")[i % 2], "content": _placeholder(i)} for i in range(turns)]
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
                return parts[::2]
        raise self._unusable("does not show each turn once and in order")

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
