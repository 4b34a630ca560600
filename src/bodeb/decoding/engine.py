"""Continuous batching: a row that finishes gives its slot to the next request."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import torch

from bodeb.bayes.draws import Draws
from bodeb.decoding.graphed import GraphedRunner
from bodeb.decoding.rows import Job, Request, Row, Runner
from bodeb.decoding.sampling import Sampler, Vocabulary
from bodeb.decoding.settings import DecodingSettings
from bodeb.decoding.stepwise import PackedRunner, StockRunner
from bodeb.errors import BodebError
from bodeb.models.network import Network

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Output:
    """A request's reply so far, without the token that ended it."""

    number: int
    tokens: list[int]
    finish_reason: FinishReason | None


class Engine:
    """Runs one set of requests at a time."""

    def __init__(
        self, network: Network, vocabulary: Vocabulary, draws: Draws | None, noise_seed: int
    ) -> None:
        self.network, self.draws = network.eval(), draws
        self._vocabulary, self._noise_seed = vocabulary, noise_seed
        self._current: Job | None = None

    def default_slots(self) -> int:
        return 64 if self.network.device.type == "cpu" else 256

    def _runner(self, job: Job) -> Runner:
        if not self.network.packs:
            return StockRunner(job)
        # A rotary embedding that rescales itself asks the host for the length, which a graph cannot do.
        rotary = str(getattr(self.network.stock.config, "rope_parameters", ""))
        graphs = self.network.device.type == "cuda" and "dynamic" not in rotary and "longrope" not in rotary
        return GraphedRunner(job) if graphs else PackedRunner(job)

    @torch.inference_mode()
    def run(self, requests: Iterable[Request], settings: DecodingSettings, slots: int) -> Iterator[Output]:
        """An output for each row whenever it has grown. Rows finish out of order."""
        job = self._current = self._job(settings, slots)
        runner, waiting = self._runner(job), enumerate(requests)
        running: list[Row] = []
        while True:
            fresh = self._admit(waiting, running, job.slots, runner.prefill_tokens)
            if not running and not fresh:
                return
            if fresh:
                self._draw_for(fresh, job, settings)
            rows, running = running + fresh, []
            outputs = []
            for row, tokens in zip(rows, runner.advance(rows[: len(rows) - len(fresh)], fresh), strict=True):
                finish_reason = self._extend(row, tokens, job.max_new_tokens)
                outputs.append(Output(row.number, list(row.tokens), finish_reason))
                if finish_reason is None:
                    running.append(row)
            yield from outputs
            if self._current is not job:  # the layers now hold another run's draws
                raise BodebError(
                    "this model began other replies before these were read. Finish one call at a time."
                )

    def _job(self, settings: DecodingSettings, slots: int) -> Job:
        draws, signs = self.draws, None
        if draws and settings.mean:
            draws.use_rows(None)
            draws = None
        if draws and settings.independent:
            slots = 1
        elif draws:
            draws.set_noise(self._noise_seed if settings.noise_seed is None else settings.noise_seed)
            if settings.fixed_draw is not None:
                draws.use_one(draws.signs([settings.fixed_draw])[0])
            elif slots > 1:
                signs = draws.signs([0]).repeat(slots, 1)
        return Job(
            self.network, draws, signs, Sampler(self._vocabulary, settings), slots, settings.max_new_tokens
        )

    @staticmethod
    def _admit(
        waiting: Iterator[tuple[int, Request]], running: list[Row], slots: int, tokens: int
    ) -> list[Row]:
        fresh = []
        for slot in sorted(set(range(slots)) - {row.slot for row in running}):
            if tokens <= 0 or (numbered := next(waiting, None)) is None:
                break
            fresh.append(Row(*numbered, slot))
            tokens -= fresh[-1].length
        return fresh

    @staticmethod
    def _draw_for(fresh: list[Row], job: Job, settings: DecodingSettings) -> None:
        if not job.draws or settings.fixed_draw is not None:
            return
        seeds = [row.request.draw_seed for row in fresh]
        if job.signs is not None:
            job.signs[[row.slot for row in fresh]] = job.draws.signs(seeds)
            return
        if settings.independent:
            job.draws.set_noise(seeds[0])
        job.draws.use_one(job.draws.signs(seeds)[0])

    def _extend(self, row: Row, tokens: list[int], limit: int) -> FinishReason | None:
        for token in tokens:
            if token in self._vocabulary.ends:
                return "stop"
            row.tokens.append(token)
            if len(row.tokens) == limit:
                return "length"
        return None
