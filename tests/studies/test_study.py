"""Running a study: reuse, resuming, failures, workers and stand-ins."""

import json
import shutil
import threading
import time
from collections import Counter
from pathlib import Path

import forks
import pytest
import tiny

import bodeb
from bodeb.cli.main import main
from bodeb.studies import study
from bodeb.studies.workspace import Workspace

RECIPE = """
metrics = ["dist2", "length"]
corpora.chats = "chats"
compare.test = "t"
train = { base = "base", max_steps = 3, batch_tokens = 100, validate_every = 3, validation_tokens = 100 }
generate = { limit = 20, max_new_tokens = 6, paper = true }

[systems]
plain.train.method = "finetune"
temperature = { like = "plain", sweep.generate.temperature = [0.5, 1.0] }
bayesian = { train.max_steps = 24, bayes.alpha = 0.3 }
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory, base, sample):
    folder = tmp_path_factory.mktemp("study")
    shutil.copytree(base("gpt2"), folder / "base")
    shutil.copytree(sample, folder / "chats")
    (folder / "first.toml").write_text(RECIPE)
    return folder


@pytest.fixture(scope="module")
def first(home):
    return study(home / "first.toml", home / "out")


@pytest.fixture
def out(home, first, tmp_path):
    """A copy of the finished study, to change."""
    return shutil.copytree(home / "out", tmp_path / "out")


@pytest.fixture
def variant(home, tmp_path, monkeypatch):
    monkeypatch.setattr("bodeb.studies.figures.draw_all", lambda *_: {})  # most of these tests' time

    def write(text):
        path = tmp_path / "variant.toml"
        path.write_text(f"extends = '{home / 'first.toml'}'\n{text}\n")
        return path

    return write


def pending(done):
    return Counter(job["step"] for job in done.work if job["pending"])


def replies_of(done, out, row, recipe="variant"):
    key = done.results[recipe]["systems"]["chats"][row]["seeds"][0]["steps"][-2]["key"]
    return [json.loads(line) for line in (out / "work" / f"{key}.jsonl").read_text().splitlines()]


def test_a_row_is_what_the_commands_give_and_each_model_is_trained_once(home, first, tmp_path):
    assert pending(first) == {"train": 2, "generate": 4, "score": 4}
    settings = {"max_steps": 3, "batch_tokens": 100, "validate_every": 3, "validation_tokens": 100}
    model = bodeb.train(
        home / "chats", tmp_path / "m", base=str(home / "base"), method="finetune", **settings
    )
    replies = bodeb.generate(
        model, home / "chats", tmp_path / "r.jsonl", limit=20, max_new_tokens=6, temperature=0.5, paper=True
    )
    row = first.results["first"]["tables"]["chats"]["systems"]["temperature=0.5"]["metrics"]
    assert {name: cell["value"] for name, cell in row.items()} == bodeb.evaluate(replies, list(row)).metrics


def test_a_killed_study_resumes_to_the_same_table(home, first, tmp_path):
    process = forks.start("study", home / "first.toml", "--out", tmp_path)
    forks.kill_at_the_first_checkpoint([process], tmp_path / "work" / first.work[-3]["key"])
    assert pending(study(home / "first.toml", tmp_path)) == {"train": 1, "generate": 1, "score": 1}
    for name in ("results/first/results.md", "reports/first/chats.html"):
        assert (tmp_path / name).read_text() == (home / "out" / name).read_text()


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ("", {}),
        ("train = { micro_batch_tokens = 50, cooldown = 0.3 }\ngenerate.batch_size = 3", {}),
        ('metrics = ["dist1"]', {"score": 4}),
        ("systems.temperature.sweep.generate.temperature = [0.5, 0.7, 1]", {"generate": 1, "score": 1}),
        ("systems.bayesian.bayes.alpha = 0.2", {"train": 1, "generate": 1, "score": 1}),
        ('systems.noisy = { like = "plain", convert = {} }', {"convert": 1, "generate": 1, "score": 1}),
        ('corpora.chats.speaker = "second"', {"train": 2, "generate": 4, "score": 4}),
    ],
)
def test_only_what_a_change_affects_is_redone(change, redone, variant, home, first):
    assert pending(study(variant(change), home / "out", dry_run=True)) == redone


def test_work_is_known_by_content_and_not_by_path(home, out, tmp_path):
    moved = shutil.copytree(home, tmp_path / "moved")
    assert not pending(study(moved / "first.toml", out, dry_run=True))
    tiny.save(moved / "base", "gpt2", hidden_size=16)
    assert pending(study(moved / "first.toml", out, dry_run=True))["train"] == 2


def test_models_may_be_deleted_once_they_have_replied(home, first, out):
    for folder in [*out.glob("work/train-*/"), out / "results"]:
        shutil.rmtree(folder)
    again = study(home / "first.toml", out)
    assert not pending(again)
    assert again.results == first.results


def test_deleted_replies_that_were_half_rewritten_are_not_taken_for_whole(home, first, out, monkeypatch):
    def interrupted(model, corpus, replies, **settings):
        replies.touch()
        raise KeyboardInterrupt

    (out / "work" / f"{first.work[1]['key']}.jsonl").unlink()
    monkeypatch.setattr("bodeb.api.generate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        study(home / "first.toml", out)
    assert pending(study(home / "first.toml", out, dry_run=True))["generate"] == 1


def test_a_failed_cell_is_reported_and_tried_again(variant, home, out, tmp_path, capsys):
    recipe = variant(f"only_systems = ['late', 'plain']\nsystems.late.model = '{tmp_path / 'late'}'")
    with pytest.raises(SystemExit, match="1"):
        main(["study", str(recipe), "--out", str(out)])
    assert "late on chats, at generate: " in capsys.readouterr().err
    results = json.loads((out / "results/variant/results.json").read_text())
    assert list(results["tables"]["chats"]["systems"]) == ["plain"]
    assert "no such model folder" in (out / "results/variant/results.md").read_text()

    shutil.copytree(home / "base", tmp_path / "late")
    done = study(recipe, out)
    assert (done.failures, list(done.results["variant"]["tables"]["chats"]["systems"])) == (
        [],
        ["late", "plain"],
    )


def test_any_exception_fails_one_cell_for_one_run(variant, out, monkeypatch):
    recipe = variant('only_systems = ["plain"]\nmetrics = ["dist1"]')
    with monkeypatch.context() as patch:
        patch.setattr("bodeb.api.evaluate", lambda *_, **__: 1 / 0)
        (failure,) = study(recipe, out).failures
    assert (failure["step"], failure["error"]) == ("score", "ZeroDivisionError: division by zero")
    assert study(recipe, out).failures == []


def test_shards_divide_the_work_and_the_last_writes_the_results(home, first, tmp_path):
    one, two = (study(home / "first.toml", tmp_path, shard=shard) for shard in ("2/2", "1/2"))
    assert sorted(job["key"] for job in one.work + two.work) == sorted(job["key"] for job in first.work)
    assert one.results == {}
    assert two.results["first"]["tables"] == first.results["first"]["tables"]


def test_a_worker_does_the_free_jobs_and_waits_for_a_held_one(variant, out):
    recipe = variant('metrics = ["dist1"]')
    held, *free = (job["key"] for job in study(recipe, out, dry_run=True).work if job["pending"])
    worker = threading.Thread(target=study, args=(recipe, out))
    with Workspace(out).lock(held):
        worker.start()
        while worker.is_alive() and not all((out / "work" / f"{key}.done.json").exists() for key in free):
            time.sleep(0.01)
        assert not (out / "work" / f"{held}.done.json").exists()
        assert not (out / "results" / "variant").exists()
    worker.join()
    assert (
        len(json.loads((out / "results/variant/results.json").read_text())["tables"]["chats"]["systems"]) == 4
    )


def test_a_folder_stands_in_for_a_system_and_for_those_that_share_its_model(variant, trained, out):
    done = study(variant(""), out, models={"chats/plain": trained("gpt2")})
    assert pending(done) == {"generate": 3, "score": 3}
    replies = replies_of(done, out, "plain")
    expected = bodeb.load(trained("gpt2")).replies(
        [each["context"] for each in replies], paper=True, max_new_tokens=6
    )
    assert [each["response"] for each in replies] == expected
    notes = done.results["variant"]["tables"]["chats"]["notes"]
    assert "A model folder stands in for the recipe's own in: plain, temperature=0.5, temperature=1." in notes


def test_a_context_that_one_row_cannot_fit_is_left_out_of_the_table(variant, out):
    narrow = 'systems.narrow = { like = "plain", generate.context_limit = 26 }'
    done = study(variant(f'only_systems = ["plain", "narrow"]\n{narrow}'), out)
    table, answered = done.results["variant"]["tables"]["chats"], len(replies_of(done, out, "narrow"))
    assert 0 < table["contexts"] == answered < 20
    assert any(f"Only the {answered} contexts" in note for note in table["notes"])


def test_a_converted_system_keeps_its_stand_in_when_its_base_has_one_too(variant, home, first, trained):
    recipe = variant('only_systems = ["noisy"]\nsystems.noisy = { like = "plain", convert = {} }')
    models = {"noisy": trained("gpt2"), "plain": home / "base"}
    assert pending(study(recipe, home / "out", models=models, dry_run=True)) == {"generate": 1, "score": 1}


def test_the_table_without_leaks_has_the_same_replies_less_the_leaked(variant, home, out, tmp_path):
    leaky = shutil.copytree(home / "chats", tmp_path / "leaky")
    copied = tiny.dialogues("test")[:8]
    with (leaky / "train.tsv").open("a") as train:
        train.writelines("\t".join(turns) + "\n" for turns in copied)
    recipe = variant('only_systems = ["plain"]\ncorpora.chats.also_without_leaks = true')
    done = study(recipe, out, corpora={"chats": leaky})
    fresh = [
        each for each in replies_of(done, out, "plain") if not any(each["reference"] in t for t in copied)
    ]
    table = done.results["variant"]["tables"]["chats without leaks"]
    assert 0 < table["contexts"] == len(fresh) < 20
    assert (
        table["systems"]["plain"]["metrics"]["dist2"]["value"]
        == bodeb.evaluate(fresh, ["dist2"]).metrics["dist2"]
    )


def test_leaks_are_left_out_for_every_row_alike(variant, home, out, tmp_path):
    seen = tiny.dialogues("test")[:8]
    model = bodeb.train(
        {"train": seen, "validation": tiny.dialogues()[:2]},
        tmp_path / "m",
        base=str(home / "base"),
        max_steps=1,
    )
    done = study(variant(f"only_systems = ['plain', 'mine']\nsystems.mine.model = '{model}'"), out)
    plain, mine = ([each["reference"] for each in replies_of(done, out, row)] for row in ("plain", "mine"))
    assert plain == mine
    assert not set(plain) & {turn for turns in seen for turn in turns}


@pytest.mark.parametrize(("deleted", "to_write"), [(0, 0), (1, 2)])
def test_a_table_that_an_earlier_decoder_began_is_whole_or_written_again(deleted, to_write, tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "stored" / "format-1", tmp_path / "stored")
    for replies in list(stored.glob("study/work/*.jsonl"))[:deleted]:
        replies.unlink()
    assert pending(study(stored / "recipe.toml", stored / "study", dry_run=True))["generate"] == to_write


def test_a_study_begun_on_the_earlier_default_base_keeps_it(sample, tmp_path):
    def keys(train):
        (recipe := tmp_path / "recipe.toml").write_text(
            f"corpora.chats = '{sample}'\nsystems.a.train = {train}"
        )
        return [job["key"] for job in study(recipe, tmp_path, dry_run=True).work]

    on_gpt2 = keys("{ base = 'openai-community/gpt2' }")
    assert keys("{}") != on_gpt2
    (tmp_path / "work" / on_gpt2[0]).mkdir(parents=True)
    assert keys("{}") == on_gpt2


def test_a_file_of_the_users_is_not_replaced_by_results(variant, out):
    (mine := out / "results" / "variant" / "results.md").parent.mkdir()
    mine.write_text("My notes.")
    with pytest.raises(bodeb.BodebError, match="did not write this file"):
        study(variant(""), out)
    assert mine.read_text() == "My notes."


def test_seeds_are_trained_apart_and_averaged(variant, out):
    done = study(variant('only_systems = ["temperature=1"]\nseeds = [0, 1]'), out)
    assert pending(done) == {"train": 1, "generate": 1, "score": 1}
    records = [out / "work" / f"{job['key']}.done.json" for job in done.work if job["step"] == "score"]
    one, two = (json.loads(path.read_text())["metrics"]["length"] for path in records)
    cell = done.results["variant"]["tables"]["chats"]["systems"]["temperature=1"]["metrics"]["length"]
    assert one != two
    assert cell["value"] == pytest.approx((one + two) / 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--corpus", "chat=x"], "Did you mean chats?"),
        (["--corpus", "chats"], "write NAME=PATH"),
        (["--model", "plane=x"], "Did you mean plain?"),
        (["--model", "plain=nowhere"], "is not a model folder"),
        (["--shard", "0/2"], "from 1 to N"),
        (["--scale", "cpu"], "there is no scale 'cpu'"),
    ],
)
def test_bad_flags(flags, message, home, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["study", str(home / "first.toml"), "--out", str(tmp_path), *flags])
    assert message in capsys.readouterr().err
