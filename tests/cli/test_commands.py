"""The commands as a user types them."""

import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console

import bodeb
from bodeb.cli.help import COMMON, PARTS
from bodeb.cli.main import COMMANDS, main


@pytest.fixture
def run(capsys, monkeypatch):
    """Returns the exit status, stdout and stderr."""

    def run(*arguments, typed=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_train_generate_evaluate(run, base, sample, tmp_path):
    model, replies = tmp_path / "model", tmp_path / "new folder" / "replies.jsonl"
    flags = ["--max-steps", 2, "--layers", "fc,head", "--system", "Be kind.", "--batch-replies", 4]
    assert run("train", sample, "--out", model, "--base", base("llama"), *flags)[0] == 0
    assert json.loads((model / "bodeb.json").read_text())["settings"]["layers"] == ["fc", "head"]
    assert run("generate", model, sample, "--out", replies, "--limit", 5, "--draws", 2, "--seed", 3)[0] == 0
    written = rows(replies)
    assert [row["draw"] for row in written] == [0, 1] * 5
    assert {row["system"] for row in written} == {"Be kind."}
    opened = bodeb.load(model)
    assert written[0]["response"] == opened.reply(written[0]["context"], seed=3)
    assert written[0]["response"] != opened.reply(written[0]["context"], seed=3, system="")
    status, printed, _ = run("evaluate", replies, "--metrics", "dist1,nasl", "--json")
    assert (status, json.loads(printed)["metrics"]) == (0, bodeb.evaluate(written, ["dist1", "nasl"]).metrics)
    compared = bodeb.compare({"ours": replies}, ["nasl"], controls=["echo"])
    assert (
        compared.systems["ours"].scores["nasl"].value
        == bodeb.evaluate(written[::2], ["nasl"]).metrics["nasl"]
    )


@pytest.mark.parametrize("kept", [0, 1, 12, 700, -1, None])
def test_generation_resumes_from_any_cut(run, trained, sample, tmp_path, kept):
    out = tmp_path / "replies.jsonl"
    command = [
        "generate",
        trained("gpt2"),
        sample,
        "--out",
        out,
        "--limit",
        6,
        "--max-new-tokens",
        6,
        "--top-k",
        9,
    ]
    run(*command)
    whole = out.read_bytes()
    assert len(rows(out)) == 6
    out.write_bytes(whole[:kept])
    assert run(*command, "--batch-size", 2)[0] == 0
    assert out.read_bytes() == whole


def test_generation_replaces_only_its_own_file_and_only_when_asked(run, trained, sample, tmp_path):
    out = tmp_path / "replies.jsonl"
    command = ["generate", trained("gpt2"), sample, "--out", out, "--limit", 2, "--max-new-tokens", 4]
    run(*command, "--seed", 1)
    other = out.read_bytes()
    status, _, message = run(*command)
    assert (status, out.read_bytes()) == (1, other)
    assert "row 1" in message
    assert "--overwrite" in message
    assert run(*command, "--overwrite")[0] == 0
    assert [row["seed"] for row in rows(out)] == [0, 0]


def test_chat_gives_other_replies_and_starts_over(run, trained):
    flags = ["chat", trained("gpt2"), "--max-new-tokens", 6, "--seed", 0]
    status, printed, notes = run(
        *flags, typed="/again\nHello\n/again\n/again\n\nHello\n/reset\nHello\n/quit\nunread\n"
    )
    first, second, third, with_history, afresh, _ = printed.split("\n")
    assert status == 0
    assert "Say something first" in notes
    assert len({first, second, third, with_history}) == 4
    assert afresh not in ("", with_history)


def test_chat_shades_unsure_words_and_says_the_same(run, trained, monkeypatch):
    flags = ["chat", trained("gpt2"), "--max-new-tokens", 6, "--seed", 0]
    plain = run(*flags, typed="Hello\n/again\n")[1]
    monkeypatch.setattr(
        "bodeb.cli.chat.stdout",
        Console(force_terminal=True, color_system="standard", markup=False, highlight=False, no_color=False),
    )
    _, shaded, notes = run(*flags, "--uncertainty", typed="Hello\n/again\n")
    assert shaded != plain
    assert re.sub("\x1b\\[[0-9;]*m", "", shaded).split() == plain.split()
    assert notes.count("epistemic") == 2


def test_chat_notes_each_replys_confidence(run, trained):
    flags = ["chat", trained("gpt2"), "--max-new-tokens", 6, "--seed", 0]
    (expected,) = bodeb.load(trained("gpt2")).answers("Hello", max_new_tokens=6)
    _, printed, notes = run(*flags, typed="Hello\n")
    assert (printed, f"confidence {expected.confidence:.0%} (uncalibrated)" in notes) == (
        f"{expected.text}\n",
        True,
    )
    assert "confidence" not in run(*flags, "--no-confidence", typed="Hello\n")[2]
    assert run(*flags, "--min-confidence", 1, "--fallback", "Ask Ann.", typed="Hello\n")[1] == "Ask Ann.\n"


def test_chat_shows_control_characters_as_text(run, trained, monkeypatch):
    monkeypatch.setattr("bodeb.replying.replier.Replier.stream", lambda *_: iter(["\x1b[2J", "[red]hi"]))
    assert run("chat", trained("gpt2"), typed="Hello\n")[1] == "\\x1b[2J[red]hi\n"


def test_the_demo_shows_its_systems_and_can_be_run_again(run, base, tmp_path):
    first, second = (run("demo", "--out", tmp_path, "--base", base("llama")) for _ in range(2))
    assert first[:2] == second[:2]
    assert all(word in first[1] for word in ("Greedy", "Bayesian", "Varied", "dist2", "model-written"))
    assert first[1].endswith("report.html\n")
    assert "Varied" in (tmp_path / "report.html").read_text()
    assert [row["response"] for row in rows(tmp_path / "greedy.jsonl")] != [
        row["response"] for row in rows(tmp_path / "bayesian.jsonl")
    ]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--method", "bodeb"], "Did you mean"),
        (["--alpha", "0"], "alpha"),
        (["--minutes", "nan"], "minutes"),
        (["--layers", "attention"], "attn"),
        (["--scratch", "big"], "LAYERSxWIDTH"),
        (["--context-limit", "999"], "128 positions"),
        (["--device", "abacus"], "no device 'abacus'"),
        (["--rendering", "chat"], "no chat template"),
    ],
)
def test_bad_training_flags_are_named(run, base, sample, tmp_path, flags, expected):
    status, _, message = run("train", sample, "--out", tmp_path / "model", "--base", base("gpt2"), *flags)
    assert status != 0
    assert expected in message
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    "name", ["bodeb.json", "config.json", "model.safetensors", "posterior.safetensors", "tokenizer.json"]
)
def test_a_damaged_model_folder_is_named(run, trained, tmp_path, name):
    folder = shutil.copytree(trained("gpt2"), tmp_path / "model")
    (folder / name).write_bytes((folder / name).read_bytes()[:50])
    status, _, message = run("chat", folder)
    assert status == 1
    assert str(folder) in message


