"""Run jobs until each is done or has failed, beside any other process that is doing the same."""

import gc
import time
import traceback
from collections.abc import Container, Sequence

from filelock import Timeout

from bodeb.studies.costs import duration, estimate_seconds
from bodeb.studies.job import Job, every_job
from bodeb.studies.steps import perform, versions
from bodeb.studies.workspace import Workspace
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_OF_A_LARGE_JOB = 10


def share(last_jobs: Sequence[Job], number: int, count: int) -> list[Job]:
    """All that rests on one model stays together. The division does not depend on what is already done."""
    families: dict[Job, list[Job]] = {}
    for last in last_jobs:
        families.setdefault(last.origin, []).append(last)
    costs = {origin: sum(map(estimate_seconds, every_job(family))) for origin, family in families.items()}
    loads, own = [0.0] * min(count, len(families)), []
    for origin in sorted(families, key=lambda origin: (-costs[origin], origin.key)):
        lightest = loads.index(min(loads))
        loads[lightest] += costs[origin]
        own += families[origin] if lightest + 1 == number else []
    return own


class JobRunner:
    def __init__(self, workspace: Workspace, last_jobs: Sequence[Job]) -> None:
        self._workspace, self._last_jobs = workspace, last_jobs
        # What failed before this run is tried again. What fails during it, in any process, is not.
        self._earlier_failures = {job: workspace.failure(job) for job in every_job(last_jobs)}

    def run(self, wanted: Container[Job]) -> None:
        announced = False
        while ready := [last for last in self._last_jobs if last in wanted and self._next_for(last)]:
            if not sum(map(self._advance, ready)):
                if not announced:
                    log.info("Waiting for the jobs that other processes hold.")
                announced = True
                time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _next_for(self, last: Job) -> Job | None:
        job = next(iter(self._workspace.remaining(last)), None)
        if job is None or self._workspace.failure(job) not in (None, self._earlier_failures[job]):
            return None
        return job

    def _advance(self, last: Job) -> int:
        """Take one cell as far as it can go now, and count the jobs that this took."""
        taken = 0
        while job := self._next_for(last):
            try:
                held = self._workspace.lock(job.key).acquire(timeout=0)
            except Timeout:
                break
            with held:
                if self._next_for(last) == job:  # another process may have just finished it
                    self._attempt(job)
            taken += 1
        return taken

    def _attempt(self, job: Job) -> None:
        log.info(f"{job.kind.capitalize()}: {job.label}")
        self._workspace.begin(job)
        started = time.monotonic()
        try:
            source = self._workspace.output(job.needs) if job.needs else None
            record = perform(job, source, self._workspace.output(job))
        except Exception as error:  # one cell's fault, of whatever kind, must not cost the others their turn
            message = str(error) if isinstance(error, BodebError) else f"{type(error).__name__}: {error}"
            self._workspace.fail(job, message, traceback.format_exc())
            log.warning(f"{job.kind} failed for {job.label}: {message}")
            return
        seconds = time.monotonic() - started
        record.label, record.seconds, record.versions = job.label, round(seconds, 1), versions()
        self._workspace.finish(job, record)
        if seconds >= _SECONDS_OF_A_LARGE_JOB:
            log.info(f"That took {duration(seconds)}.")
            gc.collect()  # a network's reference cycles would keep it in memory beside the next one
