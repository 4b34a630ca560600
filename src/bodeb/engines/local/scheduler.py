"""Continuous batching: requests wait for room, run a token a step, and leave. One that fails, fails alone."""

import traceback
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import replace

import torch
from torch import Tensor

from bodeb.baselines.base import Baseline
from bodeb.engines.local.guidance import Phrases, merit
from bodeb.engines.local.request import Request, Row
from bodeb.engines.local.sampler import Sampler, table_offsets
from bodeb.models.line import Line
from bodeb.support.seeds import derive_seed


class Runner(ABC):
    """Lines in, logits out."""

    is_random: bool

    def admit(self, lines: list[Line]) -> bool:
        """Set memory aside for these lines to reach their full length, if there is that much."""
        return True

    def release(self, line: Line) -> None:
        return None

    @abstractmethod
    def advance(self, lines: list[Line]) -> dict[Line, Tensor]:
        """The next token's logits, for those lines that have been read to their end. It may be called again."""

    @abstractmethod
    def read(self, lines: list[Line]) -> Tensor:
        """(lines, tokens, vocabulary): the logits before each token. The lines differ only in their draws."""


class Scheduler:
    def __init__(self, runner: Runner, sampler: Sampler, baseline: Baseline | None = None) -> None:
        self.runner, self.sampler, self.baseline = runner, sampler, baseline
        self.batch_size = 64 if sampler.vocabulary.visible.is_cpu else 256
        self.waiting: deque[Row] = deque()
        self.running: list[Row] = []

    def submit(self, request: Request) -> None:
        sampling = request.asked.sampling
        wanted = sampling.candidates or (self.baseline.candidates if self.baseline else 1)
        needs_bare = bool(sampling.contrast or (wanted > 1 and not self._ranks))
        candidates = range(wanted if sampling.noise or sampling.temperature else 1)
        request.rows = [self._row(request, at, needs_bare) for at in candidates]
        self.waiting += request.rows

    def _row(self, request: Request, candidate: int, needs_bare: bool) -> Row:
        sampling, line = request.asked.sampling, replace(request.line, tokens=[])
        draw, seed = (
            derive_seed(s, candidate) if candidate else s for s in (line.seed, request.sampling_seed)
        )
        line.seed = draw if sampling.fixed_draw is None else sampling.fixed_draw
        if sampling.independent:  # noise of its own, and so a batch of its own
            line.noise_seed = line.seed
        row = Row(request, line, table_offsets(seed, line.most_tokens).tolist(), request.continues)
        row.grammar = request.new_grammar() if request.new_grammar else None
        row.repeats = Phrases(line.prompt, self.sampler.vocabulary.ends) if sampling.phrase_penalty else None
        if needs_bare:
            assert request.bare_prompt is not None
            row.bare = Line(request.bare_prompt, 0, 0.0, line.most_tokens, line.tokens, tenant=line.tenant)
        return row

    def cancel(self, request: Request) -> None:
        """Stop it where it stands."""
        for row in request.rows:
            row.finish_reason = row.finish_reason or "stop"
        self.waiting = deque(row for row in self.waiting if not row.finish_reason)
        self._retire()

    @torch.inference_mode()
    def step(self) -> list[Request]:
        """The requests that have grown, finished or failed."""
        changed = self._admit()
        try:
            changed += self._advance(self.running)
        except Exception as error:  # such as a full device; its frames hold the memory that the retries need
            traceback.clear_frames(error.__traceback__)
            for request in dict.fromkeys(row.request for row in self.running):
                changed += self._advance_alone(request)
        self._retire()
        return list(dict.fromkeys(changed))

    def _admit(self) -> list[Request]:
        """In order of arrival. Returns the requests that could never fit."""
        refused = []
        while self.waiting:
            row = self.waiting[0]
            most = row.request.asked.batch_size or self.batch_size
            if len(self.running) >= most or self._clashes(row.line):
                break
            try:
                if not self.runner.admit(row.lines):
                    break
                self.running.append(self.waiting.popleft())
            except Exception as error:
                refused.append(self._fail(row.request, error))
        return refused

    def _clashes(self, line: Line) -> bool:
        """A network's layers hold the noise of one seed at a time."""
        if self.baseline or not line.noise:
            return False
        return any(row.line.noise and row.line.noise_seed != line.noise_seed for row in self.running)

    def _advance(self, rows: list[Row]) -> list[Request]:
        if not rows:
            return []
        logits = self.runner.advance([line for row in rows for line in row.lines])
        ready = [row for row in rows if all(line in logits for line in row.lines)]
        self.sampler.extend(ready, logits)
        for row in ready:
            candidates = row.request.rows
            if len(candidates) > 1 and all(each.finish_reason for each in candidates):
                candidates[:] = [self._winner(candidates)]
        return [row.request for row in ready]

    def _advance_alone(self, request: Request) -> list[Request]:
        try:
            self._advance([row for row in self.running if row.request is request and not row.finish_reason])
        except Exception as error:
            self._fail(request, error)
        return [request]

    def _fail(self, request: Request, error: Exception) -> Request:
        traceback.clear_frames(error.__traceback__)
        request.error = error
        self.cancel(request)
        return request

    def _retire(self) -> None:
        for row in self.running:
            if row.finish_reason:
                for line in row.lines:
                    self.runner.release(line)
        self.running = [row for row in self.running if not row.finish_reason]

    @property
    def _ranks(self) -> bool:
        return self.baseline is not None and self.baseline.candidates > 1

    def _winner(self, rows: list[Row]) -> Row:
        if self.baseline and self._ranks:
            scores = self.baseline.rank(rows[0].line.prompt, [row.tokens for row in rows])
        else:
            rows = [row for row in rows if row.finish_reason == "stop"] or rows
            scores = [merit(row.log_p, row.log_q, len(row.tokens) + 1) for row in rows]
        return rows[scores.index(max(scores))]
