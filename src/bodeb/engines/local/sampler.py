"""Logits to tokens, each row by its own settings and seed, so that its choice ignores other requests.

Sampling is Gumbel-max: argmax(logits / T + g). Unlike a search of the cumulative distribution, it changes with
rounding only on a near tie. Each row's g is a window, at an offset fixed by its seed and step, into one table of
2^22 Gumbel variates.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cache

import torch
from torch import Tensor

from bodeb.engines.local.guidance import LONGEST_MATCH, guided
from bodeb.engines.local.processors import processed
from bodeb.engines.local.request import Odds, Row
from bodeb.engines.local.vocabulary import Vocabulary
from bodeb.engines.protocol import Sampling
from bodeb.models.line import Line

_OFFSETS = 1 << 22
_USUAL_NUCLEUS = 1024
_TOKENS_PENALISED = 64
"""As llama.cpp's and Ollama's `repeat_last_n`."""


@cache
def _gumbel_windows(size: int, device: torch.device) -> Tensor:
    """(offsets, size), a view of the table."""
    uniform = torch.rand(_OFFSETS + size, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return uniform.log_().neg_().log_().neg_().float().to(device).unfold(0, size, 1)


def table_offsets(seed: int, steps: int) -> Tensor:
    """A row's place in the table at each step."""
    return torch.randint(_OFFSETS, (steps,), generator=torch.Generator().manual_seed(seed))


def filtered(scores: Tensor, settings: Sampling) -> Tensor:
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


def sample(scores: Tensor, sampling: Sampling, offsets: Tensor) -> Tensor:
    """Each row's token. Overwrites `scores`."""
    if sampling.temperature:
        scores = scores.sub_(scores.amax(1, keepdim=True)).div_(max(sampling.temperature, 1e-30))
        scores = filtered(scores, sampling).add_(_gumbel_windows(scores.shape[1], scores.device)[offsets])
    return scores.argmax(1)


def _quotations(rows: list[Row], log_p: Tensor, repeats: list[dict[int, int]]) -> dict[int, int]:
    """The rows whose likeliest token is sure and goes on with a phrase that was heard, and that token."""
    values, tokens = (each.tolist() for each in log_p.max(1))
    return {
        at: token
        for at, (row, value, token) in enumerate(zip(rows, values, tokens, strict=True))
        if value > math.log(0.5)
        and (*row.tokens[-1:], token) in row.request.quotable
        and repeats[at].get(token, 0) < LONGEST_MATCH - 1
    }


class Sampler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self._visible = vocabulary, vocabulary.visible.tolist()
        self._ends = self._tensor([end for end in sorted(vocabulary.ends) if end < len(self._visible)])

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.vocabulary.visible.device)

    def extend(self, rows: list[Row], logits: Mapping[Line, Tensor]) -> None:
        """Give each row one more token, or its end."""
        alike: defaultdict[tuple[Sampling, bool], list[Row]] = defaultdict(list)
        for row in rows:
            alike[row.request.asked.sampling, row.bare is None].append(row)
        for (sampling, _), own in alike.items():
            bare = [logits[row.bare] for row in own if row.bare]
            log_q = torch.stack(bare).float().log_softmax(1) if bare else None
            self._choose(own, sampling, torch.stack([logits[row.line] for row in own]).float(), log_q)

    def _choose(self, rows: list[Row], sampling: Sampling, logits: Tensor, log_q: Tensor | None) -> None:
        reported = any(row.request.asked.logprobs is not None for row in rows)
        log_p = logits.log_softmax(1) if reported or sampling.is_guided or log_q is not None else logits
        scores = self._steered(rows, sampling, logits, log_p)
        offsets = [row.offsets[len(row.tokens)] for row in rows]
        repeats = [row.repeats.sizes() if row.repeats else {} for row in rows]
        quoted = _quotations(rows, scores, repeats) if sampling.exact_quotes else {}
        if sampling.is_guided:
            scores = guided(scores, log_q, repeats, self._ends, sampling)
        sampled = sample(scores, sampling, self._tensor(offsets)).tolist()
        chosen = [quoted.get(at, token) for at, token in enumerate(sampled)]
        for row, token, own in zip(rows, chosen, log_p, strict=True):
            self._append(row, token, own)
        if log_q is not None:
            places = self._tensor(chosen)[:, None]
            both = torch.cat([log_p.gather(1, places), log_q.gather(1, places)], 1)
            for row, (p, q) in zip(rows, both.tolist(), strict=True):
                row.log_p, row.log_q = row.log_p + p, row.log_q + q

    def _steered(self, rows: list[Row], sampling: Sampling, logits: Tensor, log_p: Tensor) -> Tensor:
        """Scores after processors, grammars and penalties. Overwrites `logits`.

        Tokens are barred before any contrast, or a barred one could be the only plausible one.
        """
        steered = sampling.repeat_penalty != 1 or any(
            row.request.asked.processors or row.grammar for row in rows
        )
        scores = logits.copy_(log_p) if sampling.is_guided and not steered else logits
        if steered:
            scores = processed(rows, logits)
            for row, own in zip(rows, scores, strict=True):
                recent = row.line.ids(max(row.line.length - _TOKENS_PENALISED, 0), row.line.length)
                seen, factor = own[recent], sampling.repeat_penalty
                own[recent] = torch.where(seen > 0, seen / factor, seen * factor)
                if row.grammar:
                    row.grammar(row.tokens, own)
            scores = scores.log_softmax(1)
        for row, own in zip(rows, scores, strict=True):
            if (sampling.presence_penalty or sampling.frequency_penalty) and row.tokens:
                used, times = self._tensor(row.tokens).unique(return_counts=True)
                own[used] -= sampling.presence_penalty + sampling.frequency_penalty * times
        if silent := [at for at, row in enumerate(rows) if not row.has_spoken]:
            fit = scores[silent].masked_fill_(self.vocabulary.unfit_to_open, -torch.inf)
            # A processor may insist on a token that shows nothing.
            scores[silent] = (
                fit.where(fit.amax(1, keepdim=True).isfinite(), scores[silent]) if steered else fit
            )
        return scores

    def _append(self, row: Row, token: int, log_p: Tensor) -> None:
        if token in self.vocabulary.ends:
            row.finish_reason = "stop"
            return
        if row.request.asked.logprobs is not None:
            row.odds.append(Odds.of(token, log_p, row.request.asked.logprobs))
        row.tokens.append(token)
        row.has_spoken |= self._visible[token]
        if row.repeats:
            row.repeats.append(token)
        if len(row.tokens) == row.line.most_tokens:
            row.finish_reason = "length"
