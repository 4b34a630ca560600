"""Damaged model folders, writes that fail or are killed, and two runs with one output."""

import io
import json
import math
import re
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import bodeb
from bodeb import BodebError
from bodeb.cli.main import main
from bodeb.support.files import atomic_path, exclusive, write_text

CHATS = [["Hello.", "Good morning."], ["Tea?", "No thanks."]]
CORPUS = {
    split: [[f"{turn} {split}" for turn in turns] for turns in CHATS]
    for split in ("train", "validation", "test")
}
BRIEF = {"max_steps": 1, "device": "cpu"}


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained("gpt2"), tmp_path / "model")


@pytest.fixture
def writers(base, trained):
    """Each command that writes a model folder."""
    start = {"base": base("gpt2"), **BRIEF}
    return {
        "train": lambda out, **more: bodeb.train(CORPUS, out, **start, **more),
        "finetune": lambda out, **more: bodeb.train(CORPUS, out, method="finetune", **start, **more),
        "baseline": lambda out, **more: bodeb.train(CORPUS, out, method="hred", width=32, **BRIEF, **more),
        "convert": lambda out, **more: bodeb.convert(base("gpt2"), out, **more),
        "export": lambda out, **more: bodeb.export(trained("gpt2"), out, **more),
    }


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def edit_card(folder, changes):
    card = json.loads((folder / "bodeb.json").read_text())
    for key, value in changes.items():
        card[key] = card[key] | value if isinstance(value, dict) else value
    (folder / "bodeb.json").write_text(json.dumps(card))


