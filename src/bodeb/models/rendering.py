"""Conversations to token ids and a loss mask. Training and generation both go through `Renderer.render`.

Whatever a turn contains is text: `<|endoftext|>` typed by a user never becomes the control token.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from transformers.convert_slow_tokenizer import bytes_to_unicode

from bodeb.models.chat_template import REASONING, ChatTemplate, advice, with_controls
from bodeb.models.folder import RENDERING_VERSION, ModelCard, Rendering
from bodeb.support.errors import BodebError
from bodeb.support.text import encodable

_SEPARATORS = re.compile(r"\s*[\t\n\r]\s*")
_BYTES = {letter: byte for byte, letter in bytes_to_unicode().items()}


@dataclass(frozen=True)
class Conversation:
    turns: Sequence[str]
    system: str | None = None
    scored: Sequence[int] = ()
    """Positions of the turns to predict. With a chat template they are the assistant's, so all odd or all even."""
    awaits_reply: bool = False


@dataclass(frozen=True)
class Rendered:
    ids: NDArray[np.int64]
    scored: NDArray[np.bool_]
    """True at each token of a scored turn, and at the token that ends it."""
    starts: list[int]
    """Where the history may begin. Ids before the first are the opening: the system prompt and any markup."""
    keeps_messages: bool = True
    """Whether a reply needs the whole message before it. The papers' bare turns make do with its end."""


