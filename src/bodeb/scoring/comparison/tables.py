"""A comparison as Markdown, LaTeX, CSV and JSON. Names and replies are escaped for each."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, fields

from bodeb.scoring.catalog import METRICS, format_score
from bodeb.scoring.comparison.findings import Cell, Findings, System
from bodeb.support.terminal import printable

ARROWS = {"high": "↑", "low": "↓", "one": "→1", None: ""}
_LATEX_ARROWS = {"high": r" $\uparrow$", "low": r" $\downarrow$", "one": r" $\to 1$", None: ""}
_LATEX_WORDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    "±": "textpm",
}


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
                metrics[f"{lead.best} {verdict} {lead.runner_up}"].append(METRICS[metric].label)
        sentences += [f"{claim} on {', '.join(labels)}" for claim, labels in metrics.items()]
    return [f"Between the two best: {'; '.join(sentences)}."] if sentences else []


def heading(metric: str) -> str:
    return f"{METRICS[metric].label} {ARROWS[METRICS[metric].best]}".strip()


def as_published(metric: str, system: System) -> str:
    """With every digit that the paper gave."""
    usual = format_score(metric, system.published[metric])
    return usual if float(usual) == system.published[metric] else f"{system.published[metric]:g}"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", _one_line(text))


def markdown_rows(rows: Iterable[Iterable[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def markdown(comparison: Findings) -> str:
    def shown(metric: str, system: System) -> str:
        cell = system.scores[metric]
        value = format_score(metric, cell.value)
        spread = "" if cell.margin is None else f" ±{format_score(metric, cell.margin)}"
        paper = f" (paper {as_published(metric, system)})" if metric in system.published else ""
        return (f"**{value}**" if cell.best else value) + spread + (r"\*" if cell.significant else "") + paper

    metrics = comparison.defined_metrics
    rows = [["System", *map(heading, metrics)], [":--", *["--:"] * len(metrics)]]
    for system in comparison.systems.values():
        name = markdown_text(system.name)
        rows.append([f"_{name}_" if system.is_control else name, *(shown(each, system) for each in metrics)])
    return markdown_rows(rows) + f"\n{markdown_text(caption(comparison))}\n"


def latex(comparison: Findings) -> str:
    def escaped(text: str) -> str:
        def spell(found: re.Match[str]) -> str:
            return f"\\{_LATEX_WORDS[found[0]]}{{}}" if found[0] in _LATEX_WORDS else f"\\{found[0]}"

        return re.sub(r"[\\~^<>|±&%$#_{}]", spell, _one_line(text))

    def shown(metric: str, cell: Cell) -> str:
        if cell.value is None:
            return "--"
        value = format_score(metric, cell.value)
        spread = "" if cell.margin is None else rf"_{{\pm {format_score(metric, cell.margin)}}}"
        return (
            "$" + (rf"\mathbf{{{value}}}" if cell.best else value) + spread + "^{*}" * cell.significant + "$"
        )

    def row(system: System) -> str:
        # Braces keep a leading [ or * from being read as part of the line break before it.
        name = (r"\textit" if system.is_control else "") + f"{{{escaped(system.name)}}}"
        return " & ".join([name, *(shown(metric, system.scores[metric]) for metric in metrics)]) + r" \\"

    metrics = comparison.defined_metrics
    headings = (METRICS[metric].label + _LATEX_ARROWS[METRICS[metric].best] for metric in metrics)
    controls = [row(system) for system in comparison.systems.values() if system.is_control]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        f"% {_one_line(comparison.signature)}",
        r"\begin{table*}",
        r"\centering\small",
        rf"\begin{{tabular}}{{l{'r' * len(metrics)}}}",
        r"\toprule",
        " & ".join(["System", *headings]) + r" \\",
        r"\midrule",
        *(row(system) for system in comparison.systems.values() if not system.is_control),
        *([r"\midrule", *controls] if controls else []),
        r"\bottomrule",
        r"\end{tabular}",
        rf"\caption{{{escaped(caption(comparison))}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def scores_csv(comparison: Findings) -> str:
    """One row for each system and metric."""
    header = ["system", "control", "metric", *(field.name for field in fields(Cell))]
    rows = (
        [system.name, system.is_control, metric, *asdict(cell).values()]
        for system in comparison.systems.values()
        for metric, cell in system.scores.items()
    )
    return csv_text([header, *rows])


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
    "latex": latex,
    "csv": scores_csv,
    "json": as_json,
}


def _one_line(text: str) -> str:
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
