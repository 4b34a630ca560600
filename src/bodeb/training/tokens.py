"""A split as token ids in a memory-mapped cache, keyed by the corpus's content and the tokenizer."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from bodeb.corpus import Corpus, Dialogue
from bodeb.models.rendering import Conversation, Renderer
from bodeb.models.windows import windows
from bodeb.support.errors import BodebError
from bodeb.support.files import atomic_path, cache_dir
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import progress_bar

# Raise it when the same dialogues would render to other ids.
_CACHE_VERSION = 1
_SCORED_BIT = 31
_DIALOGUES_AT_ONCE = 512
_TOKENS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Sequence:
    ids: NDArray[np.int64]
    scored: NDArray[np.bool_]
    """Whether each token is predicted from those before it. Never the first."""


class TokenStore:
    """Sequences end to end, each id with its scored flag in the top bit, and an index of them."""

    def __init__(self, tokens: Path, index: Path) -> None:
        self._tokens = np.memmap(tokens, np.uint32, "r")
        self.lengths, self.replies, scored = np.fromfile(index, np.uint32).reshape(-1, 3).T
        self._ends = np.cumsum(self.lengths, dtype=np.int64)
        self.total_tokens = len(self._tokens)
        self.scored_tokens = int(scored.sum(dtype=np.int64))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Sequence:
        end = int(self._ends[index])
        return self.span(end - int(self.lengths[index]), end)

    def span(self, start: int, end: int) -> Sequence:
        stored = np.asarray(self._tokens[start:end], np.int64)
        return Sequence(stored & ((1 << _SCORED_BIT) - 1), (stored >> _SCORED_BIT).astype(np.bool_))

    def counts(self, vocabulary: int) -> NDArray[np.int64]:
        """How often each id is scored."""
        counts = np.zeros(vocabulary, np.int64)
        for start in range(0, self.total_tokens, _TOKENS_AT_ONCE):
            part = self.span(start, start + _TOKENS_AT_ONCE)
            counts += np.bincount(part.ids[part.scored], minlength=vocabulary)
        return counts

    def wrapped(self, start: int, end: int) -> NDArray[np.int64]:
        """The ids of a span, where the text's end is joined to its beginning."""
        stored = self._tokens[np.arange(start, end) % self.total_tokens]
        return np.asarray(stored, np.int64) & ((1 << _SCORED_BIT) - 1)


def reply_starts(
    scored: NDArray[np.bool_], ids: NDArray[np.int64], separators: set[int]
) -> NDArray[np.int64]:
    """Where each scored reply begins: after an unscored token, or after the end of another reply."""
    ends = np.zeros(len(ids), np.bool_)
    for separator in separators:
        ends |= ids == separator
    return np.flatnonzero(scored[1:] & (ends[:-1] | ~scored[:-1])) + 1


def conversations_of(dialogue: Dialogue, renderer: Renderer, system: str | None) -> list[Conversation]:
    """One pass scores every reply. A chat template scores only the assistant, so there each side that has
    replies to learn takes that role in a pass of its own, unless the corpus says who the assistant is."""
    replies = dialogue.replies
    sides = [replies]
    if renderer.style == "chat":
        if dialogue.speakers and "assistant" in dialogue.speakers:
            assistants = tuple(i for i in replies if dialogue.speakers[i] == "assistant")
            replies = assistants if assistants or dialogue.chosen is None else replies
        sides = [tuple(i for i in replies if i % 2 == parity) for parity in (1, 0)]
    whole = [Conversation(dialogue.turns, dialogue.system or system, side) for side in sides if side]
    return [part for conversation in whole for part in renderer.for_training(conversation)]


def _sequences(
    dialogues: Iterator[Dialogue], renderer: Renderer, limit: int | None, system: str | None
) -> Iterator[Sequence]:
    with progress_bar() as bar:
        task = bar.add_task("Tokenising", total=None)
        while batch := list(islice(dialogues, _DIALOGUES_AT_ONCE)):
            for rendered in renderer.render(
                [c for d in batch for c in conversations_of(d, renderer, system)]
            ):
                if limit is None:
                    # In one long text, the newline that ends a conversation also opens the next.
                    shared = int(renderer.style == "tabs" and not renderer.bos)
                    yield Sequence(rendered.ids[shared:], rendered.scored[shared:])
                else:
                    yield from (Sequence(*window) for window in windows(rendered, limit))
            bar.advance(task, len(batch))


def tokenise(
    corpus: Corpus, split: str, renderer: Renderer, limit: int | None, system: str | None
) -> TokenStore:
    """Windows of at most `limit` tokens, or with None whole conversations, to be read as one text."""
    key = derive_seed(_CACHE_VERSION, corpus.fingerprint, split, renderer.fingerprint, limit, system)
    tokens, index = (cache_dir("tokens") / f"{key:016x}.{part}" for part in ("ids", "index"))
    with FileLock(index.with_suffix(".lock")):
        if not (tokens.exists() and index.exists()):
            with (
                atomic_path(index) as index_scratch,
                atomic_path(tokens) as tokens_scratch,
                index_scratch.open("wb") as index_file,
                tokens_scratch.open("wb") as tokens_file,
            ):
                for one in _sequences(iter(corpus.dialogues(split)), renderer, limit, system):
                    replies = len(reply_starts(one.scored, one.ids, renderer.separators))
                    flagged = one.ids | one.scored.astype(np.int64) << _SCORED_BIT
                    tokens_file.write(flagged.astype(np.uint32).tobytes())
                    index_file.write(np.array([len(one.ids), replies, one.scored.sum()], np.uint32).tobytes())
                if not tokens_file.tell():
                    raise BodebError(
                        f"{corpus.name}: the {split} split has no reply to predict. Add dialogues."
                    )
    return TokenStore(tokens, index)