class Renderer:
    def __init__(
        self, tokenizer: Any, style: Rendering | None = None, version: int = RENDERING_VERSION
    ) -> None:
        self.version, self._bytes = version, dict[int, bytes]()
        self.style: Rendering = style or default_rendering(tokenizer)
        # A private copy, on which control tokens are plain text and nothing is cut or padded.
        self._plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._plain.no_truncation()
        self._plain.no_padding()
        self._plain.encode_special_tokens = True
        self._template = ChatTemplate(tokenizer, self._plain, version > 1) if self.style == "chat" else None
        self._eos: int = tokenizer.eos_token_id
        if self.style == "eos" and self._eos is None:
            raise BodebError(f"{tokenizer.name_or_path}: there is no end-of-text token. {advice('tabs')}")
        first = self._plain.encode("a").ids[:1]
        self.bos: list[int] = first if version > 1 and first == [tokenizer.bos_token_id] else []
        """What opens a text for this model. A chat template writes its own."""
        # The ids that rendering puts at the end of a scored turn.
        self.separators = {self._template.end_of_turn if self._template else self._eos}
        if self.style == "tabs":
            self._tab, self._newline = (self._separator(text, tokenizer.name_or_path) for text in "\t\n")
            self.separators = {self._tab, self._newline}

    @staticmethod
    def of(tokenizer: Any, card: ModelCard | None) -> "Renderer":
        """As the model was trained."""
        return Renderer(tokenizer, card.rendering, card.rendering_version) if card else Renderer(tokenizer)

    def _separator(self, text: str, model: str) -> int:
        ids = self._plain.encode(text, add_special_tokens=False).ids
        if not ids or self._plain.decode(ids[-1:]) != text:
            raise BodebError(f"{model}: the tokenizer has no token for {text!r}. {advice('eos')}")
        return ids[-1]

    @property
    def tokenizer_json(self) -> str:
        return self._with_controls.to_str()

    @property
    def fingerprint(self) -> str:
        template = self._template.source if self._template else None
        return hashlib.sha256(
            json.dumps([self._plain.to_str(), self.style, self._eos, template, self.version]).encode()
        ).hexdigest()

    def for_training(self, conversation: Conversation) -> list[Conversation]:
        """One for each reply, if the template shows a past reply otherwise than it prompts for a new one."""
        if not (self._template and self._template.rewrites_history):
            return [conversation]
        return [
            replace(conversation, turns=conversation.turns[: at + 1], scored=(at,))
            for at in conversation.scored
        ]

    def render(self, conversations: Sequence[Conversation]) -> list[Rendered]:
        texts = [[self._tidy(text) for text in (c.system or "", *c.turns)] for c in conversations]
        if self._template:
            return [
                self._render_chat(self._template, c, t) for c, t in zip(conversations, texts, strict=True)
            ]
        encoded = iter(
            self._plain.encode_batch_fast([t for own in texts for t in own], add_special_tokens=False)
        )
        return [
            self._join(c, [next(encoded).ids for _ in own])
            for c, own in zip(conversations, texts, strict=True)
        ]

    def _tidy(self, text: str) -> str:
        text = encodable(text).strip()
        return _SEPARATORS.sub(" ", text) if self.style == "tabs" else text

    def _join(self, conversation: Conversation, encoded: list[list[int]]) -> Rendered:
        system, *turns = encoded
        tabs = self.style == "tabs"
        separator = self._tab if tabs else self._eos
        # In the concatenated corpus every conversation follows a newline, so a lone one does too.
        ids = self.bos + ([self._newline] if tabs else []) + ([*system, separator] if system else [])
        starts = []
        for turn in turns:
            starts.append(len(ids))
            ids += [*turn, separator]
        if tabs and not conversation.awaits_reply:
            ids[-1] = self._newline
        scored = np.zeros(len(ids), np.bool_)
        for position in conversation.scored:
            scored[starts[position] : starts[position] + len(turns[position]) + 1] = True
        return Rendered(np.array(ids, np.int64), scored, starts, keeps_messages=bool(system))

    @staticmethod
    def _render_chat(template: ChatTemplate, conversation: Conversation, texts: list[str]) -> Rendered:
        system, *turns = texts
        reply = len(turns) if conversation.awaits_reply else next(iter(conversation.scored), 1)
        # Templates want the user first. When the assistant opens, an empty turn stands before it.
        shift = 1 - reply % 2
        ids, spans = template.encode([""] * shift + turns, system, conversation.awaits_reply)
        scored = np.zeros(len(ids), np.bool_)
        for position in conversation.scored:
            scored[slice(*spans[position + shift])] = True
        return Rendered(np.array(ids, np.int64), scored, [start for start, _ in spans[::2]])

    def encode(self, text: str) -> list[int]:
        return self._plain.encode(self._tidy(text), add_special_tokens=False).ids

    def encode_raw(self, text: str) -> list[int]:
        """Of a prompt that its sender has rendered: nothing is stripped, and control tokens count."""
        ids = self._with_controls.encode(encodable(text), add_special_tokens=False).ids
        return ids if ids[:1] == self.bos else self.bos + ids

    @cached_property
    def _with_controls(self) -> Tokenizer:
        return with_controls(self._plain)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The text that each id adds, control tokens included."""
        stream = DecodeStream(skip_special_tokens=False)
        return [stream.step(self._plain, token) or "" for token in ids]

    def token_bytes(self, token: int) -> bytes:
        if token not in self._bytes:
            self._bytes[token] = self._bytes_of(token)
        return self._bytes[token]

    def _bytes_of(self, token: int) -> bytes:
        before, piece = self.encode("a"), self._plain.id_to_token(token) or ""
        text = self.decode([*before, token])[len(self.decode(before)) :] or piece
        if "\ufffd" in text and (byte := re.fullmatch("<0x(..)>", piece)):
            return bytes.fromhex(byte[1])
        if "\ufffd" in text and all(letter in _BYTES for letter in piece):
            return bytes(_BYTES[letter] for letter in piece)
        return text.encode()

    def decode(self, ids: Sequence[int]) -> str:
        return self._plain.decode(list(ids), skip_special_tokens=True)

    def token_texts(self) -> list[str]:
        """Each id's text; control tokens have none. Some tokenizers drop a word's first space."""
        return self._plain.decode_batch([[i] for i in range(self._plain.get_vocab_size())])

    def end_tokens(self, token_texts: list[str], declared: int | list[int] | None = None) -> set[int]:
        """The ids that end a reply. `declared` is a generation config's. Reasoning is no reply, so it may not begin."""
        more = [self._eos, *(declared if isinstance(declared, list) else [declared])]
        more += map(self._plain.token_to_id, REASONING)
        ends = self.separators | {end for end in more if end is not None}
        if self.style == "tabs":
            ends |= {i for i, text in enumerate(token_texts) if "\t" in text or "\n" in text}
        return ends


def default_rendering(tokenizer: Any) -> Rendering:
    """The chat template, unless there is none or it only joins turns with end-of-text, as DialoGPT's does."""
    if not tokenizer.chat_template:
        return "eos"
    probe = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    joined = f"a{tokenizer.eos_token}b{tokenizer.eos_token}"
    return "eos" if ChatTemplate.apply(tokenizer, probe, False) == joined else "chat"
