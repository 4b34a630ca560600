import json
import shutil
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import bodeb
from bodeb.cli.main import main
from bodeb.jobs.calibration import variety
from bodeb.jobs.calibration.trial import Trial, dist2_on_equal_words

SHORT = {"max_new_tokens": 6}


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained("gpt2"), tmp_path / "model")


def validation_replies(folder, sample, name, **settings):
    path = bodeb.generate(
        folder, sample, folder.parent / f"{name}.jsonl", split="validation", **SHORT, **settings
    )
    return [json.loads(line) for line in path.open()]


def test_the_stored_dial_is_what_generate_then_uses(folder, sample, tiny_judge, monkeypatch):
    monkeypatch.setattr(variety, "DIALS", (0.9,))
    paper = validation_replies(folder, sample, "paper", limit=4, paper=True)
    turned = validation_replies(folder, sample, "turned", limit=8, variety=0.9)
    record = bodeb.calibrate(folder, sample, limit=8, trials=1, **SHORT)
    replies = validation_replies(folder, sample, "default", limit=8)
    assert [row["response"] for row in replies] == [row["response"] for row in turned]
    coherence = [row["coherence"] for row in bodeb.evaluate(replies, ["coherence"]).per_reply]
    assert np.mean(coherence) == pytest.approx(record["chosen"]["coherence"], abs=1e-4)
    assert validation_replies(folder, sample, "paper", limit=4, paper=True) == paper
    assert ElementTree.parse(folder / "calibration.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(("steepness", "dial"), [(0, 1.0), (1, 0.5), (1.5, 0.3), (99, 0.15)])
def test_the_search_finds_the_most_variety_that_the_budget_allows(
    folder, sample, monkeypatch, steepness, dial
):
    """Greedy's scores have a deviation of 6, so the budget is 0.6. Nothing fits the last, and the closest is taken."""

    def trial(dial, pairs, options):
        return Trial(dial, np.array([-6, 6]) - steepness * dial, 1, 1, 0, apart=dial)

    monkeypatch.setattr(Trial, "of", trial)
    assert bodeb.calibrate(folder, sample, limit=4, trials=5, max_new_tokens=1)["dial"] == dial


def test_the_search_stops_when_its_time_is_up(folder, sample, tiny_judge, monkeypatch, capsys):
    ticks = count(step=50)
    monkeypatch.setattr(variety, "monotonic", lambda: next(ticks))
    main(["calibrate", str(folder), sample, "--minutes=2", "--limit=2", "--max-new-tokens=3"])
    assert "calibration.svg" in capsys.readouterr().out
    assert len(json.loads((folder / "bodeb.json").read_text())["calibration"]["trials"]) == 3


def test_the_top_k_search_stores_the_k_with_the_best_bleu(folder, sample, monkeypatch):
    from bodeb.jobs.calibration import top_k
    from bodeb.scoring.reply import Reply

    def replies_by(model, contexts, settings, decoder):
        return [
            Reply(c.turns, c.reference if decoder.sampling.top_k == 17 else "no", (c.reference,))
            for c in contexts
        ]

    monkeypatch.setattr(top_k, "replies_by", replies_by)
    record = bodeb.calibrate(folder, sample, search="top-k")
    assert [trial["top_k"] for trial in record["trials"]] == list(range(21))
    model = bodeb.load(folder)
    assert (
        model.reply("Hi", **SHORT)
        == model.reply("Hi", top_k=17, **SHORT)
        != model.reply("Hi", top_k=1, **SHORT)
    )


def test_a_model_with_no_card_is_calibrated_in_the_users_own_data(
    base, sample, tiny_judge, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(variety, "DIALS", (1.0,))
    plain = Path(base("gpt2"))
    files, model = set(plain.iterdir()), bodeb.load(plain)
    usual, most = (model.reply("Hi", variety=each, **SHORT) for each in (0.5, 1))
    bodeb.calibrate(plain, sample, limit=2, trials=1, **SHORT)
    assert bodeb.load(plain).reply("Hi", **SHORT) == most != usual
    assert set(plain.iterdir()) == files


def test_dist2_is_compared_on_equal_numbers_of_words():
    # Whole, the first side's Dist-2 would be 2 / 30.
    assert dist2_on_equal_words(["a b c"] * 10, ["d e f", "g h"]) == (2 / 5, 3 / 5)
