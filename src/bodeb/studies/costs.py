"""Rough times for jobs, from sizes alone. Nothing here loads or downloads a model.

The constants are fitted to two AVX2 cores, which reach about 110 GFLOP/s: distilgpt2 trains at 200 tokens a
second and gpt2 at 100; for 1,000 replies, distilgpt2 takes 120 s, `coherence` 204 s and UE 150 s.
"""

import math
from functools import lru_cache
from pathlib import Path

from bodeb.corpus import Corpus
from bodeb.corpus.audit import evenly_spaced
from bodeb.jobs.calibration.settings import CalibrationSettings
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.methods import METHODS
from bodeb.scoring.choosing import choose_metrics
from bodeb.studies.job import Job
from bodeb.studies.recipe import Blank
from bodeb.training.settings import TrainingSettings

TWO_CORES_GFLOPS = 110.0
# Operations for each parameter.
_TRAINING_A_TOKEN, _VALIDATING_A_TOKEN, _WRITING_A_REPLY = 7.5, 2.0, 160.0
_SECONDS_A_REPLY = {
    "coherence": 0.204,
    "ue": 0.150,
    "sense": 0.15,
    "pmi": 0.05,
    "similarity": 0.01,
    "vendi": 0.01,
    "ruts": 0.1,
    "semantic_diversity": 0.05,
}
_SECONDS_A_JOB = 1.0
_OVERHEAD_PARAMETERS = 2e6
"""Small matrices leave the processor idle, as if the network were this much larger."""
_EPOCHS_TO_LEVEL = 10
_TOKENS_A_WORD = 1.4
_TOP_K_VALUES = 21
_BY_NAME = {"distilgpt2": 82e6, "smollm2-135m": 135e6, "117m": 124e6, "345m": 355e6, "medium": 355e6}
_USUAL_PARAMETERS = 124e6
_BASELINE_PARAMETERS = {"small": 1.5e6, "paper": 40e6}


def estimate_seconds(job: Job, gflops: float = TWO_CORES_GFLOPS) -> float:
    if job.kind == "calibrate":
        search = job.read(CalibrationSettings)
        if not (search.search == "top-k" and "limit" in search.model_fields_set):
            return 60 * search.minutes
    seconds = _operations(job) / (gflops * 1e9)
    if job.kind == "train" and (budget := job.read(TrainingSettings)).minutes:
        return min(60 * budget.minutes, seconds if budget.max_steps or budget.epochs else math.inf)
    return _SECONDS_A_JOB + seconds


def duration(seconds: float) -> str:
    for unit, size, from_count in (("days", 86400, 3), ("h", 3600, 1.5), ("min", 60, 1.5)):
        if seconds >= size * from_count:
            return f"{seconds / size:,.{int(unit == 'h')}f} {unit}"
    return f"{seconds:.0f} s"


def _operations(job: Job) -> float:
    if job.kind == "train":
        return _training_operations(job)
    if job.kind == "score":
        assert job.needs is not None
        metrics = choose_metrics(job.flags["metrics"])
        seconds = sum(_SECONDS_A_REPLY.get(metric, 0) for metric in metrics)
        return _replies(job.needs, "test") * seconds * TWO_CORES_GFLOPS * 1e9
    if job.kind in ("generate", "calibrate"):
        replies = (
            _replies(job, "test") if job.kind == "generate" else _replies(job, "validation") * _TOP_K_VALUES
        )
        return replies * _WRITING_A_REPLY * _parameters(job.origin)
    return 0.0


def _replies(job: Job, split: str) -> int:
    split = job.flags.get("split", split)
    held = int(job.corpus.reply_counts(split).sum()) if split in job.corpus.splits else 0
    return min(held, job.flags.get("limit") or held) * job.flags.get("draws", 1)


def _training_operations(job: Job) -> float:
    settings, epoch = job.read(TrainingSettings).filled(), _training_tokens(job.corpus)
    update: float = settings.batch_tokens
    if settings.batch_replies:
        update = settings.batch_replies * epoch / max(int(job.corpus.reply_counts("train").sum()), 1)
    epochs = settings.epochs or (math.inf if settings.max_steps else _EPOCHS_TO_LEVEL)
    tokens = min((settings.max_steps or math.inf) * update, epochs * epoch)
    validated = (2 + tokens / update // settings.validate_every) * (settings.validation_tokens or 8192)
    return (tokens * _TRAINING_A_TOKEN + validated * _VALIDATING_A_TOKEN) * _parameters(job)


@lru_cache(maxsize=16)
def _training_tokens(corpus: Corpus) -> float:
    sample = evenly_spaced(corpus, "train", 200)
    words = sum(len(turn.split()) + 1 for dialogue in sample for turn in dialogue.turns)
    return _TOKENS_A_WORD * words / max(len(sample), 1) * len(corpus.rows("train"))


def _parameters(origin: Job) -> float:
    training, blank = (
        origin.read(TrainingSettings).filled(),
        origin.needs.read(Blank) if origin.needs else None,
    )
    if METHODS[training.method].from_scratch:
        return _OVERHEAD_PARAMETERS + _BASELINE_PARAMETERS[origin.read(BaselineSettings).size]
    source = training.scratch or (blank.size if blank else origin.flags.get("model", training.base))
    if Path(source, "config.json").is_file() and source:
        return _OVERHEAD_PARAMETERS + sum(file.stat().st_size for file in Path(source).glob("model*")) / 4
    sizes = source.split("x")
    if len(sizes) > 1 and all(map(str.isdecimal, sizes)):
        layers, width = int(sizes[0]), int(sizes[1])
        vocabulary = blank.vocabulary if blank else 50257
        return _OVERHEAD_PARAMETERS + 12 * layers * width**2 + vocabulary * width
    return next((count for name, count in _BY_NAME.items() if name in source.lower()), _USUAL_PARAMETERS)
