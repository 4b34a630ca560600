"""A verdict on each claim, from the intervals of the differences that it asserts."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np

from bodeb.scoring.measurement import defined
from bodeb.studies.evidence import Estimate, Evidence, Score, score_of
from bodeb.studies.plan import StudyPlan
from bodeb.studies.recipe import Check, Claim
from bodeb.studies.rows import rows_named

Outcome = Literal["holds", "fails", "no difference found", "inconclusive", "not measured"]
_AGAINST: tuple[Outcome, ...] = ("fails", "no difference found")


@dataclass(frozen=True)
class Finding:
    """`system`'s score less `than`'s, with its 95% interval."""

    metric: str
    system: str
    relation: str
    than: str
    outcome: Outcome = "not measured"
    decides: bool = True
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    published: float | None = None
    """The same difference in the paper."""
    remark: str | None = None

    def measured(self, gap: Estimate, tolerance: float = 0) -> "Finding":
        value, low, high = map(defined, (gap.value, gap.value - gap.margin, gap.value + gap.margin))
        outcome = outcome_of(self.relation, gap, tolerance, self.published)
        return replace(self, outcome=outcome, difference=value, low=low, high=high)


@dataclass(frozen=True)
class ClaimVerdict:
    claim: str
    says: str
    table: str
    verdict: Literal["reproduced", "not reproduced", "not testable"]
    reason: str
    findings: list[Finding]
    caveats: tuple[str, ...] = ()


def outcome_of(relation: str, gap: Estimate, tolerance: float, published: float | None) -> Outcome:
    """`tolerance` is the largest gap that `near` and `at-least` count as none."""
    if math.isnan(gap.value + gap.margin):
        return "inconclusive"
    sign = -1 if relation == "below" else 1
    low, high = sign * gap.value - gap.margin, sign * gap.value + gap.margin
    if relation == "near":
        holds, fails = -tolerance <= low and high <= tolerance, low > tolerance or high < -tolerance
    elif relation == "at-least":
        holds, fails = low >= -tolerance and high >= 0, high < 0
    elif low <= 0 <= high:
        # An interval that holds both no effect and the paper's effect is no evidence against the paper.
        return "inconclusive" if published and 0 < sign * published <= high else "no difference found"
    else:
        holds, fails = low > 0, True
    return "holds" if holds else "fails" if fails else "inconclusive"


def verdict_on(
    name: str, claim: Claim, table: str, findings: list[Finding], obstacle: str | None
) -> ClaimVerdict:
    deciding = [each for each in findings if each.decides]
    counts = Counter(each.outcome for each in deciding)
    missing = next((each.remark for each in deciding if each.outcome == "not measured"), None)
    found = ClaimVerdict(name, claim.says, table, "not testable", "", findings)
    if obstacle:
        return replace(found, reason=obstacle)
    if against := sum(counts[outcome] for outcome in _AGAINST):
        reason = f"Comparisons that did not show it: {against} of {len(deciding)}."
        return replace(found, verdict="not reproduced", reason=reason)
    if missing:
        return replace(found, reason=missing)
    if counts["inconclusive"]:
        return replace(
            found, reason=f"Intervals too wide to tell: {counts['inconclusive']} of {len(deciding)}."
        )
    return replace(found, verdict="reproduced", reason="Every interval supports it.")


class ClaimJudge:
    def __init__(self, plan: StudyPlan, tables: Sequence[Evidence], unlevel: Mapping[str, set[str]]) -> None:
        """`unlevel` has, for each corpus, the rows whose models are not known to have reached a plateau."""
        self._plan, self._tables, self._unlevel = plan, tables, unlevel

    def verdicts(self, name: str, claim: Claim) -> Iterator[ClaimVerdict]:
        """One for each table, or one in all for a claim about two corpora."""
        stated = claim.untestable or self._plan.recipe.untestable
        groups = [[table] for table in self._tables] if claim.checks else []
        if across := next((check.across for check in claim.checks), None):
            pair = [table for corpus in across for table in self._tables if table.name == corpus]
            groups = [pair] if len(pair) == 2 else []
        if not groups:
            lack = f"It needs both {' and '.join(across)}." if across else "No system was run."
            yield verdict_on(name, claim, "", [], stated or lack)
        for tables in groups:
            findings = [each for check in claim.checks for each in self._findings(check, tables)]
            short, shared_short, converted = self._standing(claim, tables)
            # A failure between two level models stands, whatever more training would do for the others.
            level = [
                each
                for each in findings
                if each.than in self._plan.rows and {each.system, each.than}.isdisjoint(short)
            ]
            waits = short and not any(each.decides and each.outcome in _AGAINST for each in level)
            obstacle = stated or (f"Not at a validation plateau: {', '.join(short)}." if waits else None)
            verdict = verdict_on(name, claim, " less ".join(each.name for each in tables), findings, obstacle)
            caveats = {
                "The rows share one model, which is not known to be at its plateau.": shared_short,
                "Noise was added after training.": converted,
            }
            yield replace(verdict, caveats=tuple(text for text, applies in caveats.items() if applies))

    def _rivals(self, check: Check) -> list[str]:
        """`than`, with sweeps spelt out."""
        rows = self._plan.rows.values()
        named = [
            each for name in check.than for each in [row.name for row in rows_named(rows, name)] or [name]
        ]
        return [name for name in named if name != check.system] or check.than

    def _standing(self, claim: Claim, tables: list[Evidence]) -> tuple[list[str], bool, bool]:
        """The separately trained rows that are short of a plateau; whether a model that all the rows share is,
        which favours none of them; and whether any row has noise that it was not trained with."""
        short: set[str] = set()
        shared_short = converted = False
        for table, check in product(tables, claim.checks):
            cells = self._plan.cells[table.corpus]
            rows = {check.system, *self._rivals(check)} & table.seeds[0].systems.keys() & cells.keys()
            unlevel = rows & self._unlevel[table.corpus] if self._plan.recipe.needs_plateau else set()
            if len({cells[row][0].origin for row in rows}) > 1:
                short |= unlevel
            else:
                shared_short |= bool(unlevel) and len(rows) > 1
            converted |= any(cells[row][0].latest("convert") for row in rows)
        return sorted(short), shared_short, converted

    def _findings(self, check: Check, tables: list[Evidence]) -> Iterator[Finding]:
        rivals = self._rivals(check)
        for metric in [*check.metrics, *check.also]:
            for others in [rivals] if check.at_equal else [[rival] for rival in rivals]:
                than = f"{', '.join(check.than)} at equal {check.at_equal}" if check.at_equal else others[0]
                blank = Finding(metric, check.system, check.relation, than, decides=metric in check.metrics)
                lack = next(filter(None, (_lack(table, check, metric, others) for table in tables)), None)
                yield replace(blank, remark=lack) if lack else self._measured(blank, check, others, tables)

    def _measured(self, blank: Finding, check: Check, others: list[str], tables: list[Evidence]) -> Finding:
        def rival(score: Score) -> float:
            if check.at_equal is None:
                return score(blank.metric, others[0])
            curve = sorted((score(check.at_equal, other), score(blank.metric, other)) for other in others)
            along, heights = zip(*curve, strict=True)
            return float(np.interp(score(check.at_equal, check.system), along, heights))

        def gap(score: Score) -> float:
            return score(blank.metric, check.system) - rival(score)

        # A second table is another corpus, whose error is independent of the first's.
        first, *second = (table.estimate(gap) for table in tables)
        found = Estimate(
            first.value - sum(each.value for each in second),
            math.hypot(first.margin, *(each.margin for each in second)),
        )
        in_paper, *in_second = (gap(self._published(table.corpus)) for table in tables)
        published = defined(round(in_paper - sum(in_second), 4))
        remark = f"within {check.within:.0%}" if check.relation in ("near", "at-least") else None
        tolerance = check.within * abs(tables[0].mean(rival))
        return replace(blank, published=published, remark=remark).measured(found, tolerance)

    def _published(self, corpus: str) -> Score:
        figures = self._plan.recipe.published.get(corpus, {})
        return lambda metric, row: figures.get(row, {}).get(metric, math.nan)


def _lack(table: Evidence, check: Check, metric: str, others: list[str]) -> str | None:
    rows = [check.system, *others]
    if absent := [row for row in rows if row not in table.seeds[0].systems]:
        return f"Not run: {', '.join(absent)}."
    for name in filter(None, [metric, check.at_equal]):
        if not all(table.has(name, row) for row in rows):
            return f"Not measured: {name}."
    if axis := check.at_equal:
        own, *curve = (table.mean(score_of(axis, row)) for row in rows)
        if not min(curve) <= own <= max(curve):
            return f"The curve does not reach the {axis} of {check.system}."
    return None
