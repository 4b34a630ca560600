"""What a table's marks claim, and the sentences that say so. Every format shows the same."""

from collections import defaultdict
from typing import NamedTuple

from bodeb.scoring.catalog import Metric
from bodeb.scoring.comparison.cells import best_of
from bodeb.scoring.comparison.findings import Findings

ARROWS = {"high": "↑", "low": "↓", "one": "→1", None: ""}
BETTER = {"high": "higher is better", "low": "lower is better", "one": "nearer 1 is better", None: ""}


def heading(metric: Metric) -> str:
    return f"{metric.label} {ARROWS[metric.best]}".strip()


def is_bold(comparison: Findings, metric: str, name: str) -> bool:
    lead = comparison.top_two.get(metric)
    return lead is not None and lead.significant and lead.best == name


def baseline_of(comparison: Findings, metric: str) -> str:
    scores = {
        name: each.scores[metric].value for name, each in comparison.systems.items() if not each.is_control
    }
    rivals = {name: value for name, value in scores.items() if value is not None}
    return comparison.baseline or next(iter(best_of(comparison.catalog[metric], rivals)), "")


def difference(comparison: Findings, metric: str, name: str) -> str:
    """▲ or ▼, where a score is significantly above or below the baseline's."""
    if not (cell := comparison.systems[name].scores[metric]).significant:
        return ""
    baseline = comparison.systems[baseline_of(comparison, metric)].scores[metric]
    return "▲" if (cell.value or 0) > (baseline.value or 0) else "▼"


class Shown(NamedTuple):
    """A cell, before any markup. What it lacks is empty."""

    value: str
    is_bold: bool
    mark: str
    margin: str
    published: str


def shown(comparison: Findings, metric: str, name: str) -> Shown:
    system, number = comparison.systems[name], comparison.catalog[metric].format
    cell, paper = system.scores[metric], system.published.get(metric)
    margin = "" if cell.margin is None else number(cell.margin)
    # With every digit that the paper gave.
    published = "" if paper is None else number(paper) if float(number(paper)) == paper else f"{paper:g}"
    bold, mark = is_bold(comparison, metric, name), difference(comparison, metric, name)
    return Shown(number(cell.value), bold, mark, margin, published)


def verdict(comparison: Findings) -> str:
    """One sentence, whatever the order of the files and the baseline. It is empty if no lead was tested."""
    won = defaultdict(list)
    for metric, lead in comparison.top_two.items():
        if lead.significant:
            won[lead.best].append(comparison.catalog[metric].label)
    if not won:
        return "No system leads by a margin that can be told from chance." if comparison.top_two else ""
    claims = [
        f"{name} leads on {', '.join(won[name])}" for name in sorted(won, key=lambda name: -len(won[name]))
    ]
    if not all(lead.significant for lead in comparison.top_two.values()):
        claims.append("no other lead can be told from chance")
    return "; ".join(claims) + "."


def caption(comparison: Findings, *, arrows: bool = True) -> str:
    options = comparison.options
    sentences = [
        f"Contexts: {comparison.contexts:,}. Dialogues: {comparison.dialogues:,}.",
        "± is a 95% interval, resampled by dialogue.",
    ]
    directions = dict.fromkeys(comparison.catalog[name].best for name in comparison.defined_metrics)
    sentences += [f"{ARROWS[best]} {BETTER[best]}." for best in directions if best and arrows]
    if comparison.top_two:
        sentences.append("Bold is significantly better than every other system.")
    if len(comparison.systems) > 1:
        test = "t-test" if options.test == "t" else "permutation test"
        sentences.append(
            f"▲ is significantly above {comparison.baseline or 'the best'}, and ▼ below "
            f"(paired {test}, p < {options.alpha:g} after Holm's correction)."
        )
    return " ".join([*sentences, *comparison.notes])
