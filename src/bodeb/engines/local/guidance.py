"""Steering a reply away from what fits any context, from repeating, and from stopping short.

With p the model's next-token distribution and q the same with the context left out, a token that does not end the
reply scores

    log p - penalty - contrast * log q        if its penalised p is at least `plausible` times the best one's

(Li et al. 2016's anti-language-model objective, with the plausibility bound of Li et al. 2023). These scores share
out the probability of going on. The probability of ending stays the model's own, since q favours ending wherever p
does, and contrast would otherwise never let a reply stop.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from bodeb.engines.protocol import Sampling

LONGEST_MATCH = 6


class Phrases:
    """For a growing reply: which next tokens would extend a phrase already said, and how long that phrase is."""

    def __init__(self, prompt: Sequence[int], ends: frozenset[int]) -> None:
        self._ids, self._start, self._ends = list(prompt), len(prompt), ends
        self._places: defaultdict[int, list[int]] = defaultdict(list)
        for place, token in enumerate(self._ids[:-1]):
            self._places[token].append(place)

    def append(self, token: int) -> None:
        if self._ids:
            self._places[self._ids[-1]].append(len(self._ids) - 1)
        self._ids.append(token)

    def sizes(self) -> dict[int, int]:
        """A reply's own repeated pair has size 1. It may share one pair with the context for nothing."""
        ids, last = self._ids, len(self._ids) - 1
        sizes: dict[int, int] = {}
        for place in self._places[ids[last]] if last >= self._start else ():
            reach = min(LONGEST_MATCH, place + 1, last - self._start + 1)
            matched = next((n for n in range(1, reach) if ids[place - n] != ids[last - n]), reach)
            size, following = matched - (place < self._start), ids[place + 1]
            if size > sizes.get(following, 0) and following not in self._ends:
                sizes[following] = size
        return sizes


def guided(
    log_p: Tensor, log_q: Tensor | None, repeats: list[dict[int, int]], ends: Tensor, sampling: Sampling
) -> Tensor:
    """Scores to sample from, shaped like `log_p`: (rows, vocabulary). `ends` lists the ids that end a reply."""
    scores = log_p.clone()
    if found := [(row, *entry) for row, sizes in enumerate(repeats) for entry in sizes.items()]:
        rows, tokens, sizes = torch.tensor(found, device=scores.device).T
        scores[rows, tokens] -= sampling.phrase_penalty * sizes
    scores[:, ends] -= sampling.length_bonus
    if log_q is None or not sampling.contrast:
        return scores
    floor = scores.amax(1, keepdim=True) + math.log(sampling.plausible)
    ending = scores[:, ends]
    scores[:, ends] = -torch.inf
    going_on = scores.logsumexp(1, keepdim=True)
    scores.masked_fill_(scores < floor, -torch.inf).sub_(log_q, alpha=sampling.contrast)
    # When only ending is plausible the row is all -inf, and must stay so.
    scores += going_on - scores.logsumexp(1, keepdim=True).nan_to_num(neginf=0.0)
    scores[:, ends] = ending.masked_fill(ending < floor, -torch.inf)
    return scores


def merit(log_p: float, log_q: float, tokens: int) -> float:
    """Ranks a context's candidates. Dividing what the context adds by the length itself would favour the shortest."""
    return (log_p - log_q) / math.sqrt(tokens) + log_p / tokens
