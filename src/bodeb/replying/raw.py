"""Prompts that a client has rendered itself, as text or as ids."""

from typing import TYPE_CHECKING

import torch

from bodeb.engine.request import Odds
from bodeb.models.protocol import Line
from bodeb.replying.messages import Prompt, Token
from bodeb.replying.spelling import token_of
from bodeb.support.errors import BodebError

if TYPE_CHECKING:
    from bodeb.replying.replier import Replier

# With its context left out, a prompt keeps enough for the markup or the name that opens a reply.
_BARE_TOKENS = 4
_MOST_ECHOED = 4096
"""Their logits are all held at once."""


def encode_raw(replier: "Replier", prompt: Prompt, room: int) -> tuple[list[int], list[int]]:
    """As `Replier.encode`. A prompt that is too long loses its start."""
    if replier.scheduler.baseline:
        raise BodebError(f"a {replier.card.method} model cannot continue a text. Send it messages.")
    renderer, limit = replier.renderer, replier.context_limit - room
    ids = renderer.encode_raw(prompt.raw) if isinstance(prompt.raw, str) else list(prompt.raw or ())
    if not all(0 <= token < len(replier.scheduler.sampler.vocabulary.visible) for token in ids):
        raise BodebError(
            "the prompt has an id that this model lacks. Encode it with the model's own tokenizer."
        )
    if prompt.echo and len(ids) > (most := min(limit, _MOST_ECHOED)):
        raise BodebError(
            f"the prompt has {len(ids):,} tokens, and at most {most:,} can be echoed. Shorten it."
        )
    if len(ids) > limit:
        ids = renderer.bos + ids[len(ids) - limit + len(renderer.bos) :]
    ids = ids or [min(renderer.separators)]
    return ids, ids[-_BARE_TOKENS:]


@torch.inference_mode()
def echo(replier: "Replier", ids: list[int], alternatives: int | None) -> tuple[Token, ...]:
    """The prompt's tokens. With `alternatives`, each but the first has its odds, at the posterior mean."""
    odds: list[Odds | None] = [None] * len(ids)
    if alternatives is not None and len(ids) > 1:
        (logits,) = replier.scheduler.runner.read([Line(ids[:1], 0, 0.0, len(ids), ids[1:])])
        odds[1:] = (
            Odds.of(token, row.float().log_softmax(0), alternatives)
            for token, row in zip(ids[1:], logits, strict=True)
        )
    return tuple(
        token_of(replier.renderer, *each)
        for each in zip(ids, replier.renderer.pieces(ids), odds, strict=True)
    )
