"""The `work` folder, which any number of recipes and processes may share.

KEY, KEY.jsonl   a job's model folder, or its replies
KEY.done.json    its record. Written last, so a job that has one is whole
KEY.failed.json  why its latest attempt failed
locks/KEY        held while it runs, and freed by the system if the process dies
"""

import uuid
from pathlib import Path

from filelock import FileLock

from bodeb.studies.job import Job
from bodeb.studies.records import FailedAttempt, JobRecord, read_record, write_record
from bodeb.support.errors import BodebError


class Workspace:
    def __init__(self, out: Path) -> None:
        if out.exists() and not out.is_dir():
            raise BodebError(f"{out}: this is a file, and a study writes a folder. Choose another --out.")
        self.folder = out.resolve() / "work"

    def output(self, job: Job) -> Path:
        if job.kind == "given":
            return Path(job.flags["model"])
        return self.folder / (f"{job.key}.jsonl" if job.kind == "generate" else job.key)

    def _note(self, job: Job, ending: str) -> Path:
        return self.folder / f"{job.key}.{ending}.json"

    def record(self, job: Job) -> JobRecord | None:
        return read_record(self._note(job, "done"), JobRecord)

    def failure(self, job: Job) -> FailedAttempt | None:
        return read_record(self._note(job, "failed"), FailedAttempt)

    def remaining(self, job: Job) -> list[Job]:
        """The jobs still to run for this one's sake, in order. A model may be deleted once it has replied."""
        if job.kind == "given":
            return []
        needed = self.remaining(job.needs) if job.needs else []
        if job.kind == "score":
            return [*needed, job] if needed or self.record(job) is None else []
        return [] if self.record(job) is not None and self.output(job).exists() else [*needed, job]

    def lock(self, name: str) -> FileLock:
        (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "locks" / name)

    def begin(self, job: Job) -> None:
        """The record of an output that was deleted must not vouch for a half-made successor."""
        for ending in ("done", "failed"):
            self._note(job, ending).unlink(missing_ok=True)

    def finish(self, job: Job, record: JobRecord) -> None:
        write_record(self._note(job, "done"), record)

    def fail(self, job: Job, error: str, trace: str) -> None:
        write_record(
            self._note(job, "failed"), FailedAttempt(error=error, attempt=uuid.uuid4().hex, traceback=trace)
        )
