"""What a user stored with an earlier bodeb still opens, and gives what it gave then."""

import csv
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import tiny
import torch

import bodeb
from bodeb.cli.main import main
from bodeb.engines.local.engine import LocalEngine
from bodeb.engines.protocol import TooLongError


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("*/expected.json")), ids=lambda path: path.parent.name
)
def expected(request, tmp_path, monkeypatch):
    """Moves into a copy of one release's files."""
    monkeypatch.chdir(shutil.copytree(request.param.parent, tmp_path / "stored"))
    return json.loads(request.param.read_text())


@pytest.fixture
def second_release(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("release-2"), tmp_path / "stored"))


def rows(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def cut(file, lines):
    whole = Path(file).read_text()
    Path(file).write_text("".join(whole.splitlines(keepends=True)[:lines]))
    return [json.loads(line) for line in whole.splitlines()]


def assert_resumed(file, before):
    """A new line may have more keys, and has today's confidence."""
    keys = ("run", "context", "response", "reference", "dialogue_id", "seed", "draw", "finish_reason")
    assert [[row[key] for key in keys] for row in rows(file)] == [
        [row[key] for key in keys] for row in before
    ]


def test_model_folders_give_the_same_replies(expected):
    """But for the second release's default decoder, which is gone."""
    models = {name: bodeb.load(name, device="cpu") for name in ("trained", "calibrated", "baseline")}
    for case in expected["replies"]:
        (found,) = models[case["model"]].answers(case["context"], **case["settings"])
        if found.decoder != "varied" or not Path("fitted").exists():
            assert found.text == case["reply"]
        assert found.text


def test_a_stored_rule_never_silently_stops_withholding(expected):
    with pytest.raises(bodeb.BodebError, match=r"no longer has.*--accuracy, or give --min-confidence"):
        bodeb.load("calibrated").reply("Hello.", abstain=True)


def test_a_stored_fit_and_its_threshold_still_withhold(second_release):
    card = json.loads(Path("fitted/bodeb.json").read_text())
    fit, model = card["calibration"]["confidence"], bodeb.load("fitted", device="cpu")
    asked = [row["question"] for row in rows("questions.jsonl")]
    replies = [model.answers(each, max_new_tokens=3, abstain=True)[0] for each in asked]
    assert all(each.calibrated and each.threshold == fit["threshold"] for each in replies)
    assert [each.abstained for each in replies] == [each.confidence < fit["threshold"] for each in replies]
    assert any(each.abstained for each in replies)


def test_a_checkpoint_resumes_to_the_model_of_an_unbroken_run(expected, caplog):
    with caplog.at_level("INFO", "bodeb"):
        bodeb.train("chats", "unfinished", **expected["training"])
    assert "Resuming from step 2" in caplog.text
    torch.testing.assert_close(
        tiny.stored(Path("unfinished")), tiny.stored(Path("trained")), atol=2e-4, rtol=0
    )


def test_replies_are_scored_and_resumed(expected):
    assert bodeb.evaluate("varied.jsonl", ["dist1"]).metrics == expected["dist1"]
    before = cut("greedy.jsonl", 2)
    for _ in range(2):
        bodeb.generate("trained", "chats", "greedy.jsonl", max_new_tokens=5, mean=True, device="cpu")
        assert_resumed("greedy.jsonl", before)
    assert bodeb.evaluate("greedy.jsonl", ["dist1"]).count == len(before)


def test_the_papers_draws_resume_between_two_of_them(second_release):
    before = cut("paper.jsonl", 3)
    bodeb.generate("trained", "chats", "paper.jsonl", max_new_tokens=5, paper=True, draws=2, device="cpu")
    assert_resumed("paper.jsonl", before)


def test_replies_that_began_unmasked_go_on_unmasked(second_release):
    def generate(**flags):
        bodeb.generate(
            "trained", "private", "private.jsonl", max_new_tokens=5, mean=True, device="cpu", **flags
        )

    before = cut("private.jsonl", 1)
    with pytest.raises(bodeb.BodebError, match="not written by this model"):
        generate(mask_private=True)
    for _ in range(2):
        generate()
        assert_resumed("private.jsonl", before)
    assert "@example.org" in before[-1]["context"][0]


def test_a_context_that_is_now_refused_leaves_a_resumed_file_whole(second_release, monkeypatch):
    before, submit = cut("greedy.jsonl", 2), LocalEngine.submit

    def refusing_the_third(engine, asked):
        if list(asked.turns) == before[2]["context"]:
            raise TooLongError("it is too long.")
        return submit(engine, asked)

    monkeypatch.setattr(LocalEngine, "submit", refusing_the_third)
    for _ in range(2):
        bodeb.generate("trained", "chats", "greedy.jsonl", max_new_tokens=5, mean=True, device="cpu")
        assert_resumed("greedy.jsonl", before[:2] + before[3:])
    assert bodeb.evaluate("greedy.jsonl", ["dist1"]).count == len(before) - 1


def test_a_half_written_float32_file_does_not_resume_in_8_bits(expected):
    cut("greedy.jsonl", 2)
    with pytest.raises(bodeb.BodebError, match="not written by this model"):
        bodeb.generate(
            "trained", "chats", "greedy.jsonl", max_new_tokens=5, mean=True, dtype="int8", device="cpu"
        )
    assert len(rows("greedy.jsonl")) == 2


def test_a_file_of_a_default_decoder_never_mixes_two(expected):
    def generate():
        bodeb.generate("trained", "chats", "varied.jsonl", max_new_tokens=5, uncertainty=True, device="cpu")

    whole = Path("varied.jsonl").read_bytes()
    generate()
    assert Path("varied.jsonl").read_bytes() == whole
    before = cut("varied.jsonl", 2)
    generate()
    if Path("fitted").exists():  # the second release, whose decoder is gone
        assert rows("varied.0.1.0.jsonl") == before[:2]
        assert [row["decoder"] for row in rows("varied.jsonl")] == ["varied"] * len(before)
    else:
        assert_resumed("varied.jsonl", before)


def test_ratings_are_summarised(expected, capsys):
    main(["rate", "--answers", "answers.csv"])
    with Path("answers.csv").open(encoding="utf-8-sig", newline="") as file:
        verdicts = Counter(row["verdict"] for row in csv.DictReader(file))
    assert verdicts == {"win": 6, "loss": 3, "tie": 3}
    assert re.search(r"50%?\s+25%?\s+25%?", capsys.readouterr().out)


def test_a_study_is_reused_and_gives_the_same_table(expected, monkeypatch):
    (results,) = Path("study/results").glob("*/results.json")
    before = json.loads(results.read_text())["tables"]
    written = {path: path.stat().st_mtime_ns for path in Path("study/work").glob("*.jsonl")}
    study = bodeb.study("recipe.toml", "study")
    assert not study.failures
    assert {path: path.stat().st_mtime_ns for path in Path("study/work").glob("*.jsonl")} == written
    after = json.loads(results.read_text())["tables"]
    for name, table in before.items():
        del table["signature"]  # which names the version
        assert {key: after[name][key] for key in table} == table  # it may have gained keys


def test_a_study_does_not_take_greedy_replies_for_those_of_the_dial(second_release):
    """`variety = 0.5` is now the default, and then chose another decoder than a row without it had."""
    with Path("recipe.toml").open("a") as recipe:
        recipe.write('systems.dial = { like = "plain", generate.variety = 0.5 }\n')
    work = bodeb.study("recipe.toml", "study", dry_run=True).work
    assert any(job["pending"] for job in work if job["step"] == "generate")
