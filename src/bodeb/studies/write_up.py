"""A study's results, and its sample replies, as Markdown."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from bodeb.scoring.catalog import METRICS
from bodeb.scoring.comparison.comparison import Comparison
from bodeb.scoring.comparison.tables import markdown_rows, markdown_text
from bodeb.studies.gathering import top_k_search
from bodeb.studies.recipe import Table


def results(document: Table, tables: Mapping[str, Comparison], plots: Mapping[str, Path]) -> str:
    scale = f" at `{document['scale']}` scale" if document["scale"] else ""
    source = f", after {markdown_text(document['paper'])}" if document["paper"] else ""
    parts = [
        f"# {markdown_text(document['title'] or document['recipe'])}",
        f"The recipe {markdown_text(document['recipe'])}{scale}{source}. {markdown_text(document['note'] or '')}",
        *_failures(document["failures"]),
        *_claims(document["claims"]),
    ]
    for name, comparison in tables.items():
        parts += [f"## Scores on {markdown_text(name)}", comparison.render("markdown")]
    parts += _models(document)
    if plots:
        parts += ["## Plots", *(f"![{markdown_text(title)}]({path.name})" for title, path in plots.items())]
    if document["not_run"]:
        parts += ["## In the paper, and not run here"]
        parts += [
            _table(
                ["Corpus", "Systems"], ([name, ", ".join(rows)] for name, rows in document["not_run"].items())
            )
        ]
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


def _failures(failures: list[Table]) -> Iterator[str]:
    if failures:
        yield "## Failures"
        yield _table(["Corpus", "System", "Step", "Error"], (each.values() for each in failures))


def _claims(verdicts: list[Table]) -> Iterator[str]:
    if not verdicts:
        return
    yield "## Claims"
    alike: dict[tuple[str, ...], list[str]] = {}
    for verdict in verdicts:
        why = " ".join([verdict["reason"], *verdict["caveats"]])
        alike.setdefault((verdict["says"], verdict["verdict"], why), []).append(verdict["table"])
    yield _table(
        ["Claim", "On", "Verdict", "Why"],
        ([says, ", ".join(tables), *rest] for (says, *rest), tables in alike.items()),
    )
    measured: dict[str, list[list[str]]] = {}
    for verdict in verdicts:
        for finding in verdict["findings"]:
            if finding["outcome"] != "not measured":
                measured.setdefault(verdict["says"], []).append([verdict["table"], *_finding(finding)])
    for says, rows in measured.items():
        yield f"### {markdown_text(says)}"
        yield _table(
            ["On", "Metric", "Asserted", "Difference", "95% interval", "Paper's difference", "Outcome"], rows
        )


def _finding(finding: Table) -> list[str]:
    metric = METRICS.get(finding["metric"])

    def signed(key: str) -> str:
        return "-" if finding[key] is None else f"{finding[key]:+z.{metric.digits + 1 if metric else 2}f}"

    asserted = [finding["system"], finding["relation"].replace("-", " "), finding["than"], finding["remark"]]
    return [
        metric.label if metric else finding["metric"],
        " ".join(filter(None, asserted)),
        signed("difference"),
        "-" if finding["low"] is None else f"{signed('low')} to {signed('high')}",
        "-" if finding["published"] is None else f"{finding['published']:+g}",
        finding["outcome"] + ("" if finding["decides"] else " (decides nothing)"),
    ]


def _models(document: Table) -> Iterator[str]:
    listed = [
        (corpus, name, system, model)
        for corpus, systems in document["systems"].items()
        for name, system in systems.items()
        for model in system["seeds"]
    ]
    if not listed:
        return
    yield "## Models"
    yield _table(
        ["Corpus", "System", "Seed", "Made as", "Tokens", "Epochs", "Perplexity", "Late gain", "Plateau"],
        (
            [corpus, name, str(model["seed"]), _made(system, model), *_plateau(model["plateau"])]
            for corpus, name, system, model in listed
        ),
    )
    yield (
        "Perplexity is the best on validation data, before any noise was added, and compares only within one "
        "vocabulary. Late gain is how far the second half of training lowered it. A plateau is a late gain of at "
        f"most {document['plateau']:.0%} after a whole epoch, or a run that went on until it was level."
    )
    searched = [
        [
            corpus,
            name,
            str(model["seed"]),
            str(search["chosen"]["top_k"]),
            "-" if paper is None else f"{paper:g}",
        ]
        for corpus, name, system, model in listed
        for search, paper in [(top_k_search(model), system["published"].get("top_k"))]
        if search
    ]
    if searched:
        yield "## The top-k with the best validation BLEU-2"
        yield _table(["Corpus", "System", "Seed", "k", "Paper's k"], searched)


def _made(system: Table, model: Table) -> str:
    return ". ".join(filter(None, [model["made"], system["note"]]))


def _plateau(plateau: Table | None) -> list[str]:
    if plateau is None:
        return ["-", "-", "-", "-", "unknown"]
    return [
        f"{plateau['tokens']:,}",
        f"{plateau['epochs']:.2f}",
        f"{plateau['perplexity']:.2f}",
        "-" if plateau["late_gain"] is None else f"{plateau['late_gain']:.1%}",
        "reached" if plateau["reached"] else "not reached",
    ]


def _record(document: Table) -> Iterator[str]:
    yield "## Record"
    yield _table(
        ["Corpus", "Dialogues", "Read from", "Fingerprint"],
        (
            [
                name,
                ", ".join(f"{count:,} {split}" for split, count in corpus["dialogues"].items()),
                corpus["source"],
                corpus["fingerprint"][:16],
            ]
            for name, corpus in document["corpora"].items()
        ),
    )
    versions = ", ".join(f"{package} {' and '.join(used)}" for package, used in document["versions"].items())
    seeds = ", ".join(map(str, document["seeds"]))
    yield f"Seeds: {seeds}. Versions: {versions}. `results.json` has every setting and signature."
