"""The bridge between the event loop, which holds the requests, and the one thread that runs the model.

The loop calls `admit` and `release`. The model's thread calls `work` and `give_up`. They share only an inbox, and
each job's latest replies: a client that reads slowly skips states, and never makes anything pile up.
"""

import asyncio
import contextlib
import ctypes
import gc
import math
import queue
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial

from bodeb.engines.protocol import EngineError, Generated, TooLongError
from bodeb.replying.prompting import Prompt
from bodeb.replying.replier import Replier, Ticket
from bodeb.replying.settings import DecodingSettings
from bodeb.serving.metrics import Metrics
from bodeb.serving.refusals import Refusal
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

_IDLE_SECONDS = 0.1
_TRIM_AFTER_SECONDS = 1
_ADMITTING_SECONDS = 0.05
"""The longest that the batch waits while new prompts are tokenised."""


class ChatJob:
    """One request, as the event loop sees it."""

    def __init__(self, prompt: Prompt, settings: DecodingSettings) -> None:
        self.prompt, self.settings, self.start = prompt, settings, time.perf_counter()
        self.replies = [Generated()] * len(prompt.draws)
        self.refusal: Refusal | None = None
        self._changed = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def report(self, news: list[Generated] | Refusal) -> None:
        if isinstance(news, Refusal):
            self.refusal = news
        else:
            self.replies = news
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._changed.set)

    async def latest(self) -> list[Generated]:
        await self._changed.wait()
        self._changed.clear()
        if self.refusal:
            raise self.refusal
        return self.replies


class Worker:
    def __init__(self, replier: Replier, capacity: int, metrics: Metrics) -> None:
        self.replier, self._capacity, self._metrics = replier, capacity, metrics
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._jobs: dict[Ticket, ChatJob] = {}
        self._admitted = 0
        self._trim_at = math.inf

    def admit(self, job: ChatJob) -> None:
        """Every job must be released."""
        if self._admitted + len(job.replies) > self._capacity:
            message = f"The queue of {self._capacity:,} replies is full. Try again shortly."
            raise Refusal(429, message, "queue_full")
        self._admitted += len(job.replies)
        self._metrics.queued.set(self._admitted)
        self._post(partial(self._submit, job))

    def release(self, job: ChatJob) -> None:
        self._admitted -= len(job.replies)
        self._metrics.queued.set(self._admitted)
        self._post(partial(self._cancel, job))

    def _post(self, task: Callable[[], None]) -> None:
        self._inbox.put(task)
        self.replier.engine.wake()

    def work(self) -> None:
        """Take in what has come, and advance the batch by a step. With nothing to do, wait a moment."""
        with contextlib.suppress(queue.Empty):
            self._inbox.get(block=not self._jobs, timeout=_IDLE_SECONDS)()
            until = time.monotonic() + _ADMITTING_SECONDS
            while time.monotonic() < until:
                self._inbox.get_nowait()()
        if self._jobs:
            for ticket in self.replier.step():
                self._report(ticket)
            self._trim_at = time.monotonic() + _TRIM_AFTER_SECONDS
        elif time.monotonic() > self._trim_at:
            self._trim_at = math.inf
            _return_free_memory()
        running, waiting = self.replier.engine.load
        self._metrics.running.set(running)
        self._metrics.waiting.set(waiting)

    def _report(self, ticket: Ticket) -> None:
        job = self._jobs.pop(ticket) if ticket.error or ticket.finished else self._jobs[ticket]
        job.report(_refusal(ticket.error) if ticket.error else list(ticket.replies))

    def give_up(self) -> None:
        for job in list(self._jobs.values()):
            self._cancel(job)
            job.report(Refusal(503, "The server is shutting down.", "shutting_down"))

    def _submit(self, job: ChatJob) -> None:
        try:
            self._jobs[ticket := self.replier.submit(job.prompt, job.settings)] = job
            if ticket.error:
                self._report(ticket)
        except Exception as error:  # whatever is wrong with this request, its neighbours go on
            job.report(_refusal(error))

    def _cancel(self, job: ChatJob) -> None:
        for ticket in [ticket for ticket, owner in self._jobs.items() if owner is job]:
            self.replier.cancel(ticket)
            del self._jobs[ticket]


def _return_free_memory() -> None:
    """glibc keeps what a burst of requests has freed, until it is asked for it."""
    gc.collect()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def _refusal(error: Exception) -> Refusal:
    if isinstance(error, EngineError):  # whose message, with the engine's address, is for the operator
        log.warning(str(error))
        return Refusal(
            502, "The model's engine failed or cannot be reached. The server's log says why.", "engine_failed"
        )
    if isinstance(error, BodebError):
        return Refusal(
            400, str(error), "context_length_exceeded" if isinstance(error, TooLongError) else "invalid_value"
        )
    log.warning(f"the model failed: {''.join(traceback.format_exception(error))}")
    return Refusal(500, "The model failed. The server's log says why.", "model_failed")
