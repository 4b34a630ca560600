"""No command writes over its input, or over a file that it did not make."""

import json
from pathlib import Path

import pytest

from bodeb.cli.main import main

MINE = "A day's work.\n"
COMMANDS = {
    "out.jsonl": ["data", "chats.tsv", "--out"],
    "plot.svg": ["data", "chats.tsv", "--plot"],
    "scores.jsonl": ["evaluate", "a.jsonl", "--metrics", "dist1", "--per-reply"],
    "table.md": ["compare", "a.jsonl", "b.jsonl", "--metrics", "dist1", "--out"],
    "both.csv": ["compare", "a.jsonl", "b.jsonl", "--metrics", "dist1", "--side-by-side"],
}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("chats.tsv").write_text("".join(f"Is {n} ready?\tIt is {n} now.\n" for n in range(9)))
    for name in "ab":
        lines = [{"context": [f"Is {n} ready?"], "response": f"{name} says {n}"} for n in range(9)]
        Path(f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize("target", COMMANDS)
def test_a_command_replaces_only_its_own_output(target, capsys):
    command = [*COMMANDS[target], target]
    for _ in range(2):
        main(command)
    Path(target).write_text(MINE)
    with pytest.raises(SystemExit):
        main(command)
    assert "did not write this file" in " ".join(capsys.readouterr().err.split())
    assert Path(target).read_text() == MINE


def test_an_earlier_output_is_kept_when_it_is_the_input():
    main(["data", "chats.tsv", "--out", "out.jsonl"])
    before = Path("out.jsonl").read_text()
    with pytest.raises(SystemExit):
        main(["data", "out.jsonl", "--speaker", "first", "--out", "out.jsonl"])
    assert Path("out.jsonl").read_text() == before
