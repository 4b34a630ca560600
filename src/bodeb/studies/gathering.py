"""From finished jobs to comparisons, and to a description of the model behind each row."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bodeb.corpus import Corpus
from bodeb.scoring.comparison.comparing import compare
from bodeb.scoring.comparison.comparison import Comparison
from bodeb.scoring.replies import read_replies
from bodeb.scoring.reply import Reply
from bodeb.studies.document import RowResult, SeedResult
from bodeb.studies.evidence import Evidence
from bodeb.studies.history import model_record, plateau_of
from bodeb.studies.job import Job
from bodeb.studies.plan import StudyPlan
from bodeb.studies.recipe import Toml
from bodeb.studies.records import JobRecord
from bodeb.studies.workspace import Workspace


def _finished_cells(plan: StudyPlan, corpus: str, workspace: Workspace) -> dict[str, list[Job]]:
    return {
        row: seeds for row, seeds in plan.cells[corpus].items() if not any(map(workspace.remaining, seeds))
    }


def tables_of(plan: StudyPlan, corpus: str, workspace: Workspace) -> Iterator[Evidence]:
    """A corpus's table; then, if asked for and if any leak, the same replies less the leaked pairs."""
    replying = {
        row: [last.chain[-2] for last in seeds]
        for row, seeds in _finished_cells(plan, corpus, workspace).items()
    }
    if not replying:
        return
    seeds = [
        {row: read_replies(workspace.output(job)) for row, job in zip(replying, jobs, strict=True)}
        for jobs in zip(*replying.values(), strict=True)
    ]
    yield Evidence(corpus, corpus, [_compared(plan, corpus, replies) for replies in seeds])
    if plan.recipe.corpora[corpus].also_without_leaks:
        (first, *_), *_ = replying.values()
        fresh = _unleaked(plan.corpora[corpus], first.flags.get("split", "test"))
        kept = [
            {
                row: [r for r in replies if (r.dialogue_id, len(r.context)) in fresh]
                for row, replies in seed.items()
            }
            for seed in seeds
        ]
        if kept != seeds:
            yield Evidence(
                f"{corpus} without leaks", corpus, [_compared(plan, corpus, each) for each in kept]
            )


def source_of(corpus: Corpus) -> str:
    return Path(corpus.name).name or corpus.name


def _unleaked(corpus: Corpus, split: str) -> set[tuple[str | None, int]]:
    strict = Corpus(corpus.name, corpus.store, corpus.options.model_copy(update={"exclude_leaks": True}))
    strict.assigned = corpus.assigned  # only what was trained on can leak
    return {(dialogue.id, position) for dialogue in strict.dialogues(split) for position in dialogue.replies}


def _compared(plan: StudyPlan, corpus: str, replies: dict[str, list[Reply]]) -> Comparison:
    """A context that is too long for one row's window is left out of all."""
    options = plan.comparing.model_copy(update={"shared_only": True})
    if options.baseline not in (None, "best", *replies):
        options = options.model_copy(update={"baseline": None})
    comparison = compare(replies, plan.recipe.metrics, options, plan.scoring)
    figures = plan.recipe.published.get(corpus, {})
    systems = {
        name: replace(
            system, published={m: x for m, x in figures.get(name, {}).items() if m in system.scores}
        )
        for name, system in comparison.systems.items()
    }
    notes = []
    if any(system.published for system in systems.values()):
        notes.append(
            f'A figure marked "paper" was published in {plan.recipe.paper or "the paper"}, for its own models, '
            "data and judges. It was not measured here."
        )
    if Path(source := source_of(plan.corpora[corpus])).stem != corpus:
        notes.append(f"What is called {corpus} here was read from {source}.")
    if converted := [row for row in replies if plan.cells[corpus][row][0].latest("convert")]:
        notes.append(f"Noise was added after training, not trained with, in: {', '.join(converted)}.")
    if replaced := [row for row in replies if "stands_in_for" in plan.cells[corpus][row][0].origin.flags]:
        notes.append(f"A model folder stands in for the recipe's own in: {', '.join(replaced)}.")
    return replace(comparison, systems=systems, notes=[*comparison.notes, *notes])


def rows_of(plan: StudyPlan, corpus: str, workspace: Workspace) -> dict[str, RowResult]:
    return {
        row: RowResult(
            note=plan.rows[row].note,
            published=plan.recipe.published.get(corpus, {}).get(row, {}),
            seeds=[_seed_result(last, workspace, plan.recipe.plateau) for last in seeds],
        )
        for row, seeds in _finished_cells(plan, corpus, workspace).items()
    }


def _seed_result(last: Job, workspace: Workspace, threshold: float) -> SeedResult:
    origin, calibration = last.origin, last.latest("calibrate")
    is_given = origin.kind == "given"
    training = model_record(workspace.output(origin)) if is_given else workspace.record(origin) or JobRecord()
    calibrated = workspace.record(calibration) if calibration else None
    return SeedResult(
        seed=last.chain[-2].seed,
        made="; ".join(filter(None, (_in_words(job, training) for job in last.chain))),
        model=origin.key,
        steps=[{"step": job.kind, "key": job.key, **_without_paths(job.flags)} for job in last.chain],
        plateau=plateau_of(training, threshold),
        curve=training.curve,
        calibration=calibrated.calibration if calibrated else None,
    )


def _in_words(job: Job, training: JobRecord) -> str | None:
    flags = _without_paths(job.flags)
    method = flags.get("method", "bodeb-m")
    if job.kind == "given":
        own = training.corpus_fingerprint in ("", job.corpus.fingerprint)
        role = "stand-in " if "stands_in_for" in flags else ""
        return f"{role}{flags['model']}" + ("" if own else ", trained on another corpus or reading of it")
    if job.kind == "blank":
        return f"random {flags['size']} GPT-2"
    if job.kind == "train":
        start = f"a random {flags['scratch']} GPT-2" if "scratch" in flags else flags.get("base")
        regime = f", on {flags['regime']}" if "regime" in flags else ""
        return method + (f" from {start}" if start and not job.needs else "") + regime
    return {"convert": f"{method} noise added after training", "calibrate": "calibrated"}.get(job.kind)


def _without_paths(flags: Toml) -> Toml:
    """Results are made to be published, and a machine's folders mean nothing elsewhere."""
    return {
        key: Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
        for key, value in flags.items()
    }
