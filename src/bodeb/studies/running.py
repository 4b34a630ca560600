"""`bodeb.study`."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

from bodeb.studies.costs import TWO_CORES_GFLOPS, duration, estimate_seconds
from bodeb.studies.job import every_job
from bodeb.studies.plan import make_plans
from bodeb.studies.recipe_files import bundled, find_recipe
from bodeb.studies.runner import JobRunner, share
from bodeb.studies.workspace import Workspace
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

NameOrPath = str | os.PathLike[str]


class Work(TypedDict):
    step: str
    label: str
    key: str
    seconds: float
    """An estimate."""
    pending: bool
    """At the start."""


@dataclass(frozen=True)
class Study:
    work: list[Work]
    results: dict[str, dict[str, Any]]
    """By recipe, what its `results.json` holds. A recipe that other shards are still working on has none."""
    failures: list[dict[str, str]]
    """The `corpus`, `system`, `step` and `error` of each row that could not be made."""


def study(
    recipe: NameOrPath | Sequence[NameOrPath],
    out: NameOrPath,
    *,
    scale: str | None = None,
    corpora: Mapping[str, NameOrPath] | None = None,
    models: Mapping[str, NameOrPath] | None = None,
    shard: str | None = None,
    dry_run: bool = False,
    gflops: float = TWO_CORES_GFLOPS,
) -> Study:
    """Run one recipe or several into the folder `out`, or resume doing so."""
    if not gflops > 0:
        raise BodebError(f"--gflops must be above 0 (got {gflops}).")
    own_share = None if shard is None else _parsed_shard(shard)
    workspace = Workspace(Path(out))
    folders = {name: str(Path(folder).expanduser().resolve()) for name, folder in (models or {}).items()}
    sources = {name: os.fspath(source) for name, source in (corpora or {}).items()}
    plans = make_plans(_recipe_paths(recipe), scale, sources, folders, workspace)
    last_jobs = list(dict.fromkeys(job for plan in plans for job in plan.last_jobs()))
    if own_share:
        last_jobs = share(last_jobs, *own_share)
    pending = {job for last in last_jobs for job in workspace.remaining(last)}
    seconds = {job: estimate_seconds(job, gflops) for job in every_job(last_jobs)}
    work = [
        Work(step=job.kind, label=job.label, key=job.key, seconds=cost, pending=job in pending)
        for job, cost in seconds.items()
    ]
    if dry_run:
        return Study(work, {}, [])
    if pending:
        left = duration(sum(seconds[job] for job in pending))
        log.info(f"{len(pending)} of {len(work)} jobs to do: about {left} at {gflops:g} GFLOP/s.")

    # matplotlib is slow to import
    from bodeb.studies.results import failures_of, is_settled, write_results

    runner, results, failures = JobRunner(workspace, last_jobs), {}, []
    for plan in plans:
        runner.run(set(plan.last_jobs()))
        if is_settled(plan, workspace):
            written = write_results(plan, workspace, Path(out))
            results[plan.name] = written.model_dump(mode="json")
            failures += written.failures
        else:
            failures += failures_of(plan, workspace)
            log.info(f"{plan.name} waits for other shards. The last of them to finish writes its results.")
    return Study(work, results, [asdict(failure) for failure in failures])


def _recipe_paths(recipe: NameOrPath | Sequence[NameOrPath]) -> list[Path]:
    names = [os.fspath(each) for each in ([recipe] if isinstance(recipe, str | os.PathLike) else recipe)]
    if not names:
        raise BodebError(f"name a recipe: a TOML file, `all`, or one of {', '.join(bundled())}.")
    found = (
        path for name in names for path in (bundled().values() if name == "all" else [find_recipe(name)])
    )
    return list(dict.fromkeys(found))


def _parsed_shard(shard: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", str(shard))
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise BodebError(f"--shard {shard}: write I/N with I from 1 to N, such as 2/8.")
    return int(found[1]), int(found[2])