def test_a_folder_from_a_newer_version_or_without_its_scales_is_refused(trained, tmp_path):
    folder = shutil.copytree(trained("gpt2"), tmp_path / "model")
    (folder / "posterior.safetensors").unlink()
    with pytest.raises(bodeb.BodebError, match=r"posterior\.safetensors"):
        bodeb.load(folder)
    (folder / "bodeb.json").write_text('{"format_version": 99}')
    with pytest.raises(bodeb.BodebError, match="Upgrade bodeb"):
        bodeb.load(folder)


def test_a_misspelt_python_setting_suggests_the_right_one(sample, tmp_path):
    with pytest.raises(bodeb.BodebError, match="Did you mean max_steps"):
        bodeb.train(sample, tmp_path, max_step=1)


def test_help_imports_no_torch():
    script = f"""
import sys
from bodeb.cli.main import main
for command in {[[], *([name] for name in COMMANDS)]}:
    main([*command, "--help"])
assert "torch" not in sys.modules
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "--max-steps" in printed


@pytest.mark.parametrize("command", COMMANDS)
def test_help_explains_a_few_flags_first_and_names_the_rest(run, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    promised = re.search(
        f"^bodeb {command}: (.*)", (Path(__file__).parents[1] / "public.txt").read_text(), re.M
    )
    short, whole = (run(command, flag)[1] for flag in ("--help", "--help-all"))

    def explained(text):
        return re.findall(r"^│ [* ]{0,3}(--[\w-]+)", text, re.M)

    assert short.startswith(f"Usage: bodeb {command}")
    assert set(COMMON.get(command, [])) <= set(explained(short))
    assert len(explained(short)) <= 12
    assert explained(whole)[: len(explained(short))] == explained(short)
    assert set(promised[1].split()) <= set(short.split()) & set(whole.split())
    if command in ("train", "chat"):
        parts = PARTS["Training" if command == "train" else "Decoding"]
        assert {flag for flags in parts.values() for flag in flags} <= set(explained(whole))
