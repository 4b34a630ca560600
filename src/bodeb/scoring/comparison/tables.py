"""A comparison as Markdown, CSV and JSON. Names and replies are escaped for each."""

import csv
import io
import json
import re
from collections.abc import Iterable
from dataclasses import asdict

from bodeb.scoring.comparison.findings import Findings
from bodeb.scoring.comparison.marks import caption, heading, shown, verdict
from bodeb.support.terminal import printable


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(text))


def markdown_rows(rows: Iterable[Iterable[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def markdown(comparison: Findings) -> str:
    def cell(metric: str, name: str) -> str:
        value, is_bold, mark, margin, paper = shown(comparison, metric, name)
        value = f"**{value}**" if is_bold else value
        return value + mark + (margin and f" ±{margin}") + (paper and f" (paper {paper})")

    metrics = comparison.defined_metrics
    rows = [
        ["System", *(markdown_text(heading(comparison.catalog[each])) for each in metrics)],
        [":--", *["--:"] * len(metrics)],
    ]
    for name, system in comparison.systems.items():
        title = f"_{markdown_text(name)}_" if system.is_control else markdown_text(name)
        rows.append([title, *(cell(each, name) for each in metrics)])
    parts = [
        markdown_text(verdict(comparison)),
        markdown_rows(rows).strip(),
        markdown_text(caption(comparison)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def score_rows(comparison: Findings) -> list[dict[str, object]]:
    """One for each system and metric."""
    return [
        {"system": system.name, "control": system.is_control, "metric": metric, **asdict(cell)}
        for system in comparison.systems.values()
        for metric, cell in system.scores.items()
    ]


def scores_csv(comparison: Findings) -> str:
    rows = score_rows(comparison)
    return csv_text([rows[0], *(row.values() for row in rows)])


def replies_csv(comparison: Findings) -> str:
    """One row a context, one column a system. It starts with the mark by which Excel knows UTF-8."""
    rows = (
        ["\n".join(first.context), "\n".join(first.references), first.response, *(r.response for r in others)]
        for first, *others in zip(*(system.replies for system in comparison.systems.values()), strict=True)
    )
    return "\ufeff" + csv_text([["context", "reference", *comparison.systems], *rows])


def as_document(comparison: Findings) -> dict[str, object]:
    return {
        "systems": {
            name: {
                "control": system.is_control,
                "metrics": {metric: asdict(cell) for metric, cell in system.scores.items()},
                **({"published": system.published} if system.published else {}),
            }
            for name, system in comparison.systems.items()
        },
        "contexts": comparison.contexts,
        "dialogues": comparison.dialogues,
        "baseline": comparison.baseline or "best",
        "top_two": {metric: asdict(lead) for metric, lead in comparison.top_two.items()},
        **comparison.options.model_dump(include={"test", "alpha", "resamples", "seed"}),
        "signature": comparison.signature,
        "notes": comparison.notes,
    }


def as_json(comparison: Findings) -> str:
    return json.dumps({"verdict": verdict(comparison), **as_document(comparison)}, indent=2) + "\n"


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    def inert(cell: object) -> object:
        """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
        if not isinstance(cell, str):
            return cell
        return "'" * bool(re.match(r"\s*[=+\-@＝＋－＠]", cell)) + printable(cell)

    text = io.StringIO()
    # Quoted throughout, so that a spreadsheet that splits at semicolons finds no formula inside a reply.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(
        map(inert, row) for row in rows
    )
    return text.getvalue()
