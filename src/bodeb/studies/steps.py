"""What each kind of job does. Every one may be run again over what a killed attempt left."""

import os
import platform
import shutil
from importlib.metadata import version
from pathlib import Path

from bodeb import api
from bodeb.bayes.settings import BayesSettings
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.folder import is_finished
from bodeb.models.seen import inherit
from bodeb.studies.history import model_record
from bodeb.studies.job import Job
from bodeb.studies.recipe import Blank
from bodeb.studies.records import JobRecord
from bodeb.support.errors import BodebError
from bodeb.support.settings import grouped
from bodeb.training.settings import TrainingSettings

_PACKAGES = ("bodeb", "torch", "transformers", "tokenizers", "numpy", "scipy", "sacrebleu")


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def perform(job: Job, source: Path | None, out: Path) -> JobRecord:
    """`source` is the output of the job that this one needs."""
    match job.kind, source:
        case "blank", None:
            from bodeb.studies.blank import write_blank  # it imports torch, which a dry run does without

            write_blank(job.corpus, job.read(Blank), job.seed, out)
        case "train", _:
            # With `overwrite`, an unfinished run still resumes. It starts again only if --out has been moved.
            if not is_finished(out):
                # Not `api.train`, which adds an account: a study reports on its models itself.
                from bodeb.training.train import train

                flags = job.flags | ({"base": str(source)} if source else {})
                training, bayes, baseline = grouped(flags, TrainingSettings, BayesSettings, BaselineSettings)
                train(job.corpus, out, training, bayes, True, baseline)
            return model_record(out)
        case "convert", Path():
            shutil.rmtree(out, ignore_errors=True)
            api.convert(source, out, **job.flags)
        case "calibrate", Path():
            if not is_finished(source):  # its calibration would be stored outside the study
                raise BodebError(
                    f"{source}: a study calibrates only bodeb's own folders. Add convert = {{}} to make one."
                )
            # Calibration rewrites a model's card, so it gets its own folder, with links in place of the weights.
            shutil.rmtree(out, ignore_errors=True)
            shutil.copytree(source, out, copy_function=_link_or_copy)
            inherit(str(source), out)
            return JobRecord(calibration=api.calibrate(out, job.corpus, **job.flags))
        case "generate", Path():
            api.generate(source, job.corpus, out, **{"split": "test", **job.flags})
        case "score", Path():  # this also fills the cache of the judges' outputs, from which tables are made
            scores = api.evaluate(source, **job.flags)
            return JobRecord(metrics=scores.metrics, signature=scores.signature)
    return JobRecord()


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
