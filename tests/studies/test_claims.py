"""Verdicts, on replies whose differences are known in advance."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from bodeb.corpus import open_corpus
from bodeb.scoring.comparison.comparing import compare
from bodeb.scoring.comparison.findings import CompareOptions
from bodeb.scoring.reply import Reply
from bodeb.studies.claims import ClaimJudge, outcome_of
from bodeb.studies.entropy import flattening
from bodeb.studies.evidence import Estimate, Evidence, score_of
from bodeb.studies.history import plateau_of
from bodeb.studies.recipe import Check, Claim
from bodeb.studies.records import JobRecord

NOISE = np.random.default_rng(0).integers(0, 3, (4, 60))
SHARED = np.random.default_rng(1).integers(5, 30, 60)


def table(lengths, name="chats", empty=None):
    """One seed for each dict of reply lengths. `empty` has the number of each row's replies that are blank."""

    def replies(row, counts):
        blank = (empty or {}).get(row, 0)
        return [
            Reply((f"Question {at}?",), "word " * count * (at >= blank), dialogue_id=str(at))
            for at, count in enumerate(counts)
        ]

    seeds = [{row: replies(row, counts) for row, counts in each.items()} for each in lengths]
    return Evidence(
        name, name, [compare(each, ["length", "empty"], CompareOptions(test="t")) for each in seeds]
    )


def judged(tables, *, published=None, unlevel=(), one_model=False, **check):
    rows = tables[0].seeds[0].systems
    cells = {row: [SimpleNamespace(origin=one_model or row, latest={}.get)] for row in rows}
    plan = SimpleNamespace(
        recipe=SimpleNamespace(untestable=None, needs_plateau=True, published={"chats": published or {}}),
        rows={row: SimpleNamespace(name=row, system=row) for row in rows},
        cells={each.corpus: cells for each in tables},
    )
    check = {"metrics": ["length"], "system": "a", "relation": "above", "than": ["b"], **check}
    judge = ClaimJudge(plan, tables, {each.corpus: set(unlevel) for each in tables})
    (verdict,) = judge.verdicts("claim", Claim(says="It is so", checks=[Check(**check)]))
    return verdict


@pytest.fixture(scope="module")
def longer():
    return table([{"a": SHARED + NOISE[0] + 1, "b": SHARED + NOISE[1], "same": SHARED + NOISE[0][::-1] + 1}])


def test_a_difference_has_the_paired_t_interval(longer):
    verdict = judged([longer])
    expected = stats.ttest_rel(NOISE[0] + 1, NOISE[1]).confidence_interval()
    (finding,) = verdict.findings
    assert (finding.low, finding.high) == pytest.approx(expected, abs=0.04)
    assert verdict.verdict == "reproduced"
    assert judged([longer], relation="below").verdict == "not reproduced"


def test_no_difference_refutes_only_an_effect_that_the_interval_excludes(longer):
    def with_paper_gap(gap):
        return judged([longer], than=["same"], published={"a": {"length": 9 + gap}, "same": {"length": 9}})

    assert with_paper_gap(2).verdict == "not reproduced"
    assert with_paper_gap(0.05).verdict == "not testable"


def test_separately_trained_models_need_their_plateau(longer):
    verdict = judged([longer], unlevel=["b"])
    assert (verdict.verdict, verdict.reason) == ("not testable", "Not at a validation plateau: b.")
    assert verdict.findings[0].difference > 0
    assert judged([longer], unlevel=["same"]).verdict == "reproduced"
    both = {"than": ["b", "same"], "relation": "below"}
    assert judged([longer], unlevel=["same"], **both).verdict == "not reproduced"
    assert judged([longer], unlevel=["a"], **both).verdict == "not testable"
    assert judged([longer], unlevel=["b", "same"], **both).verdict == "not testable"
    shared = judged([longer], unlevel=["a", "b"], one_model=True)
    assert (shared.verdict, len(shared.caveats)) == ("reproduced", 1)


def test_what_is_missing_is_named_and_a_second_metric_decides_nothing(longer):
    assert judged([longer], than=["b", "c"]).reason == "Not run: c."
    assert judged([longer], metrics=["ue"]).reason == "Not measured: ue."
    verdict = judged([longer], also=["empty"])
    assert (verdict.verdict, verdict.findings[1].outcome) == ("reproduced", "no difference found")