@contextmanager
def files_of_at_most(size):
    """As `ulimit -f` sets."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("side_file", ["posterior.safetensors", "latent.safetensors"])
def test_a_folder_that_lost_its_card_is_no_plain_model(model, tmp_path, side_file):
    (model / "bodeb.json").unlink()
    (model / "posterior.safetensors").rename(model / side_file)
    for use in (
        lambda: bodeb.load(model),
        lambda: bodeb.export(model, tmp_path / "out"),
        lambda: bodeb.convert(model, tmp_path / "out"),
        lambda: bodeb.train(CORPUS, tmp_path / "out", base=str(model), **BRIEF),
    ):
        with pytest.raises(BodebError, match=f"has {side_file} but no bodeb.json"):
            use()


@pytest.mark.parametrize(
    "damage",
    [
        lambda scales: {key: rho for key, rho in scales.items() if ".h.1." not in key},
        lambda scales: {key: rho for key, rho in scales.items() if "bias" not in key},
        lambda scales: {},
        lambda scales: scales | {"lm_head.weight.rho": torch.zeros(3)},
        lambda scales: scales | {"transformer.h.0.mlp.c_proj.weight.ratio": torch.tensor(0.1)},
        lambda scales: {key: rho * math.nan for key, rho in scales.items()},
    ],
    ids=["a block", "biases", "all", "shape", "one more", "nan"],
)
def test_scales_that_are_not_the_model_s_are_refused(model, tmp_path, damage):
    path = model / "posterior.safetensors"
    save_file(damage({key: rho.clone() for key, rho in load_file(path).items()}), path)
    with pytest.raises(BodebError, match=re.escape(str(path))):
        bodeb.load(model).reply("Hello.", paper=True)
    with pytest.raises(BodebError, match=re.escape(str(path))):
        bodeb.export(model, tmp_path / "out", draw=0)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"context_limit": 129}, "129 is more than the model's 128 positions"),
        ({"decoding": {"topk": 3}}, "decoding: topk"),
        ({"decoding": {"top_p": 2}}, "decoding: top_p"),
        ({"calibration": {"decoder": {"heat": 1}}}, "heat"),
        ({"calibration": {"decoder": {"temperature": "1"}}}, "calibration.decoder: temperature"),
        ({"calibration": {"decoder": {"temperature": -1}}}, "calibration.decoder: temperature"),
        ({"calibration": {"dial": 2.0}}, "calibration: dial"),
        ({"settings": {"size": "huge"}}, "settings: size"),
        ({"training": {"best": 3}}, "training: best"),
        ({"sytem": "Be kind."}, "no key 'sytem'"),
    ],
    ids=str,
)
def test_a_bad_value_in_the_card_is_named_when_the_model_is_opened(model, changes, named):
    edit_card(model, changes)
    with pytest.raises(BodebError, match=re.escape(str(model / "bodeb.json"))) as error:
        bodeb.load(model)
    assert named in str(error.value)


def test_a_card_may_hold_a_note_and_a_count_with_a_point(model, trained):
    edit_card(model, {"note": "for the demo", "training": {"steps": 2.0}})
    assert bodeb.load(model).reply("Hello.") == bodeb.load(trained("gpt2")).reply("Hello.")


def test_piped_chat_fails_when_it_cannot_reply(model, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n"))
    with pytest.raises(SystemExit, match="1"):
        main(["chat", str(model), "--abstain"])
    assert "bodeb calibrate" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["train", "baseline", "convert", "export"])
def test_a_model_that_cannot_be_written_is_named_and_the_old_one_stays_whole(writers, tmp_path, command):
    out = writers[command](tmp_path / "out")
    before = contents(out)
    with files_of_at_most(20_000), pytest.raises(BodebError) as error:
        writers[command](out, overwrite=True)
    assert str(error.value).startswith(f"{out}: cannot be written (File too large)")
    assert contents(out) == before


def test_replies_that_cannot_be_written_are_named_and_then_resumed(model, tmp_path):
    whole, out = (
        bodeb.generate(model, CORPUS, tmp_path / "whole.jsonl", max_new_tokens=4),
        tmp_path / "out.jsonl",
    )
    with files_of_at_most(whole.stat().st_size - 9), pytest.raises(BodebError) as error:
        bodeb.generate(model, CORPUS, out, max_new_tokens=4)
    assert str(error.value).startswith(f"{out}: cannot be written")
    assert bodeb.generate(model, CORPUS, out, max_new_tokens=4).read_bytes() == whole.read_bytes()


def test_overwriting_keeps_the_old_replies_until_there_is_a_new_one(model, tmp_path):
    old = (out := bodeb.generate(model, CORPUS, tmp_path / "out.jsonl", max_new_tokens=2)).read_text()
    with pytest.raises(BodebError, match="bodeb calibrate"):
        bodeb.generate(model, CORPUS, out, overwrite=True, abstain=True)
    assert out.read_text() == old


@pytest.mark.parametrize("command", ["train", "finetune", "convert", "export"])
def test_at_no_moment_of_a_save_does_the_folder_open_as_another_model(
    writers, model, tmp_path, monkeypatch, command
):
    """A copy taken before each file moves or goes is what `kill -9` would leave there."""
    out = bodeb.export(model, tmp_path / "out", draw=1) if command == "export" else model
    moments = []

    def reply(folder):
        return bodeb.load(folder).reply("Hello.", paper=True, max_new_tokens=6)

    def copying_first(act):
        def patched(path, *target, **options):
            if (target or [path])[0].parent == out:
                moments.append(shutil.copytree(out, tmp_path / str(len(moments))))
            return act(path, *target, **options)

        return patched

    old = reply(out)
    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, copying_first(getattr(Path, name)))
        writers[command](out, overwrite=True)
    new = reply(out)
    for moment in moments:
        with suppress(BodebError):
            assert reply(moment) in (old, new)
    rerun = writers[command](moments[len(moments) // 2], overwrite=False)
    assert reply(rerun) == new
    assert sorted(path.name for path in rerun.iterdir()) == sorted(path.name for path in out.iterdir())


def test_a_converted_model_keeps_nothing_of_the_trained_one_that_it_replaces(writers, model):
    assert "log.jsonl" not in contents(writers["convert"](model, overwrite=True))
    with pytest.raises(BodebError, match="converted, not trained"):
        writers["train"](model)


@pytest.mark.parametrize("command", ["train", "convert", "export"])
def test_a_rerun_removes_what_a_killed_run_half_wrote(writers, tmp_path, command):
    (tmp_path / ".partial-x7k2m9q1").mkdir()
    (tmp_path / ".partial-x7k2m9q1" / "model.safetensors").touch()
    assert not list(writers[command](tmp_path).glob(".*"))


def test_a_write_removes_its_own_file_s_leftovers_and_fails_no_other_writer(tmp_path):
    target = tmp_path / "[a].txt"
    for name in (".partial-0123abcd-[a].txt", ".partial-0123abcd-a.txt"):
        (tmp_path / name).touch()
    with atomic_path(target) as slower:
        slower.write_text("slower")
        write_text(target, "quicker")
    assert contents(tmp_path) == {"[a].txt": b"quicker", ".partial-0123abcd-a.txt": b""}


def test_two_runs_with_different_caches_cannot_share_an_output(writers, model, tmp_path, monkeypatch):
    replies, link = tmp_path / "replies.jsonl", tmp_path / "link"
    link.symlink_to(model)
    with exclusive(replies), exclusive(model):
        monkeypatch.setenv("BODEB_CACHE", str(tmp_path / "another cache"))
        for second in (
            lambda: bodeb.generate(model, CORPUS, replies),
            lambda: writers["train"](link, overwrite=True),
            lambda: writers["convert"](model, overwrite=True),
        ):
            with pytest.raises(BodebError, match="another run is writing here"):
                second()
    assert not [*tmp_path.glob(".*"), *model.glob(".*")]


@pytest.mark.parametrize("order", [[0, 1, 0, 1], [0, 0], [1, 0]], ids=str)
def test_replies_that_are_repeated_or_out_of_order_are_not_taken_for_progress(model, tmp_path, order):
    out = bodeb.generate(model, CORPUS, tmp_path / "out.jsonl", max_new_tokens=2, draws=2)
    lines = out.read_text().splitlines(keepends=True)
    out.write_text("".join(lines[at] for at in order))
    with pytest.raises(BodebError, match="repeated or out of order"):
        bodeb.generate(model, CORPUS, out, max_new_tokens=2, draws=2)
