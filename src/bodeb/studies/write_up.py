"""A study's results, and its sample replies, as Markdown."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple
from pathlib import Path

import numpy as np

from bodeb.scoring.catalog import METRICS
from bodeb.scoring.comparison.comparison import Comparison
from bodeb.scoring.comparison.tables import markdown_rows, markdown_text
from bodeb.studies.claims import ClaimVerdict, Finding
from bodeb.studies.document import Results
from bodeb.studies.history import Plateau


def results(document: Results, tables: Mapping[str, Comparison], plots: Mapping[str, Path]) -> str:
    scale = f" at `{document.scale}` scale" if document.scale else ""
    source = f", after {markdown_text(document.paper)}" if document.paper else ""
    parts = [
        f"# {markdown_text(document.title or document.recipe)}",
        f"The recipe {markdown_text(document.recipe)}{scale}{source}. {markdown_text(document.note or '')}",
        *_section("Failures", ["Corpus", "System", "Step", "Error"], map(astuple, document.failures)),
        *_claims(document.claims),
    ]
    for name, comparison in tables.items():
        parts += [f"## Scores on {markdown_text(name)}", comparison.render("markdown")]
    parts += _models(document)
    if plots:
        parts += ["## Plots", *(f"![{markdown_text(title)}]({path.name})" for title, path in plots.items())]
    not_run = ([name, ", ".join(rows)] for name, rows in document.not_run.items())
    parts += _section("In the paper, and not run here", ["Corpus", "Systems"], not_run)
    return _joined([*parts, *_record(document)])


def samples(tables: Mapping[str, Comparison], count: int) -> str:
    """The same contexts for every system, chosen at random and not for their replies."""
    parts = ["# Sample replies"]
    for name, comparison in tables.items():
        parts.append(f"## {markdown_text(name)}")
        systems = comparison.systems.values()
        for at in np.random.default_rng(0).permutation(comparison.contexts)[:count]:
            first = next(iter(systems)).replies[at]
            rows = [
                *(["Context", turn] for turn in first.context),
                *(["Reference", r] for r in first.references),
            ]
            parts.append(
                _table(["", "Text"], rows + [[each.name, each.replies[at].response] for each in systems])
            )
    return _joined(parts)


def _joined(parts: Iterable[str]) -> str:
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    return markdown_rows([header, [":--"] * len(header), *(map(markdown_text, row) for row in rows)])


def _section(title: str, header: list[str], rows: Iterable[Iterable[str]]) -> list[str]:
    """Nothing, if there are no rows."""
    listed = list(rows)
    return [f"## {title}", _table(header, listed)] if listed else []


def _claims(verdicts: list[ClaimVerdict]) -> Iterator[str]:
    alike: dict[tuple[str, ...], list[str]] = {}
    for verdict in verdicts:
        why = " ".join([verdict.reason, *verdict.caveats])
        alike.setdefault((verdict.says, verdict.verdict, why), []).append(verdict.table)
    yield from _section(
        "Claims",
        ["Claim", "On", "Verdict", "Why"],
        ([says, ", ".join(tables), *rest] for (says, *rest), tables in alike.items()),
    )
    measured: dict[str, list[list[str]]] = {}
    for verdict in verdicts:
        for finding in verdict.findings:
            if finding.outcome != "not measured":
                measured.setdefault(verdict.says, []).append([verdict.table, *_finding(finding)])
    for says, rows in measured.items():
        yield f"### {markdown_text(says)}"
        yield _table(
            ["On", "Metric", "Asserted", "Difference", "95% interval", "Paper's difference", "Outcome"], rows
        )


def _finding(finding: Finding) -> list[str]:
    metric = METRICS.get(finding.metric)

    def signed(value: float | None) -> str:
        return "-" if value is None else f"{value:+z.{metric.digits + 1 if metric else 2}f}"

    asserted = [finding.system, finding.relation.replace("-", " "), finding.than, finding.remark]
    return [
        metric.label if metric else finding.metric,
        " ".join(filter(None, asserted)),
        signed(finding.difference),
        "-" if finding.low is None else f"{signed(finding.low)} to {signed(finding.high)}",
        "-" if finding.published is None else f"{finding.published:+g}",
        finding.outcome + ("" if finding.decides else " (decides nothing)"),
    ]


def _models(document: Results) -> Iterator[str]:
    models, searches = [], []
    for corpus, systems in document.systems.items():
        for name, system in systems.items():
            for model in system.seeds:
                row, paper = [corpus, name, str(model.seed)], system.published.get("top_k")
                models.append(
                    [*row, ". ".join(filter(None, [model.made, system.note])), *_plateau(model.plateau)]
                )
                if search := model.top_k_search:
                    chosen = str(search["chosen"]["top_k"])
                    searches.append([*row, chosen, "-" if paper is None else f"{paper:g}"])
    if not models:
        return
    which = ["Corpus", "System", "Seed"]
    yield from _section(
        "Models", [*which, "Made as", "Tokens", "Epochs", "Perplexity", "Late gain", "Plateau"], models
    )
    yield (
        "Perplexity is the best on validation data, before any noise was added, and compares only within one "
        "vocabulary. Late gain is how far the second half of training lowered it. A plateau is a late gain of at "
        f"most {document.plateau:.0%} after a whole epoch, or a run that went on until it was level."
    )
    yield from _section("The top-k with the best validation BLEU-2", [*which, "k", "Paper's k"], searches)


def _plateau(plateau: Plateau | None) -> list[str]:
    if plateau is None:
        return ["-", "-", "-", "-", "unknown"]
    return [
        f"{plateau.tokens:,}",
        f"{plateau.epochs:.2f}",
        f"{plateau.perplexity:.2f}",
        "-" if plateau.late_gain is None else f"{plateau.late_gain:.1%}",
        "reached" if plateau.reached else "not reached",
    ]


def _record(document: Results) -> Iterator[str]:
    corpora = []
    for name, corpus in document.corpora.items():
        dialogues = ", ".join(f"{count:,} {split}" for split, count in corpus.dialogues.items())
        corpora.append([name, dialogues, corpus.source, corpus.fingerprint[:16]])
    yield from _section("Record", ["Corpus", "Dialogues", "Read from", "Fingerprint"], corpora)
    versions = ", ".join(f"{package} {' and '.join(used)}" for package, used in document.versions.items())
    seeds = ", ".join(map(str, document.seeds))
    yield f"Seeds: {seeds}. Versions: {versions}. `results.json` has every setting and signature."