def test_a_curve_is_read_where_it_matches_the_system():
    rows = {"low": [10] * 60, "a": [30] * 60, "high": [40] * 60}
    curve = table([rows], empty={"low": 0, "a": 15, "high": 30})
    verdict = judged([curve], than=["high", "low"], at_equal="empty")
    assert verdict.findings[0].difference == pytest.approx(22.5 - (10 + 20) / 2)
    assert "does not reach" in judged([curve], system="high", than=["a", "low"], at_equal="empty").reason


def test_gains_are_compared_across_corpora(longer):
    wider = table([{"a": SHARED + NOISE[2] + 4, "b": SHARED + NOISE[3]}], "films")
    (finding,) = judged([wider, longer], across=("films", "chats")).findings
    expected = stats.ttest_ind(NOISE[2] + 4 - NOISE[3], NOISE[0] + 1 - NOISE[1]).confidence_interval()
    assert (finding.low, finding.high) == pytest.approx(expected, abs=0.05)
    assert judged([longer], across=("films", "chats")).reason == "It needs both films and chats."


def test_seeds_that_disagree_widen_the_interval_and_lose_the_star():
    seeds = table([{"b": [10] * 60, "a": [length] * 60} for length in (8, 12, 13)])
    found = seeds.estimate(score_of("length", "a"))
    expected = stats.ttest_1samp([8, 12, 13], 0).confidence_interval()
    assert (found.value - found.margin, found.value + found.margin) == pytest.approx(expected)
    assert all(each.systems["a"].scores["length"].significant for each in seeds.seeds)
    cell = seeds.summary().systems["a"].scores["length"]
    assert (cell.value, cell.significant) == (11, False)


@pytest.mark.parametrize(
    ("relation", "gap", "margin", "outcome"),
    [
        ("near", 0.2, 0.5, "holds"),
        ("near", -2, 0.5, "fails"),
        ("near", 0.8, 0.5, "inconclusive"),
        ("at-least", -0.2, 0.5, "holds"),
        ("at-least", -0.4, 0.1, "fails"),
        ("at-least", 0, 2, "inconclusive"),
        ("above", 5, math.nan, "inconclusive"),
    ],
)
def test_outcomes_with_a_tolerance_of_one(relation, gap, margin, outcome):
    assert outcome_of(relation, Estimate(gap, margin), 1.0, None) == outcome


@pytest.mark.parametrize(
    ("perplexities", "epochs", "gain", "reached"),
    [
        ([900, 40, 30, 29.5, 29.4], 4, 0.02, True),
        ([900, 40, 30, 25, 24], 4, 0.2, False),
        ([900, 40, 30, 35, 50], 4, 0, True),
        ([900, 40, 30, 29.5, 29.4], 0.1, 0.02, False),
        ([900, 30], 4, None, False),
    ],
)
def test_plateau(perplexities, epochs, gain, reached):
    curve = [
        {"tokens": 100 * at, "epochs": epochs, "perplexity": each} for at, each in enumerate(perplexities)
    ]
    found = plateau_of(JobRecord(curve=curve), 0.05)
    assert (found.late_gain, found.reached) == (pytest.approx(gain), reached)


def test_a_good_first_phase_does_not_hide_that_the_last_is_still_improving():
    points = [(900, "likelihood"), (20, "likelihood"), (20, "likelihood"), (50, "latent"), (40, "latent")]
    curve = [
        {"tokens": at, "epochs": at, "perplexity": p, "phase": phase} for at, (p, phase) in enumerate(points)
    ]
    found = plateau_of(JobRecord(curve=curve), 0.05)
    assert (found.perplexity, found.late_gain, found.reached) == (40, pytest.approx(0.2), False)


def test_chunks_flatten_entropy_only_where_position_matters():
    def corpus(opening):
        random = np.random.default_rng(0)
        turn = lambda: " ".join([*opening, *(f"w{n}" for n in random.integers(30, size=12))])  # noqa: E731
        return open_corpus([[turn(), turn()] for _ in range(400)])

    assert flattening(corpus(["well"])).outcome == "holds"
    assert flattening(corpus([])).outcome == "no difference found"
