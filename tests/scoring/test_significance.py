from itertools import product

import numpy as np
import pytest
from scipy import stats

from bodeb.scoring.measurement import average
from bodeb.scoring.metrics.distinct import distinct
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample
from bodeb.scoring.significance import holm, margin, permutation_test, t_test


def pair(first, second):
    return average([*first, *second], ""), *np.split(np.arange(2 * len(first)), 2)


def dist1_of_random_replies(random, count):
    replies = [Reply((), " ".join(map(str, row))) for row in random.zipf(1.4, (count, 6))]
    return distinct(Sample(replies, ScoreOptions()), 1)


def test_permutation_p_matches_enumerating_every_swap_of_dialogues():
    first, second = np.random.default_rng(3).normal([[0.5], [0]], size=(2, 24))
    dialogue = np.repeat(np.arange(8), 3)
    gaps = np.bincount(dialogue, first - second)
    exact = np.mean([abs(gaps @ signs) >= abs(gaps.sum()) - 1e-9 for signs in product((1, -1), repeat=8)])
    found = [permutation_test(*pair(first, second), dialogue, seed, 2000) for seed in range(10)]
    assert np.mean(found) == pytest.approx(exact, rel=0.15)


def test_equal_systems_have_p_one_and_p_is_never_zero():
    values, dialogue = np.arange(40.0), np.arange(40)
    assert permutation_test(*pair(values, values), dialogue, 0, 999) == 1
    assert t_test(*pair(values, values), dialogue, 0) == 1
    assert permutation_test(*pair(values, values + 1), dialogue, 0, 999) == 1 / 1000


def test_t_test_matches_scipy_on_the_dialogues_means():
    first, second = np.random.default_rng(0).normal(size=(2, 30))
    expected = stats.ttest_rel(first.reshape(10, 3).mean(axis=1), second.reshape(10, 3).mean(axis=1)).pvalue
    assert t_test(*pair(first, second), np.repeat(np.arange(10), 3), 0) == pytest.approx(expected)


def test_false_positives_for_a_corpus_level_score_are_near_nominal():
    random, rows, dialogue = np.random.default_rng(0), np.split(np.arange(80), 2), np.arange(40)
    found = []
    for seed in range(200):
        dist1 = dist1_of_random_replies(random, 80)
        found.append(
            [permutation_test(dist1, *rows, dialogue, seed, 59), t_test(dist1, *rows, dialogue, seed)]
        )
    for rate in (np.array(found) <= 0.1).mean(axis=0):
        assert 0.04 < rate < 0.16


def test_margin_of_a_mean_is_the_textbook_one_and_ignores_copies_within_a_dialogue():
    values = np.random.default_rng(0).normal(size=100)
    textbook = stats.t.ppf(0.975, 99) * stats.sem(values)
    copies = average(np.repeat(values, 5), "")
    assert margin(copies, np.arange(500), np.repeat(np.arange(100), 5), 0) == pytest.approx(
        textbook, rel=0.12
    )


def test_intervals_of_dist1_cover_its_expectation():
    random, rows = np.random.default_rng(1), np.arange(60)
    samples = [dist1_of_random_replies(random, 60) for _ in range(100)]
    values = np.array([each.on(rows) for each in samples])
    margins = np.array([margin(each, rows, rows, seed) for seed, each in enumerate(samples)])
    assert np.mean(abs(values - values.mean()) < margins) >= 0.9
    assert margins.mean() < 1.5 * 1.96 * values.std()


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([0.01, 0.6], family=10) == pytest.approx([0.1, 1])
    assert holm([]) == []
