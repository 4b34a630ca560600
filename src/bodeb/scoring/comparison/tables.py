"""A comparison as Markdown, CSV, JSON and a notebook's table. Names and replies are escaped for each."""

import csv
import html
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict

from bodeb.scoring.catalog import METRICS, Metric
from bodeb.scoring.comparison.findings import Cell, Findings, System
from bodeb.support.terminal import printable

ARROWS = {"high": "↑", "low": "↓", "one": "→1", None: ""}


def caption(comparison: Findings) -> str:
    options = comparison.options
    text = (
        f"Contexts: {comparison.contexts:,}. Dialogues: {comparison.dialogues:,}. "
        "± is a 95% interval, resampled by dialogue."
    )
    if len(comparison.systems) > 1:
        test = "t-test" if options.test == "t" else "permutation test"
        text += (
            f" Bold is the best system. * differs from {comparison.baseline or 'the best'} "
            f"(paired {test}, p < {options.alpha:g} after Holm's correction)."
        )
    return " ".join([text, *_leads(comparison), *comparison.notes])


def _leads(comparison: Findings) -> list[str]:
    """The tests between the two best systems, where the stars do not already show them."""
    sentences = []
    for significant, verdict in ((True, "is significantly ahead of"), (False, "cannot be told from")):
        metrics = defaultdict(list)
        for metric, lead in comparison.top_two.items():
            starred = comparison.baseline in (None, lead.best, lead.runner_up)
            if lead.significant == significant and lead.p is not None and not starred:
                metrics[f"{lead.best} {verdict} {lead.runner_up}"].append(comparison.catalog[metric].label)
        sentences += [f"{claim} on {', '.join(labels)}" for claim, labels in metrics.items()]
    return [f"Between the two best: {'; '.join(sentences)}."] if sentences else []


def heading(metric: Metric) -> str:
    return f"{metric.label} {ARROWS[metric.best]}".strip()


def as_published(metric: str, system: System) -> str:
    """With every digit that the paper gave."""
    usual = METRICS[metric].format(system.published[metric])
    return usual if float(usual) == system.published[metric] else f"{system.published[metric]:g}"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(text))


def markdown_rows(rows: Iterable[Iterable[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def markdown(comparison: Findings) -> str:
    def shown(metric: str, system: System) -> str:
        cell = system.scores[metric]
        value = comparison.catalog[metric].format(cell.value)
        spread = "" if cell.margin is None else f" ±{comparison.catalog[metric].format(cell.margin)}"
        paper = f" (paper {as_published(metric, system)})" if metric in system.published else ""
        return (f"**{value}**" if cell.best else value) + spread + (r"\*" if cell.significant else "") + paper

    metrics = comparison.defined_metrics
    rows = [
        ["System", *(markdown_text(heading(comparison.catalog[each])) for each in metrics)],
        [":--", *["--:"] * len(metrics)],
    ]
    for system in comparison.systems.values():
        name = markdown_text(system.name)
        rows.append([f"_{name}_" if system.is_control else name, *(shown(each, system) for each in metrics)])
    return markdown_rows(rows) + f"\n{markdown_text(caption(comparison))}\n"


def notebook_html(comparison: Findings) -> str:
    def shown(metric: Metric, cell: Cell) -> str:
        value = f"<b>{metric.format(cell.value)}</b>" if cell.best else metric.format(cell.value)
        spread = "" if cell.margin is None else f" <small>±{metric.format(cell.margin)}</small>"
        return f"<td>{value}{'*' * cell.significant}{spread}</td>"

    def inert(text: str) -> str:
        """A notebook reads what stands between dollars as mathematics."""
        return html.escape(text).replace("$", "<span>$</span>")

    metrics = {name: comparison.catalog[name] for name in comparison.defined_metrics}
    rows = ["".join(f"<th>{inert(text)}</th>" for text in ["System", *map(heading, metrics.values())])]
    for name, system in comparison.systems.items():
        cells = (shown(metric, system.scores[key]) for key, metric in metrics.items())
        rows.append(f"<th>{inert(name)}</th>{''.join(cells)}")
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table><p>{inert(caption(comparison))}</p>"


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
    return json.dumps(as_document(comparison), indent=2) + "\n"


RENDERERS: dict[str, Callable[[Findings], str]] = {
    "markdown": markdown,
    "csv": scores_csv,
    "json": as_json,
}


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
