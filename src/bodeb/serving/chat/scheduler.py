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
from typing import TYPE_CHECKING

from bodeb.replying.messages import Generated
from bodeb.serving.chat.metrics import Metrics
from bodeb.serving.chat.request import Order
from bodeb.serving.chat.stops import apply_stops
from bodeb.serving.refusals import Refusal
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

if TYPE_CHECKING:
    from bodeb.replying.session import Session

_IDLE_SECONDS = 0.1
_TRIM_AFTER_SECONDS = 1
_ADMITTING_SECONDS = 0.05
"""The longest that the batch waits while new prompts are read."""


class Job:
    """One request in the engine."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.replies = [Generated("", None)] * len(order.prompts)
        self.refusal: Refusal | None = None
        self.changed = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.changed.set)

    def fail(self, refusal: Refusal) -> None:
        self.refusal = refusal
        self.wake()


class Scheduler:
    def __init__(self, open_session: Callable[[], "Session"], capacity: int, metrics: Metrics) -> None:
        self._open_session, self._capacity, self._metrics = open_session, capacity, metrics
        self._session = open_session()
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._places: dict[int, tuple[Job, int]] = {}
        """By ticket, the job and which of its replies."""
        self._admitted = 0
        self._trim_at = math.inf

    def admit(self, order: Order) -> Job:
        """Every job must be released."""
        if self._admitted + len(order.prompts) > self._capacity:
            message = f"The queue of {self._capacity:,} replies is full. Try again shortly."
            raise Refusal(429, message, "queue_full")
        job = Job(order)
        self._admitted += len(order.prompts)
        self._metrics.queued.set(self._admitted)
        self._inbox.put(partial(self._submit, job))
        return job

    def release(self, job: Job) -> None:
        self._admitted -= len(job.order.prompts)
        self._metrics.queued.set(self._admitted)
        self._inbox.put(partial(self._cancel, job))

    def work(self) -> None:
        """Take in what has come, and advance the batch by a step. With nothing to do, wait a moment."""
        with contextlib.suppress(queue.Empty):
            self._inbox.get(block=not self._session.busy, timeout=_IDLE_SECONDS)()
            until = time.monotonic() + _ADMITTING_SECONDS
            while time.monotonic() < until:
                self._inbox.get_nowait()()
        if self._session.busy:
            self._step()
            self._trim_at = time.monotonic() + _TRIM_AFTER_SECONDS
        elif time.monotonic() > self._trim_at:
            self._trim_at = math.inf
            _return_free_memory()
        self._metrics.running.set(self._session.running)
        self._metrics.waiting.set(self._session.waiting)

    def give_up(self) -> None:
        self._fail_all(Refusal(503, "The server is shutting down.", "shutting_down"))

    def _submit(self, job: Job) -> None:
        order = job.order
        try:
            for index, prompt in enumerate(order.prompts):
                self._places[self._session.submit(prompt, order.settings, order.logprobs)] = job, index
        except Exception as error:  # whatever is wrong with this request, its neighbours go on
            self._cancel(job)
            job.fail(
                Refusal(400, str(error), "invalid_value") if isinstance(error, BodebError) else _fault(error)
            )

    def _cancel(self, job: Job) -> None:
        for ticket in [ticket for ticket, (owner, _) in self._places.items() if owner is job]:
            self._session.cancel(ticket)
            del self._places[ticket]

    def _step(self) -> None:
        try:
            grown = self._session.step()
        except Exception as error:  # such as a full device: these replies are lost, but the server is not
            self._fail_all(_fault(error))
            self._session = self._open_session()
            return
        changed = set()
        for ticket, reply in grown:
            job, index = self._places[ticket]
            shown = apply_stops(reply, job.order.stops)
            if shown.finish_reason and not reply.finish_reason:
                if job.order.settings.uncertainty:
                    continue  # it is measured only on a reply that has run to its own end
                self._session.cancel(ticket)
            if shown.finish_reason:
                del self._places[ticket]
            job.replies[index] = shown
            if shown.finish_reason or job.order.streams:
                changed.add(job)
        for job in changed:
            job.wake()

    def _fail_all(self, refusal: Refusal) -> None:
        places, self._places = self._places, {}
        for ticket, (job, _) in places.items():
            self._session.cancel(ticket)
            job.fail(refusal)


def _return_free_memory() -> None:
    """glibc keeps what a burst of requests has freed, until it is asked for it."""
    gc.collect()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def _fault(error: Exception) -> Refusal:
    cause = str(error) if isinstance(error, BodebError) else "".join(traceback.format_exception(error))
    log.warning(f"the model failed: {cause}")
    return Refusal(500, "The model failed. The server's log says why.", "model_failed")
