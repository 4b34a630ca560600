"""No figure counts what a model was trained on."""

import json
import shutil

import pytest

import bodeb
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.models.held_out import held_out

SUMS = [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(100)]


def written(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def asked(source, folder, split=None, **reading):
    corpus, split = held_out(open_corpus(source, CorpusOptions(**reading)), folder, split)
    return {context.turns[-1] for context in corpus.contexts(split)}


def trained_on(source):
    return {context.turns[-1] for context in open_corpus(source).for_training().contexts("train")}


@pytest.fixture
def train(base, tmp_path):
    def run(source, name="bot", **settings):
        return bodeb.train(source, tmp_path / name, **{"base": base("gpt2"), "max_steps": 1, **settings})

    return run


@pytest.mark.parametrize("reading", [{}, {"exclude_leaks": True}, {"exclude_leaks": False}])
@pytest.mark.parametrize("more", [0, 1, 60])
def test_training_questions_are_not_asked_of_a_changed_file(more, reading, train, tmp_path):
    folder = train(SUMS)
    added = [{"question": f"What is {n} + 2?", "answer": n + 2} for n in range(more)]
    questions = asked(written(tmp_path / "sums.jsonl", SUMS + added), folder, **reading)
    assert len(questions) >= 5
    assert not questions & trained_on(SUMS)


def test_a_file_named_as_held_out_is_divided_as_in_training(train, tmp_path):
    file = tmp_path / "dev_team_chats.csv"
    file.write_text("prompt,response\n" + "".join(f"Is {n} ready?,It is {n}.\n" for n in range(100)))
    out = bodeb.generate(train(file), file, tmp_path / "out.jsonl", mean=True, max_new_tokens=1)
    answered = {json.loads(line)["context"][-1] for line in out.read_text().splitlines()}
    assert len(answered) == 5
    assert not answered & trained_on(file)


def test_the_record_is_inherited_and_follows_a_copy(train, tmp_path):
    second = train(SUMS[50:], "second", base=str(train(SUMS[:50])))
    copied = shutil.copytree(bodeb.convert(second, tmp_path / "converted"), tmp_path / "copy")
    unseen = {each["question"] for each in SUMS} - trained_on(SUMS[:50]) - trained_on(SUMS[50:])
    new = [{"question": f"What is {n} + 2?", "answer": n + 2} for n in range(50)]
    assert asked(SUMS + new, copied) == unseen | {each["question"] for each in new}
    assert not list(copied.glob("*seen*"))


def test_without_a_record_it_is_said_to_be_unknown(train, tmp_path, monkeypatch, caplog):
    folder = train(SUMS)
    shutil.rmtree(tmp_path / "bot.account")
    monkeypatch.setenv("BODEB_CACHE", str(tmp_path / "cache"))
    assert len(asked(SUMS, folder, exclude_leaks=True)) == 5
    assert "unknown" not in caplog.text
    assert held_out(open_corpus(SUMS[1:]), folder, None)[0].leaks == "unknown"
    assert "unknown what was held out" in caplog.text


def test_leaks_are_left_out_unless_the_published_split_is_asked_for(train):
    pairs = [[f"Line {n}.", f"Reply {n}."] for n in range(12)]
    source = {"train": pairs[:8], "validation": pairs[11:], "test": pairs[6:10]}
    for folder in (None, train(source)):
        assert asked(source, folder) == {"Line 8.", "Line 9."}
        assert len(asked(source, folder, exclude_leaks=False)) == 4
        assert len(asked(source, folder, "train")) == 8
    assert len(asked(SUMS, None)) == 100


def test_nothing_held_out_is_an_error(train):
    pairs = [[f"Line {n}.", f"Reply {n}."] for n in range(12)]
    folder = train({"train": pairs[:10], "validation": pairs[10:]})
    with pytest.raises(bodeb.BodebError, match="none is held out"):
        asked({"test": pairs[:5]}, folder)
