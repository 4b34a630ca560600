"""Write a recipe's `results`, which hold no corpus text, and its `reports`, which do."""

from collections.abc import Iterator
from pathlib import Path

from bodeb.scoring.choosing import choose_metrics
from bodeb.scoring.comparison.comparison import Comparison
from bodeb.scoring.comparison.tables import as_document
from bodeb.scoring.metrics import coherence
from bodeb.studies import figures, write_up
from bodeb.studies.claims import ClaimJudge, ClaimVerdict, verdict_on
from bodeb.studies.document import CorpusSummary, Results, RowFailure
from bodeb.studies.entropy import entropy_curves, flattening
from bodeb.studies.evidence import Evidence
from bodeb.studies.gathering import rows_of, source_of, tables_of
from bodeb.studies.job import every_job
from bodeb.studies.plan import StudyPlan
from bodeb.studies.records import read_record, write_record
from bodeb.studies.steps import versions
from bodeb.studies.workspace import Workspace
from bodeb.support.errors import BodebError
from bodeb.support.files import check_output, write_text
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log

FORMAT_VERSION = 1


def failures_of(plan: StudyPlan, workspace: Workspace) -> list[RowFailure]:
    """One for each row and seed that a failed job holds up."""
    return [
        RowFailure(corpus, row, waiting[0].kind, _local(failure.error, workspace))
        for corpus, rows in plan.cells.items()
        for row, seeds in rows.items()
        for waiting in filter(None, map(workspace.remaining, seeds))
        if (failure := workspace.failure(waiting[0]))
    ]


def _local(message: str, workspace: Workspace) -> str:
    return message.replace(str(workspace.folder), workspace.folder.name)


def is_settled(plan: StudyPlan, workspace: Workspace) -> bool:
    return all(workspace.failure(jobs[0]) for jobs in map(workspace.remaining, plan.last_jobs()) if jobs)


def write_results(plan: StudyPlan, workspace: Workspace, out: Path) -> Results:
    """Does nothing if the results there were made from this very recipe and these very jobs."""
    results, reports = out / "results" / plan.folder_name, out / "reports" / plan.folder_name
    with workspace.lock(plan.folder_name):
        failures, old = failures_of(plan, workspace), read_record(results / "results.json", Results)
        old_files = [out / name for name in old.files] if old else []
        is_whole = old and not (failures or old.failures) and all(map(Path.exists, old_files))
        if old and is_whole and old.key == _key(plan, workspace):
            return old
        if not old:  # so whatever has these names is not from an earlier run
            for path in (results / "results.json", results / "results.md", reports / "samples.md"):
                check_output(path, is_own=_is_results)
        log.info(f"Tables and verdicts: {plan.folder_name}")
        tables: list[Evidence] = []
        for corpus in plan.corpora:
            try:
                for table in tables_of(plan, corpus, workspace):
                    tables.append(table)
            except BodebError as error:
                failures.append(RowFailure(corpus, "all", "compare", _local(str(error), workspace)))
        summaries = {table.name: table.summary() for table in tables}
        document = _document(plan, workspace, tables, summaries, failures)

        plots = figures.draw_all(plan, document, summaries, results)
        pages = {
            reports / f"{figures.file_name(name)}.html": each.render("html")
            for name, each in summaries.items()
        }
        if plan.recipe.samples and summaries:
            pages[reports / "samples.md"] = write_up.samples(summaries, plan.recipe.samples)
        pages[results / "results.md"] = write_up.results(document, summaries, plots)
        for path, text in pages.items():
            write_text(path, text)
        written = [*plots.values(), *pages]
        for stale in set(old_files) - set(written):
            if stale.parent in (results, reports):
                stale.unlink(missing_ok=True)
        document.files = [path.relative_to(out).as_posix() for path in written]
        write_record(results / "results.json", document)
        return document


def _is_results(path: Path) -> bool:
    """By how each of the study's own files opens, since a killed run may have left some, or a damaged one."""
    return any(
        mark in path.read_bytes()[:1000]
        for mark in (b'"format_version"', b"\nThe recipe ", b"# Sample replies")
    )


def _key(plan: StudyPlan, workspace: Workspace) -> str:
    records = {job.key: workspace.record(job) for job in every_job(plan.last_jobs())}
    jobs = [(key, record and record.model_dump(exclude_unset=True)) for key, record in records.items()]
    corpora = [(corpus.fingerprint, source_of(corpus)) for corpus in plan.corpora.values()]
    metrics = choose_metrics(plan.recipe.metrics)
    judge = [coherence.VERSION] if "coherence" in metrics else []  # another judge's tables are made again
    return f"{derive_seed(plan.recipe.model_dump(mode='json'), corpora, jobs, versions(), *judge):016x}"


def _document(
    plan: StudyPlan,
    workspace: Workspace,
    tables: list[Evidence],
    summaries: dict[str, Comparison],
    failures: list[RowFailure],
) -> Results:
    recipe, systems = plan.recipe, {corpus: rows_of(plan, corpus, workspace) for corpus in plan.corpora}
    unlevel = {
        corpus: {name for name, row in rows.items() if not row.is_level} for corpus, rows in systems.items()
    }
    records = filter(None, map(workspace.record, every_job(plan.last_jobs())))
    used = [*(record.versions for record in records), versions()]
    not_run = {
        corpus: [row for row in rows if row not in plan.cells.get(corpus, {})]
        for corpus, rows in recipe.published.items()
    }
    return Results(
        format_version=FORMAT_VERSION,
        key=_key(plan, workspace),
        recipe=plan.name,
        scale=plan.scale,
        **recipe.model_dump(include={"title", "paper", "note", "plateau"}),
        seeds=list(dict.fromkeys(recipe.seeds)),
        versions={
            package: sorted({each[package] for each in used if package in each}) for package in used[-1]
        },
        corpora={
            name: CorpusSummary(
                fingerprint=corpus.fingerprint,
                source=source_of(corpus),
                reading=corpus.options.model_dump(exclude_defaults=True),
                dialogues={split: len(corpus.rows(split)) for split in corpus.splits},
            )
            for name, corpus in plan.corpora.items()
        },
        claims=list(_verdicts(plan, ClaimJudge(plan, tables, unlevel))),
        not_run={corpus: rows for corpus, rows in not_run.items() if rows},
        systems=systems,
        entropy={name: entropy_curves(corpus) for name, corpus in plan.corpora.items() if recipe.entropy},
        tables={name: as_document(each) for name, each in summaries.items()},
        failures=failures,
    )


def _verdicts(plan: StudyPlan, judge: ClaimJudge) -> Iterator[ClaimVerdict]:
    for name, claim in plan.recipe.claims.items():
        if claim.flatter_entropy:
            for table, corpus in plan.corpora.items():
                yield verdict_on(
                    name, claim, table, [flattening(corpus)], claim.untestable or plan.recipe.untestable
                )
        else:
            yield from judge.verdicts(name, claim)
