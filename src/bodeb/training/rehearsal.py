"""Keeps a chat model's general ability and variety while it is tuned, by a pull towards its own earlier predictions.

Before training, the model samples replies to bundled requests. Each update then adds a few of those, scored by the
KL from the distributions that it gave then. That is zero for the base model, so unlike training on the sampled tokens
it does not narrow the answers. The likeliest tokens are kept one by one, and all the rest as one class.
"""

import math
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bodeb.models.rendering import Conversation, Renderer
from bodeb.support.terminal import progress_bar
from bodeb.training.tokens import Sequence

GENERAL = ("knowledge", "choices", "tasks")
WITHOUT_CHOICES = ("lookalikes", "elaborations", "passages", "tasks")
EACH_UPDATE = 3
_REPLY_TOKENS = 32
_KEPT = 64
_AT_ONCE = 24
_TINY = 1e-6


@dataclass(frozen=True)
class Recollection:
    sequence: Sequence
    tokens: Tensor
    """(reply, kept)"""
    p: Tensor
    """(reply, kept + 1)"""


def requests(kinds: tuple[str, ...]) -> list[str]:
    """The kinds in turn, so that no update has two of one, for as long as the shortest lasts."""
    texts = tomllib.loads((files("bodeb.training") / "rehearsal.toml").read_text(encoding="utf-8"))
    return [text for row in zip(*(texts[kind] for kind in kinds), strict=False) for text in row]


def _with_the_rest(p: Tensor) -> Tensor:
    return torch.cat([p, (1 - p.sum(-1, keepdim=True)).clamp(min=_TINY)], -1)


@torch.no_grad()
def _sampled(
    stock: Any, prompts: list[list[int]], ends: set[int], room: int, seed: int
) -> list[Recollection]:
    """By hand and not by `generate`, which would keep every step's logits and obey the model's own settings."""
    generator, width = torch.Generator().manual_seed(seed), max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(each)) + each for each in prompts], device=stock.device)
    mask = torch.tensor(
        [[0] * (width - len(each)) + [1] * len(each) for each in prompts], device=stock.device
    )
    cache, steps = None, []
    for _ in range(room):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = stock(
            ids,
            attention_mask=mask,
            position_ids=positions,
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        cache, p = output["cache"], output.logits[:, -1].float().softmax(1)
        p, tokens = (each.cpu() for each in p.topk(min(_KEPT, p.shape[1])))
        chosen = tokens.gather(1, torch.multinomial(p, 1, generator=generator))
        steps.append((chosen[:, 0], tokens, _with_the_rest(p)))
        ids, mask = chosen.to(stock.device), nn.functional.pad(mask, (0, 1), value=1)
    memories = []
    for prompt, reply, tokens, p in zip(
        prompts, *(torch.stack(each, 1) for each in zip(*steps, strict=True)), strict=True
    ):
        last = next((at for at, token in enumerate(reply.tolist()) if token in ends), room - 1)
        whole = np.array(prompt + reply[: last + 1].tolist())
        sequence = Sequence(whole, np.arange(len(whole)) >= len(prompt))
        memories.append(Recollection(sequence, tokens[: last + 1], p[: last + 1]))
    return memories


def remember(
    stock: Any,
    renderer: Renderer,
    limit: int,
    updates: float,
    kinds: tuple[str, ...] = GENERAL,
    system: str | None = None,
) -> list[Recollection]:
    """As many as so many updates can use. A shorter list is the start of a longer one."""
    rendered = renderer.render([Conversation([text], system, awaits_reply=True) for text in requests(kinds)])
    room = min(_REPLY_TOKENS, limit // 4)
    prompts = [each.ids.tolist() for each in rendered if len(each.ids) + room <= limit]
    starts = range(0, math.ceil(min(len(prompts), updates * EACH_UPDATE)), _AT_ONCE)
    with progress_bar() as bar:
        return [
            memory
            for at in bar.track(starts, description="Noting how the base model answers")
            for memory in _sampled(stock.eval(), prompts[at : at + _AT_ONCE], renderer.separators, room, at)
        ]


def due(memories: list[Recollection], step: int) -> list[Recollection]:
    return (
        [memories[(step * EACH_UPDATE + at) % len(memories)] for at in range(EACH_UPDATE)] if memories else []
    )


def drift(logits: Tensor, memories: list[Recollection]) -> Tensor:
    """The KL in nats a token, from the logits before each token of these replies."""
    p = torch.cat([each.p for each in memories]).to(logits.device)
    kept = logits.log_softmax(1).gather(1, torch.cat([each.tokens for each in memories]).to(logits.device))
    log_q = torch.cat([kept, _with_the_rest(kept.exp())[:, -1:].log()], 1)
    return (p.xlogy(p) - p * log_q).sum(1).mean()
