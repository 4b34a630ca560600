"""A continuation's ids, fitted to the window. Old turns go first, then the reply's room. Nothing else is cut."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bodeb.engines.protocol import Continuation, TooLongError
from bodeb.models.rendering import Conversation, Renderer
from bodeb.models.windows import fit_prompt, least_tokens
from bodeb.support.errors import BodebError

_LEAST_ROOM = 16
# With its context left out, a raw prompt keeps enough for the markup or the name that opens a reply.
_BARE_TOKENS = 4
_MOST_ECHOED = 4096
"""Their logits are all held at once."""


class FittedPrompt(NamedTuple):
    ids: list[int]
    bare: list[int]
    """The same with the context left out."""
    room: int
    """The most tokens in the reply."""
    opening: int = 0
    """The tokens before the first turn."""
    dropped_turns: int = 0


def _room(asked: Continuation, needed: int, window: int, what: str) -> int:
    if (over := needed + min(asked.most_tokens, _LEAST_ROOM) - window) > 0:
        raise TooLongError(
            f"{what} is too long by {over:,} tokens: it has {needed:,}, and the window of {window:,} must also "
            "hold the reply. Shorten it, or raise --context-limit."
        )
    return min(asked.most_tokens, window - needed)


def encode(asked: Continuation, renderer: Renderer, window: int, vocabulary: int) -> FittedPrompt:
    if asked.raw is not None:
        return _raw(asked, renderer, window, vocabulary)
    begun = np.array(renderer.encode(asked.begun), np.int64)
    both = [Conversation(turns, asked.system, awaits_reply=True) for turns in (asked.turns, [""])]
    whole, bare = (replace(one, ids=np.append(one.ids, begun)) for one in renderer.render(both))
    what = "the last message, with the system prompt," if asked.system else "the last message"
    room = _room(asked, least_tokens(whole), window, what)
    ids, passed = fit_prompt(whole, window - room, in_chat=asked.in_chat)
    # Under a chat template the history starts only at the user's turns.
    kept = (len(whole.starts) - passed - 1) * (2 if renderer.style == "chat" else 1) + 1
    return FittedPrompt(ids, bare.ids.tolist(), room, whole.starts[0], max(len(asked.turns) - kept, 0))


def _raw(asked: Continuation, renderer: Renderer, window: int, vocabulary: int) -> FittedPrompt:
    ids = renderer.encode_raw(asked.raw) if isinstance(asked.raw, str) else list(asked.raw or ())
    if not all(0 <= token < vocabulary for token in ids):
        raise BodebError(
            "the prompt has an id that this model lacks. Encode it with the model's own tokenizer."
        )
    if asked.echo and len(ids) > _MOST_ECHOED:
        raise BodebError(
            f"the prompt has {len(ids):,} tokens, and at most {_MOST_ECHOED:,} can be echoed. Shorten it."
        )
    ids = ids or [min(renderer.separators)]
    return FittedPrompt(ids, ids[-_BARE_TOKENS:], _room(asked, len(ids), window, "the prompt"))
