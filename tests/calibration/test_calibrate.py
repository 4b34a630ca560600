import json
import shutil
from itertools import count
from xml.etree import ElementTree

import numpy as np
import pytest

import bodeb
from bodeb.cli.main import main
from bodeb.engine.decoder import GREEDY
from bodeb.replying.calibration.search import Goal, next_decoder
from bodeb.replying.calibration.trial import Trial, dist2_on_equal_words

SHORT = {"max_new_tokens": 6}


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained("gpt2"), tmp_path / "model")


def validation_replies(folder, sample, name, **settings):
    path = bodeb.generate(folder, sample, folder.parent / name, split="validation", **SHORT, **settings)
    return [json.loads(line) for line in path.open()]


def test_the_stored_decoder_and_threshold_are_what_generate_then_uses(folder, sample, tiny_judge):
    with pytest.raises(bodeb.BodebError, match="bodeb calibrate"):
        bodeb.load(folder).reply("Hello", abstain=True)
    paper = validation_replies(folder, sample, "paper", limit=4, paper=True)
    record = bodeb.calibrate(folder, sample, limit=20, trials=3, **SHORT)
    assert len({json.dumps(trial["decoder"]) for trial in record["trials"]}) == 3
    replies = validation_replies(folder, sample, "default", limit=20)
    coherence = [row["coherence"] for row in bodeb.evaluate(replies, ["coherence"]).per_reply]
    assert np.mean(coherence) == pytest.approx(record["chosen"]["coherence"], abs=1e-4)
    wary = validation_replies(folder, sample, "wary", limit=20, abstain=True, fallback="Pass.")
    withheld = np.array([row["abstained"] for row in wary])
    assert 0 < withheld.sum() <= 4
    assert [row["response"] for row in wary] == [
        "Pass." if gone else row["response"] for gone, row in zip(withheld, replies, strict=True)
    ]
    assert np.mean(coherence, where=~withheld) == pytest.approx(
        record["abstention"]["coherence_kept"], abs=1e-4
    )
    assert validation_replies(folder, sample, "paper", limit=4, paper=True) == paper
    assert ElementTree.parse(folder / "calibration.svg").getroot().tag.endswith("svg")


def test_the_search_stops_when_its_time_is_up(folder, sample, tiny_judge, monkeypatch, capsys):
    ticks = count(step=10)
    monkeypatch.setattr("bodeb.replying.calibration.variety.monotonic", lambda: next(ticks))
    main(["calibrate", str(folder), sample, "--minutes=2", "--limit=4", "--max-new-tokens=3"])
    printed = capsys.readouterr()
    assert "calibration.svg" in printed.out
    assert "largely chance" in printed.err
    # A trial reads the clock three times, and the search has three quarters of the 120 s.
    assert len(json.loads((folder / "bodeb.json").read_text())["calibration"]["trials"]) == 3


def test_the_top_k_search_stores_the_k_with_the_best_bleu(folder, sample, monkeypatch):
    from bodeb.replying.calibration import top_k
    from bodeb.scoring.reply import Reply

    def replies_by(model, contexts, settings, decoder):
        return [
            Reply(c.turns, c.reference if decoder.top_k == 17 else "no", (c.reference,)) for c in contexts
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


def test_a_model_that_is_not_a_bodeb_folder_is_sent_to_convert(base, sample):
    with pytest.raises(bodeb.BodebError, match="bodeb convert"):
        bodeb.calibrate(base("gpt2"), sample)


def test_dist2_is_compared_on_equal_numbers_of_words():
    # Whole, the first side's Dist-2 would be 2 / 30.
    assert dist2_on_equal_words(["a b c"] * 10, ["d e f", "g h"]) == (2 / 5, 3 / 5)


def test_the_climb_finds_the_most_variety_that_the_budget_allows():
    """Variety rises with temperature, and coherence crosses the budget just past 3."""
    spread = np.array([-0.2, 0.2] * 50)

    def trial(decoder):
        heat = decoder.temperature
        return Trial(decoder, [], 0.6 - 0.5 * max(heat - 3, 0) + spread, 1, length=1, loops=0, apart=heat / 9)

    goal, trials = Goal(trial(GREEDY), budget=0.1), []
    for _ in range(20):
        trials.append(trial(next_decoder(trials, goal, noise=1)))
    best = max(trials, key=goal.rank)
    assert 2 < best.decoder.temperature <= 3.04
    assert max(each.apart for each in trials) > best.apart
