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


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("*/expected.json")), ids=lambda path: path.parent.name
)
def expected(request, tmp_path, monkeypatch):
    """Moves into a copy of one release's files."""
    monkeypatch.chdir(shutil.copytree(request.param.parent, tmp_path / "stored"))
    return json.loads(request.param.read_text())


def test_model_folders_give_the_same_replies(expected):
    models = {
        name: bodeb.load(name, device="cpu") for name in {case["model"] for case in expected["replies"]}
    }
    for case in expected["replies"]:
        settings = case["settings"]
        if case["model"] == "trained" and settings.keys() == {
            "max_new_tokens"
        }:  # the default, as it then was
            settings |= {
                "mean": True,
                "temperature": 0.4,
                "contrast": 0.8,
                "repeat_penalty": 2,
                "length_bonus": 0.5,
            }
        assert models[case["model"]].reply(case["context"], **settings) == case["reply"]


def test_a_checkpoint_resumes_to_the_model_of_an_unbroken_run(expected, caplog):
    with caplog.at_level("INFO", "bodeb"):
        bodeb.train("chats", "unfinished", **expected["training"])
    assert "Resuming from step 2" in caplog.text
    torch.testing.assert_close(
        tiny.stored(Path("unfinished")), tiny.stored(Path("trained")), atol=2e-4, rtol=0
    )


def test_replies_are_scored_and_resumed(expected):
    assert bodeb.evaluate("varied.jsonl", ["dist1"]).metrics == expected["dist1"]
    file = Path("greedy.jsonl")
    whole = file.read_text()
    file.write_text("".join(whole.splitlines(keepends=True)[:2]))
    bodeb.generate("trained", "chats", file, max_new_tokens=5, mean=True, device="cpu")
    assert file.read_text() == whole


def test_a_half_written_file_resumes_with_the_decoder_that_began_it(expected):
    file = Path("varied.jsonl")
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join(lines[:2]))
    bodeb.generate("trained", "chats", file, max_new_tokens=5, uncertainty=True, device="cpu")
    assert [json.loads(line)["response"] for line in file.open()] == [
        json.loads(each)["response"] for each in lines
    ]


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
    after = json.loads(results.read_text())["tables"]  # a table may have gained keys
    assert {name: {key: after[name][key] for key in table} for name, table in before.items()} == before
