"""Fitting the confidence, against SciPy and against data whose true chances are known."""

import json
import shutil

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint

import bodeb
from bodeb.cli.main import main
from bodeb.jobs.calibration.confidence import PULL, fit, fitted, left_out, thresholds
from bodeb.replying.confidence import UNFITTED
from bodeb.scoring.words import words

TRUE = np.array([-0.5, 1.5, -1, 0, 0, 0, 1, *[0] * (len(UNFITTED) - 7)])
IS_OPEN = UNFITTED._fields.index("is_open")


def drawn(count, seed=0):
    random = np.random.default_rng(seed)
    signals = np.c_[np.ones(count), random.normal(size=(count, len(TRUE) - 1))]
    signals[:, [IS_OPEN, UNFITTED._fields.index("is_no_claim")]] = 0
    return signals, (random.random(count) < expit(signals @ TRUE)).astype(float)


def test_the_fit_is_the_most_probable_one():
    (signals, right), pulls = drawn(200), np.array([0.1] + [PULL] * (len(TRUE) - 1))

    def loss(weights):
        return (
            np.logaddexp(0, signals @ weights * (1 - 2 * right)).sum() + pulls @ (weights - UNFITTED) ** 2 / 2
        )

    assert fit(signals, right) == pytest.approx(minimize(loss, TRUE).x, abs=1e-3)


def test_a_reply_is_scored_by_a_fit_that_saw_nothing_of_its_dialogue():
    (signals, right), groups = drawn(60), [str(at // 3) for at in range(60)]
    before, after = (
        left_out(signals, right, groups),
        left_out(signals, np.r_[1 - right[:3], right[3:]], groups),
    )
    assert before[:3].tolist() == after[:3].tolist()
    assert before[3:].tolist() != after[3:].tolist()


def test_a_threshold_is_set_on_the_confidence_that_a_free_choice_will_get():
    signals, right = drawn(60)
    signals[:9, IS_OPEN] = 1
    found = left_out(signals, right, list(map(str, range(60))))
    assert found[:9] == pytest.approx(expit(signals[:9] @ UNFITTED), abs=1e-3)


def test_the_interval_is_wilsons():
    (only,) = thresholds(np.full(20, 0.5), np.arange(20) < 17)
    assert only["interval"] == pytest.approx(proportion_confint(17, 20, method="wilson"))


def test_the_threshold_gives_its_accuracy_on_new_questions():
    record = fitted(*drawn(3000), list(map(str, range(3000))), 0.8)
    signals, right = drawn(30000, seed=1)
    kept = expit(signals @ list(record["weights"].values())) >= record["threshold"]
    low, high = record["at_threshold"]["interval"]
    assert low < right[kept].mean() < high
    assert kept.mean() == pytest.approx(record["at_threshold"]["answered"] / 3000, abs=0.03)


def test_an_accuracy_that_cannot_be_had_sets_no_threshold():
    signals, right = drawn(200)
    assert "threshold" not in fitted(signals * np.eye(len(TRUE))[0], right, list(map(str, range(200))), 0.95)


@pytest.fixture
def quiz(trained, tmp_path):
    """A model, and questions of which it answers those rightly that it is surest of."""
    folder, file = shutil.copytree(trained("gpt2"), tmp_path / "model"), tmp_path / "questions.jsonl"
    card = json.loads((folder / "bodeb.json").read_text())
    wordy = card | {"decoding": {"temperature": 3.0}}  # so that it says words
    (folder / "bodeb.json").write_text(json.dumps(wordy))
    model, asked = bodeb.load(folder), [f"What is the capital of country {number}?" for number in range(60)]
    replies = [model.answers(each, max_new_tokens=3)[0] for each in asked]
    middle = np.median([each.signals.entropy for each in replies])
    answers = [each.text if each.signals.entropy < middle and words(each.text) else "zzz" for each in replies]
    file.write_text(
        "".join(
            json.dumps({"question": q, "answers": [a]}) + "\n" for q, a in zip(asked, answers, strict=True)
        )
    )
    return folder, file, sum(answer != "zzz" for answer in answers)


def test_questions_fit_the_confidence_and_set_abstaining(quiz, sample, tmp_path, capsys):
    folder, file, right = quiz
    with file.open("a") as questions:
        print(json.dumps({"question": "~" * 200, "answers": ["too long to ask"]}), file=questions)
    main(["calibrate", str(folder), str(file), "--accuracy", "0.45", "--max-new-tokens", "3"])
    stored = json.loads((folder / "bodeb.json").read_text())["calibration"]["confidence"]
    assert (stored["questions"], stored["accuracy"]) == (60, right / 60)
    assert f"{stored['at_threshold']['answered']} of 60 questions answered" in capsys.readouterr().out
    assert "Reliability" in (folder / "confidence.svg").read_text()
    out = bodeb.generate(folder, file, tmp_path / "out.jsonl", abstain=True, max_new_tokens=3)
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    assert all(
        line["calibrated"] and line["abstained"] == (line["confidence"] < stored["threshold"])
        for line in lines
    )
    assert np.mean([line["confidence"] for line in lines]) == pytest.approx(right / 60, abs=0.05)

    bodeb.calibrate(folder, sample, search="top-k", limit=2, max_new_tokens=2)
    assert json.loads((folder / "bodeb.json").read_text())["calibration"]["confidence"] == stored


def test_what_cannot_be_fitted_is_refused_and_nothing_is_stored(quiz, sample):
    folder, file, _ = quiz
    card = (folder / "bodeb.json").read_text()
    for corpus, settings, message in (
        (sample, {"accuracy": 0.9}, "needs 20 questions with their answers, and there are 0"),
        (file, {"max_new_tokens": 3, "system": "Be someone else entirely."}, "of 60 questions rightly"),
        (file, {"accuracy": 0.9, "trials": 3}, "--trials is not for the confidence search"),
    ):
        with pytest.raises(bodeb.BodebError, match=message):
            bodeb.calibrate(folder, corpus, **settings)
    assert (folder / "bodeb.json").read_text() == card
    (folder / "bodeb.json").write_text(
        json.dumps(json.loads(card) | {"calibration": {"confidence": {"weights": {"x": 1}}}})
    )
    with pytest.raises(bodeb.BodebError, match=r"bodeb\.json.*weights must be among"):
        bodeb.load(folder)
