"""Continuous batching: requests come and go, and a row that finishes gives its slot to the next."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

import torch

from bodeb.engine.guidance import merit, pmi
from bodeb.engine.rows import FinishReason, Odds, Request, Row, Runner
from bodeb.models.protocol import Line
from bodeb.support.seeds import derive_seed

Rank = Callable[[list[int], list[list[int]]], list[float]]


@dataclass(frozen=True)
class Output:
    """A request's reply so far, without the token that ended it."""

    number: int
    tokens: list[int]
    finish_reason: FinishReason | None
    odds: list[Odds]
    pmi: float | None


@dataclass
class _Contest:
    """A request's candidates, in order, and why those that have finished did."""

    rows: list[Row]
    finished: dict[Row, FinishReason] = field(default_factory=dict)


class Batch:
    """A row takes slot s, and its bare line, if it has one, slot s + `slots`."""

    def __init__(
        self,
        runner: Runner,
        ends: frozenset[int],
        slots: int,
        candidates: int,
        rank: Rank | None,
        one_draw: bool,
    ) -> None:
        """`candidates` and `rank` are the method's own. With `one_draw`, candidates share their request's draw."""
        self._runner, self._ends, self.slots = runner, ends, slots
        self._candidates, self._rank, self._one_draw = candidates, rank, one_draw
        self._numbers = count()
        self._contests: dict[int, _Contest] = {}
        self.waiting: deque[Row] = deque()
        self.running: list[Row] = []

    def submit(self, request: Request) -> int:
        number, decoder = next(self._numbers), request.decoder
        wanted = decoder.candidates or self._candidates
        rows = []
        for at in range(wanted if decoder.noise or decoder.temperature else 1):
            draw, sampling = (
                derive_seed(seed, at) if at else seed for seed in (request.draw_seed, request.sampling_seed)
            )
            draw = request.draw_seed if self._one_draw else draw
            row = Row(
                number, request, Line(request.prompt, draw, decoder.noise, request.max_new_tokens), sampling
            )
            if decoder.contrast or request.wants_pmi or (wanted > 1 and not self._rank):
                assert request.bare_prompt is not None
                row.bare = Line(request.bare_prompt, 0, 0.0, request.max_new_tokens, tokens=row.line.tokens)
            rows.append(row)
        self._contests[number] = _Contest(rows)
        self.waiting += rows
        return number

    def cancel(self, number: int) -> None:
        if self._contests.pop(number, None):
            self.waiting = deque(row for row in self.waiting if row.number != number)
            self.running = [row for row in self.running if row.number != number]

    @torch.inference_mode()
    def step(self) -> list[Output]:
        """An output for each request that grew. One with several candidates gives only its winner, at the end."""
        running, fresh = self.running, self._admit()
        if not running and not fresh:
            return []
        advanced = self._runner.advance(running, fresh)
        self.running, outputs = [], []
        for row, tokens in zip(running + fresh, advanced, strict=True):
            contest = self._contests[row.number]
            if finish_reason := self._extend(row.line, tokens):
                contest.finished[row] = finish_reason
            else:
                self.running.append(row)
            if len(contest.finished) == len(contest.rows):
                row = self._winner(self._contests.pop(row.number))
            elif len(contest.rows) > 1:
                continue
            reply = list(row.line.tokens)
            gain = pmi(row.log_p, row.log_q, len(reply) + 1) if row.bare else None
            outputs.append(Output(row.number, reply, contest.finished.get(row), row.odds[: len(reply)], gain))
        return outputs

    def _admit(self) -> list[Row]:
        fresh: list[Row] = []
        tokens = self._runner.prefill_tokens
        for slot in sorted(set(range(self.slots)) - {row.line.slot for row in self.running}):
            if tokens <= 0 or not self.waiting:
                break
            row = self.waiting.popleft()
            row.line.slot = slot
            if row.bare:
                row.bare.slot = slot + self.slots
            # At the mean, rows in a run with one prompt read it once.
            if row.line.noise or not fresh or fresh[-1].line.prompt != row.line.prompt:
                tokens -= row.line.length
            fresh.append(row)
        return fresh

    def _extend(self, line: Line, tokens: list[int]) -> FinishReason | None:
        for token in tokens:
            if token in self._ends:
                return "stop"
            line.tokens.append(token)
            if len(line.tokens) == line.most_tokens:
                return "length"
        return None

    def _winner(self, contest: _Contest) -> Row:
        rows = contest.rows
        if len(rows) == 1:
            return rows[0]
        if self._rank:
            scores = self._rank(rows[0].line.prompt, [row.line.tokens for row in rows])
        else:
            rows = [row for row in rows if contest.finished[row] == "stop"] or rows
            scores = [merit(row.log_p, row.log_q, len(row.line.tokens) + 1) for row in rows]
        return rows[scores.index(max(scores))]
