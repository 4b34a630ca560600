"""One piece of a study's work, and the chain of work that it rests on."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bodeb.corpus import Corpus
from bodeb.studies.recipe import S, Toml


@dataclass(frozen=True)
class Job:
    key: str
    kind: str = field(compare=False)
    """A step of a system, `score`, or `given` for a model that is already there."""
    label: str = field(compare=False)
    corpus: Corpus = field(compare=False)
    flags: Toml = field(compare=False)
    """As written, to be passed on to the command."""
    needs: "Job | None" = field(compare=False, repr=False)

    @property
    def chain(self) -> list["Job"]:
        """From the first job that this one rests on, to itself."""
        return [*(self.needs.chain if self.needs else []), self]

    def read(self, group: type[S]) -> S:
        """Its flags of one group, with the defaults."""
        return group.taken_from(self.flags)

    @property
    def seed(self) -> int:
        return self.flags["seed"]

    def latest(self, *kinds: str) -> "Job | None":
        return next((job for job in reversed(self.chain) if job.kind in kinds), None)

    @property
    def origin(self) -> "Job":
        """Where the weights come from."""
        origin = self.latest("given", "train")
        assert origin is not None
        return origin


def every_job(last_jobs: Iterable[Job]) -> list[Job]:
    return list(dict.fromkeys(job for last in last_jobs for job in last.chain if job.kind != "given"))
