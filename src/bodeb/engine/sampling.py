"""Logits to tokens, on the device and with no state, so that a row's choice ignores its neighbours.

Sampling is Gumbel-max: argmax(logits / T + g). Unlike a search of the cumulative distribution, it changes with
rounding only on a near tie. Each row's g is a window, at an offset fixed by its seed and step, into one table of
2^22 Gumbel variates.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from bodeb.engine.decoder import Decoder

_OFFSETS = 1 << 22
_USUAL_NUCLEUS = 1024


@dataclass(frozen=True)
class Vocabulary:
    """What the engine knows of text. The masks are (vocabulary,)."""

    ends: frozenset[int]
    visible: Tensor
    """Tokens that show something."""
    unfit_to_open: Tensor
    """Barred until a visible token has come, so that no reply is empty."""

    @staticmethod
    def of(token_texts: list[str], ends: set[int], size: int, device: torch.device) -> "Vocabulary":
        texts = (token_texts + [""] * size)[:size]  # heads are often padded past the tokenizer
        visible = torch.tensor([bool(text.strip()) for text in texts])
        # A lone space may open: some tokenizers need one before a digit.
        unfit = torch.tensor([not text or (text.isspace() and text != " ") for text in texts])
        unfit[[end for end in ends if end < size]] = True
        return Vocabulary(frozenset(ends), visible.to(device), unfit.to(device))

    def barred(self, scores: Tensor, has_spoken: Tensor) -> Tensor:
        """`scores`, overwritten with -inf where a row that is still silent may not go."""
        if scores.is_cpu:  # where asking which rows those are costs nothing
            silent = ~has_spoken
            return scores.index_put_((silent,), scores[silent].masked_fill_(self.unfit_to_open, -torch.inf))
        return scores.masked_fill_(self.unfit_to_open & ~has_spoken[:, None], -torch.inf)


@cache
def _gumbel_windows(size: int, device: torch.device) -> Tensor:
    """(offsets, size), a view of the table."""
    uniform = torch.rand(_OFFSETS + size, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return uniform.log_().neg_().log_().neg_().float().to(device).unfold(0, size, 1)


def table_offsets(seed: int, steps: int) -> Tensor:
    """A row's place in the table at each step."""
    return torch.randint(_OFFSETS, (steps,), generator=torch.Generator().manual_seed(seed))


def filtered(scores: Tensor, settings: Decoder) -> Tensor:
    """Top-k, then top-p, then min-p: -inf for every token that one of them excludes."""
    if not (settings.top_k or settings.top_p < 1 or settings.min_p):
        return scores
    floor = scores.new_full((len(scores), 1), -torch.inf)
    if settings.top_k or settings.top_p < 1:
        size = scores.shape[1]
        # Sorting a whole vocabulary costs a CPU as much as the network does, and is seldom needed.
        guess = _USUAL_NUCLEUS if scores.device.type == "cpu" else size
        for kept in (settings.top_k,) if settings.top_k else (guess, size):
            top = scores.topk(min(kept, size)).values
            mass = (top - (top if settings.top_k else scores).logsumexp(1, keepdim=True)).exp().cumsum(1)
            if settings.top_k or kept >= size or bool((mass[:, -1] >= settings.top_p).all()):
                break
        floor = top[:, -1:]
        if settings.top_p < 1:
            floor = top.gather(1, (mass[:, :-1] < settings.top_p).sum(1, keepdim=True))
    if settings.min_p:
        floor = floor.maximum(scores.amax(1, keepdim=True) + math.log(settings.min_p))
    return scores.masked_fill(scores < floor, -torch.inf)


class Sampler:
    def __init__(self, vocabulary: Vocabulary, settings: Decoder) -> None:
        self.vocabulary, self._settings = vocabulary, settings
        self._temperature = settings.temperature
        visible = vocabulary.visible
        self._gumbel = _gumbel_windows(len(visible), visible.device) if self._temperature else None

    def __call__(self, logits: Tensor, has_spoken: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's token, and whether the row has now said something visible. Overwrites `logits`."""
        scores = self.vocabulary.barred(logits.float(), has_spoken)
        if self._gumbel is not None:
            scores = scores.sub_(scores.amax(1, keepdim=True)).div_(max(self._temperature, 1e-30))
            scores = filtered(scores, self._settings).add_(self._gumbel[offsets])
        tokens = scores.argmax(1)
        return tokens, has_spoken | self.vocabulary.visible[tokens]
