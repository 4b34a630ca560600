"""Continuous batching: requests wait for room, run a token a step, and leave. One that fails, fails alone."""

import traceback
from collections import deque
from typing import Protocol

import torch
from torch import Tensor

from bodeb.engine.guidance import merit
from bodeb.engine.request import Request, Row
from bodeb.engine.sampler import Sampler
from bodeb.models.protocol import Line, Speaker
from bodeb.support.seeds import derive_seed


class Runner(Protocol):
    """Lines in, logits out."""

    @property
    def is_random(self) -> bool: ...

    def admit(self, lines: list[Line]) -> bool:
        """Set memory aside for these lines to reach their full length, if there is that much."""

    def release(self, line: Line) -> None: ...

    def advance(self, lines: list[Line]) -> dict[Line, Tensor]:
        """The next token's logits, for those lines that have been read to their end. It may be called again."""

    def read(self, lines: list[Line]) -> Tensor:
        """(lines, tokens, vocabulary): the logits before each token. The lines differ only in their draws."""


class Scheduler:
    def __init__(self, runner: Runner, sampler: Sampler, baseline: Speaker | None = None) -> None:
        self.runner, self.sampler, self.baseline = runner, sampler, baseline
        self.batch_size = 64 if sampler.vocabulary.visible.is_cpu else 256
        self.waiting: deque[Row] = deque()
        self.running: list[Row] = []

    def submit(self, request: Request) -> None:
        decoder = request.decoder
        wanted = decoder.candidates or (self.baseline.candidates if self.baseline else 1)
        needs_bare = bool(decoder.contrast or request.wants_pmi or (wanted > 1 and not self._ranks))
        candidates = range(wanted if decoder.noise or decoder.temperature else 1)
        for sibling in range(len(request.seeds)):
            request.siblings.append([self._row(request, sibling, at, needs_bare) for at in candidates])
            self.waiting += request.siblings[-1]

    def _row(self, request: Request, sibling: int, candidate: int, needs_bare: bool) -> Row:
        seeds = request.seeds[sibling]
        draw, sampling = (derive_seed(seed, candidate) if candidate else seed for seed in seeds)
        draw = seeds[0] if request.fixed_draw else draw
        line = Line(
            request.prompt,
            draw,
            request.decoder.noise if self.runner.is_random else 0.0,
            request.max_new_tokens,
            noise_seed=draw if request.noise_seed is None else request.noise_seed,
            lasting=request.lasting,
        )
        elders = [rows[candidate] for rows in request.siblings] if request.decoder.avoidance else []
        row = Row(request, sibling, line, sampling, elders)
        if needs_bare:
            assert request.bare_prompt is not None
            row.bare = Line(request.bare_prompt, 0, 0.0, request.max_new_tokens, line.tokens)
        return row

    def cancel(self, request: Request, sibling: int | None = None) -> None:
        """Stop one sibling where it stands, or all of them."""
        for rows in request.siblings if sibling is None else [request.siblings[sibling]]:
            for row in rows:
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
            if len(self.running) >= (row.request.batch_size or self.batch_size) or self._clashes(row.line):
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
        ready: list[Row] = []
        for row in rows:
            # A sibling never overtakes an earlier one, or its reply would depend on the load.
            behind = any(
                not elder.finish_reason and len(elder.tokens) + (elder in ready) <= len(row.tokens)
                for elder in row.elders
            )
            if not behind and all(line in logits for line in row.lines):
                ready.append(row)
        self.sampler.extend(ready, logits)
        for row in ready:
            candidates = row.request.siblings[row.sibling]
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
                self.sampler.forget(row)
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
