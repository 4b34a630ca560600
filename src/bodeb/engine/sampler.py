"""Logits to tokens, each row by its own decoder and seed, so that its choice ignores other requests.

Sampling is Gumbel-max: argmax(logits / T + g). Unlike a search of the cumulative distribution, it changes with
rounding only on a near tie. Each row's g is a window, at an offset fixed by its seed and step, into one table of
2^22 Gumbel variates.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from bodeb.engine.choices import Chooser, Option
from bodeb.engine.decoder import Decoder
from bodeb.engine.guidance import Repeats, guided
from bodeb.engine.processors import processed
from bodeb.engine.profile import Profile
from bodeb.engine.request import Doubt, Odds, Row
from bodeb.engine.vocabulary import Vocabulary
from bodeb.models.protocol import Line

_OFFSETS = 1 << 22
_USUAL_NUCLEUS = 1024
_OPTIONS = 64
_STEPS_DOUBTED = 32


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


def sample(scores: Tensor, decoder: Decoder, offsets: Tensor) -> Tensor:
    """Each row's token. Overwrites `scores`."""
    if decoder.temperature:
        scores = scores.sub_(scores.amax(1, keepdim=True)).div_(max(decoder.temperature, 1e-30))
        scores = filtered(scores, decoder).add_(_gumbel_windows(scores.shape[1], scores.device)[offsets])
    return scores.argmax(1)


@dataclass
class _RowState:
    offsets: list[int]
    repeats: Repeats | None
    has_spoken: bool
    chooser: Chooser | None = None


class Sampler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self._visible = vocabulary, vocabulary.visible.tolist()
        self._ends = self._tensor([end for end in sorted(vocabulary.ends) if end < len(self._visible)])
        self._states: dict[Row, _RowState] = {}
        self.profile: Profile | None = None
        """Must be set before the default decoder is used, or doubts are wanted."""

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.vocabulary.visible.device)

    def extend(self, rows: list[Row], logits: Mapping[Line, Tensor]) -> None:
        """Give each row one more token, or its end."""
        alike: defaultdict[tuple[Decoder, bool], list[Row]] = defaultdict(list)
        for row in rows:
            alike[row.request.decoder, row.bare is None].append(row)
        for (decoder, _), own in alike.items():
            bare = [logits[row.bare] for row in own if row.bare]
            log_q = torch.stack(bare).float().log_softmax(1) if bare else None
            self._choose(own, decoder, torch.stack([logits[row.line] for row in own]).float(), log_q)

    def forget(self, row: Row) -> None:
        self._states.pop(row, None)

    def _state(self, row: Row, logits: Tensor) -> _RowState:
        if row in self._states:
            return self._states[row]
        request, ends = row.request, self.vocabulary.ends
        offsets = table_offsets(row.sampling_seed, request.max_new_tokens).tolist()
        state = self._states[row] = _RowState(offsets, None, has_spoken=request.continues)
        if self.profile and (request.decoder.avoidance or request.wants_doubts):
            row.is_open = not request.continues and self.profile.is_open(logits)
        if request.decoder.avoidance:
            assert self.profile
            state.chooser = Chooser(row, self.profile, row.is_open, ends)
        elif request.decoder.repeat_penalty:
            state.repeats = Repeats(request.prompt, ends)
        return state

    def _choose(self, rows: list[Row], decoder: Decoder, logits: Tensor, log_q: Tensor | None) -> None:
        states = [self._state(row, own) for row, own in zip(rows, logits, strict=True)]
        reported = any(row.request.alternatives is not None for row in rows)
        steered = any(row.request.processors for row in rows)
        doubted = [
            at for at, row in enumerate(rows) if row.request.wants_doubts and len(row.tokens) < _STEPS_DOUBTED
        ]
        log_p = (
            logits.log_softmax(1) if reported or doubted or decoder.is_guided or log_q is not None else logits
        )
        # Barred first, or a barred token could be the only plausible one.
        scores = logits.copy_(log_p) if decoder.is_guided and not steered else logits
        if steered:
            scores = processed(rows, logits).log_softmax(1)
        for row, own in zip(rows, scores, strict=True):
            if any(row.request.penalties) and row.tokens:
                used, times = self._tensor(row.tokens).unique(return_counts=True)
                own[used] -= row.request.penalties[0] + row.request.penalties[1] * times
        if silent := [at for at, state in enumerate(states) if not state.has_spoken]:
            fit = scores[silent].masked_fill_(self.vocabulary.unfit_to_open, -torch.inf)
            # A processor may insist on a token that shows nothing.
            scores[silent] = (
                fit.where(fit.amax(1, keepdim=True).isfinite(), scores[silent]) if steered else fit
            )
        offsets = self._tensor(
            [state.offsets[len(row.tokens)] for row, state in zip(rows, states, strict=True)]
        )
        if decoder.is_guided:
            repeats = [state.repeats.sizes() if state.repeats else {} for state in states]
            scores = guided(scores, log_q, repeats, self._ends, decoder)
        if decoder.avoidance:
            tokens = self._by_choosers(states, filtered(scores, decoder), offsets)
        else:
            tokens = iter(sample(scores, decoder, offsets).tolist())
        chosen = []
        for row, state, token, own in zip(rows, states, tokens, log_p, strict=True):
            self._append(row, state, token, own)
            chosen.append(token)
        if log_q is not None:
            places = self._tensor(chosen)[:, None]
            both = torch.cat([log_p.gather(1, places), log_q.gather(1, places)], 1)
            for row, (p, q) in zip(rows, both.tolist(), strict=True):
                row.log_p, row.log_q = row.log_p + p, row.log_q + q
        if doubted:
            self._note_doubts(rows, doubted, chosen, log_p)

    def _note_doubts(self, rows: list[Row], doubted: list[int], chosen: list[int], log_p: Tensor) -> None:
        # The floor keeps out subnormal numbers, which are slow, and a barred token's 0 * -inf.
        log_p = (log_p if len(doubted) == len(rows) else log_p[doubted]).clamp_(min=-50)
        own = log_p.gather(1, self._tensor([chosen[at] for at in doubted])[:, None])[:, 0]
        entropy = log_p.exp().mul_(log_p).sum(1).neg_()
        for at, doubt in zip(doubted, torch.stack([own, entropy], 1).tolist(), strict=True):
            rows[at].doubts.append(Doubt(*doubt))

    def _by_choosers(self, states: list[_RowState], log_p: Tensor, offsets: Tensor) -> Iterator[int]:
        """One at a time, as each sibling must see what those before it have just chosen."""
        values, ids = log_p.topk(min(_OPTIONS, log_p.shape[1]))
        gumbel = _gumbel_windows(log_p.shape[1], log_p.device)
        columns = (ids, values, gumbel[offsets[:, None], ids])
        for state, *own in zip(states, *(column.tolist() for column in columns), strict=True):
            assert state.chooser
            yield state.chooser.choose(list(map(Option._make, zip(*own, strict=True))))

    def _append(self, row: Row, state: _RowState, token: int, log_p: Tensor) -> None:
        if token in self.vocabulary.ends:
            row.finish_reason = "stop"
            return
        if row.request.alternatives is not None:
            row.odds.append(Odds.of(token, log_p, row.request.alternatives))
        row.tokens.append(token)
        state.has_spoken |= self._visible[token]
        if state.repeats:
            state.repeats.append(token)
        if len(row.tokens) == row.line.most_tokens:
            row.finish_reason = "length"
