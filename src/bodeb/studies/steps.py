"""What each kind of job does. Every one may be run again over what a killed attempt left."""

import os
import platform
import shutil
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from bodeb import api
from bodeb.models.folder import CARD
from bodeb.studies.history import model_record
from bodeb.studies.plan import Job
from bodeb.studies.recipe import Blank, Table
from bodeb.studies.workspace import Workspace
from bodeb.support.errors import BodebError

_PACKAGES = ("bodeb", "torch", "transformers", "tokenizers", "numpy", "scipy", "sacrebleu")


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def perform(job: Job, workspace: Workspace) -> Table:
    """Do the job, and return what is worth keeping after its output is deleted."""
    source = workspace.output(job.needs) if job.needs else None
    return {**_STEPS[job.kind](job, source, workspace.output(job)), "versions": versions()}


def _blank(job: Job, _: None, out: Path) -> Table:
    from bodeb.studies.blank import write_blank

    settings = dict(job.settings)
    seed = settings.pop("seed")
    write_blank(job.corpus, Blank(**settings), seed, out)
    return {}


def _train(job: Job, base: Path | None, out: Path) -> Table:
    # With `overwrite`, an unfinished run still resumes. It starts again only if --out has been moved.
    if not (out / CARD).exists():
        api.train(job.corpus, out, overwrite=True, **job.settings | ({"base": str(base)} if base else {}))
    return model_record(out)


def _convert(job: Job, base: Path, out: Path) -> Table:
    shutil.rmtree(out, ignore_errors=True)
    api.convert(base, out, **job.settings)
    return {}


def _calibrate(job: Job, model: Path, out: Path) -> Table:
    """Calibration rewrites a model's card, so it gets its own folder, with links in place of the weights."""
    if not model.is_dir():
        raise BodebError(f"{model}: only a model folder can be calibrated. Add convert = {{}} to make one.")
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(model, out, copy_function=_link_or_copy)
    return {"calibration": api.calibrate(out, job.corpus, **job.settings)}


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _generate(job: Job, model: Path, out: Path) -> Table:
    api.generate(model, job.corpus, out, **{"split": "test", **job.settings})
    return {}


def _score(job: Job, replies: Path, _: Path) -> Table:
    """This also fills the cache of the judges' outputs, from which the tables are then made."""
    scores = api.evaluate(replies, **job.settings)
    return {"metrics": scores.metrics, "signature": scores.signature}


_STEPS: dict[str, Callable[..., Table]] = {
    "blank": _blank,
    "train": _train,
    "convert": _convert,
    "calibrate": _calibrate,
    "generate": _generate,
    "score": _score,
}
