"""Write a recipe's `results`, which hold no corpus text, and its `reports`, which do."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from bodeb.scoring.comparison.tables import as_document
from bodeb.studies import figures, write_up
from bodeb.studies.claims import Judge, Verdict, verdict_on
from bodeb.studies.entropy import entropy_curves, flattening
from bodeb.studies.evidence import Evidence
from bodeb.studies.gathering import describe_model, finished_cells, source_of, tables_of
from bodeb.studies.plan import Plan
from bodeb.studies.recipe import Table
from bodeb.studies.runner import every_job
from bodeb.studies.steps import versions
from bodeb.studies.workspace import Workspace, read_record
from bodeb.support.errors import BodebError
from bodeb.support.files import write_text
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log

FORMAT_VERSION = 1


def failures_of(plan: Plan, workspace: Workspace) -> list[Table]:
    """One for each row and seed that a failed job holds up."""
    return [
        {
            "corpus": corpus,
            "system": row,
            "step": waiting[0].kind,
            "error": _local(failure["error"], workspace),
        }
        for corpus, rows in plan.cells.items()
        for row, seeds in rows.items()
        for waiting in filter(None, map(workspace.remaining, seeds))
        if (failure := workspace.failure(waiting[0]))
    ]


def _local(message: str, workspace: Workspace) -> str:
    return message.replace(str(workspace.folder), workspace.folder.name)


def is_settled(plan: Plan, workspace: Workspace) -> bool:
    return all(workspace.failure(jobs[0]) for jobs in map(workspace.remaining, plan.last_jobs()) if jobs)


def write_results(plan: Plan, workspace: Workspace, out: Path) -> Table:
    """Does nothing if the results there were made from this very recipe and these very jobs."""
    results, reports = out / "results" / plan.folder_name, out / "reports" / plan.folder_name
    with workspace.lock(plan.folder_name):
        failures = failures_of(plan, workspace)
        key = _key(plan, workspace)
        old = read_record(results / "results.json") or {}
        old_files = [out / name for name in old.get("files", [])]
        if old.get("key") == key and not (failures or old["failures"]) and all(map(Path.exists, old_files)):
            return old
        log.info(f"Tables and verdicts: {plan.folder_name}")
        tables: list[Evidence] = []
        for corpus in plan.corpora:
            try:
                for table in tables_of(plan, corpus, workspace):
                    tables.append(table)
            except BodebError as error:
                message = _local(str(error), workspace)
                failures.append({"corpus": corpus, "system": "all", "step": "compare", "error": message})
        summaries = {table.name: table.summary() for table in tables}
        document = {"format_version": FORMAT_VERSION, "key": key, **_findings(plan, workspace, tables)}
        document |= {
            "tables": {name: as_document(each) for name, each in summaries.items()},
            "failures": failures,
        }
        document = json.loads(json.dumps(document))  # as a later run will read it

        plots = figures.draw_all(plan, document, summaries, results, _file_name)
        pages = {
            reports / f"{_file_name(name)}.html": each.render("html") for name, each in summaries.items()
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
        document["files"] = [path.relative_to(out).as_posix() for path in written]
        write_text(results / "results.json", json.dumps(document, indent=1) + "\n")
        return document


def _key(plan: Plan, workspace: Workspace) -> str:
    jobs = [(job.key, workspace.record(job)) for job in every_job(plan.last_jobs())]
    corpora = [(corpus.fingerprint, source_of(corpus)) for corpus in plan.corpora.values()]
    return f"{derive_seed(plan.recipe.model_dump(mode='json'), corpora, jobs, versions()):016x}"


def _file_name(title: str) -> str:
    return re.sub(r"\W+", "-", title).strip("-")[:100] or "table"


def _findings(plan: Plan, workspace: Workspace, tables: list[Evidence]) -> Table:
    recipe = plan.recipe
    systems: dict[str, dict[str, Table]] = {
        corpus: {
            row: {
                "note": plan.rows[row].note,
                "published": recipe.published.get(corpus, {}).get(row, {}),
                "seeds": [describe_model(last, workspace, recipe.plateau) for last in seeds],
            }
            for row, seeds in finished_cells(plan, corpus, workspace).items()
        }
        for corpus in plan.corpora
    }
    unlevel = {
        corpus: {row for row, each in rows.items() if not all(map(_is_level, each["seeds"]))}
        for corpus, rows in systems.items()
    }
    records = filter(None, map(workspace.record, every_job(plan.last_jobs())))
    used = [*(record["versions"] for record in records), versions()]
    return {
        "recipe": plan.name,
        "scale": plan.scale,
        **recipe.model_dump(include={"title", "paper", "note", "plateau"}),
        "seeds": list(dict.fromkeys(recipe.seeds)),
        "versions": {
            package: sorted({each[package] for each in used if package in each}) for package in used[-1]
        },
        "corpora": {
            name: {
                "fingerprint": corpus.fingerprint,
                "source": source_of(corpus),
                "reading": corpus.options.model_dump(exclude_defaults=True),
                "dialogues": {split: len(corpus.rows(split)) for split in corpus.splits},
            }
            for name, corpus in plan.corpora.items()
        },
        "claims": [asdict(verdict) for verdict in _verdicts(plan, Judge(plan, tables, unlevel))],
        "not_run": {corpus: rows for corpus in recipe.published if (rows := _left_out(plan, corpus))},
        "systems": systems,
        "entropy": {name: entropy_curves(corpus) for name, corpus in plan.corpora.items() if recipe.entropy},
    }


def _is_level(model: Table) -> bool:
    return bool(model["plateau"] and model["plateau"]["reached"])


def _left_out(plan: Plan, corpus: str) -> list[str]:
    """The rows that the paper reports and this scale does not run."""
    return [row for row in plan.recipe.published[corpus] if row not in plan.cells.get(corpus, {})]


def _verdicts(plan: Plan, judge: Judge) -> list[Verdict]:
    verdicts = []
    for name, claim in plan.recipe.claims.items():
        if claim.flatter_entropy:
            obstacle = claim.untestable or plan.recipe.untestable
            verdicts += [
                verdict_on(name, claim, table, [flattening(corpus)], obstacle)
                for table, corpus in plan.corpora.items()
            ]
        else:
            verdicts += judge.verdicts(name, claim)
    return verdicts
