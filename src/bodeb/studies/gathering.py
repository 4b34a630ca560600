"""From finished jobs to comparisons, and to a description of the model behind each row."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from bodeb.corpus import Corpus
from bodeb.scoring.comparison.comparing import compare
from bodeb.scoring.comparison.comparison import Comparison
from bodeb.scoring.replies import read_replies
from bodeb.scoring.reply import Reply
from bodeb.studies.evidence import Evidence
from bodeb.studies.history import model_record, plateau_of
from bodeb.studies.plan import Job, Plan
from bodeb.studies.recipe import Table
from bodeb.studies.workspace import Workspace


def finished_cells(plan: Plan, corpus: str, workspace: Workspace) -> dict[str, list[Job]]:
    return {
        row: seeds for row, seeds in plan.cells[corpus].items() if not any(map(workspace.remaining, seeds))
    }


def tables_of(plan: Plan, corpus: str, workspace: Workspace) -> Iterator[Evidence]:
    """A corpus's table; then, if asked for and if any leak, the same replies less the leaked pairs."""
    replying = {
        row: [last.chain[-2] for last in seeds]
        for row, seeds in finished_cells(plan, corpus, workspace).items()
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
        fresh = _unleaked(plan.corpora[corpus], first.settings.get("split", "test"))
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
    return {(dialogue.id, position) for dialogue in strict.dialogues(split) for position in dialogue.replies}


def _compared(plan: Plan, corpus: str, replies: dict[str, list[Reply]]) -> Comparison:
    options = plan.comparing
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
    if replaced := [row for row in replies if "stands_in_for" in plan.cells[corpus][row][0].origin.settings]:
        notes.append(f"A model folder stands in for the recipe's own in: {', '.join(replaced)}.")
    return replace(comparison, systems=systems, notes=[*comparison.notes, *notes])


def describe_model(last: Job, workspace: Workspace, threshold: float) -> Table:
    """One row under one seed: its steps, its validation curve, and what calibration chose."""
    origin, calibration = last.origin, last.latest("calibrate")
    training = (
        model_record(workspace.output(origin)) if origin.kind == "given" else workspace.record(origin) or {}
    )
    plateau = plateau_of(training, threshold)
    calibrated = (workspace.record(calibration) or {}) if calibration else {}
    steps = [{"step": job.kind, "key": job.key, **without_paths(job.settings)} for job in last.chain]
    return {
        "seed": last.chain[-2].settings["seed"],
        "made": "; ".join(filter(None, (_in_words(job, training) for job in last.chain))),
        "model": origin.key,
        "steps": steps,
        "plateau": plateau and asdict(plateau),
        "curve": training.get("curve", []),
        "calibration": calibrated.get("calibration"),
    }


def top_k_search(model: Table) -> Table | None:
    """Of a described model, if its replies were decoded with the k that the search chose."""
    search, replying = model["calibration"] or {}, model["steps"][-2]
    return search if search.get("search") == "top-k" and "top_k" not in replying else None


def _in_words(job: Job, training: Table) -> str | None:
    settings = without_paths(job.settings)
    method = settings.get("method", "bodeb-m")
    if job.kind == "given":
        own = training.get("corpus_fingerprint") in (None, "", job.corpus.fingerprint)
        role = "stand-in " if "stands_in_for" in settings else ""
        return f"{role}{settings['model']}" + ("" if own else ", trained on another corpus or reading of it")
    if job.kind == "blank":
        return f"random {settings['size']} GPT-2"
    if job.kind == "train":
        start = f"a random {settings['scratch']} GPT-2" if "scratch" in settings else settings.get("base")
        regime = f", on {settings['regime']}" if "regime" in settings else ""
        return method + (f" from {start}" if start and not job.needs else "") + regime
    return {"convert": f"{method} noise added after training", "calibrate": "calibrated"}.get(job.kind)


def without_paths(settings: Table) -> Table:
    """Results are made to be published, and a machine's folders mean nothing elsewhere."""

    def short(value: Any) -> Any:
        return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value

    return {key: short(value) for key, value in settings.items()}
