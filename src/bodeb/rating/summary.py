"""The paper's Table 3, and the answers behind it as CSV."""

from collections import Counter
from dataclasses import astuple, dataclass, fields, replace

import numpy as np
from scipy.special import bdtr

from bodeb.rating.agreement import fleiss_kappa
from bodeb.rating.plan import CRITERIA, VERDICTS, Criterion, Plan
from bodeb.rating.store import Answer
from bodeb.scoring.comparison.tables import csv_text
from bodeb.scoring.significance import holm


@dataclass(frozen=True)
class Result:
    system: str
    opponent: str
    criterion: Criterion
    ratings: int
    win_percent: float | None
    tie_percent: float | None
    loss_percent: float | None
    kappa: float | None
    p_value: float | None
    """A two-sided sign test over contexts, since several ratings of one pair are not independent."""
    p_holm: float | None = None
    """After Holm's correction over all the rows."""


@dataclass(frozen=True)
class Summary:
    pairs: int
    raters: dict[str, int]
    """How many pairs each has rated."""
    results: list[Result]


def _sign_test(wins: int, losses: int) -> float | None:
    return min(2 * float(bdtr(min(wins, losses), wins + losses, 0.5)), 1.0) if wins + losses else None


def summarize(plan: Plan, answers: list[Answer]) -> Summary:
    counts = np.zeros((len(plan.pairs), len(CRITERIA), len(VERDICTS)), np.int64)
    for answer in answers:
        counts[answer.pair, CRITERIA.index(answer.criterion), VERDICTS.index(answer.verdict)] += 1
    results = []
    for opponent in plan.opponents:
        against = counts[[pair.opponent == opponent for pair in plan.pairs]]
        for criterion, table in zip(CRITERIA, against.swapaxes(0, 1), strict=True):
            total = int(table.sum())
            win, tie, loss = (100 * int(count) / total if total else None for count in table.sum(0))
            lead = table[:, VERDICTS.index("win")] - table[:, VERDICTS.index("loss")]
            p_value = _sign_test(int((lead > 0).sum()), int((lead < 0).sum()))
            results.append(
                Result(plan.system, opponent, criterion, total, win, tie, loss, fleiss_kappa(table), p_value)
            )
    corrected = holm([1 if each.p_value is None else each.p_value for each in results])
    results = [replace(each, p_holm=each.p_value and p) for each, p in zip(results, corrected, strict=True)]
    progress = Counter(answer.rater for answer in answers if answer.criterion == CRITERIA[0])
    return Summary(len(plan.pairs), dict(progress), results)


def summary_csv(summary: Summary) -> str:
    return "\ufeff" + csv_text([[field.name for field in fields(Result)], *map(astuple, summary.results)])


def answers_csv(plan: Plan, answers: list[Answer]) -> str:
    header = (
        "rater pair system opponent criterion verdict shown_first answered_at context reply opponent_reply"
    )
    rows: list[list[object]] = [[*header.split()]]
    for rater, number, criterion, verdict, swapped, answered_at in answers:
        pair = plan.pairs[number]
        first = pair.opponent if swapped else plan.system
        texts = ["\n".join(pair.context), pair.reply, pair.opponent_reply]
        rows.append(
            [rater, number, plan.system, pair.opponent, criterion, verdict, first, answered_at, *texts]
        )
    return "\ufeff" + csv_text(rows)
