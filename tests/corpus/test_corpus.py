"""Splits, samples, speakers, leaks and the cache."""

import json
import os
import random
import re
import shutil
from pathlib import Path

import pytest

from bodeb.corpus import CorpusOptions, formats, open_corpus
from bodeb.support.errors import BodebError


def chats(count, tag=""):
    return [[f"{tag}opening {at}", f"reply {at}", f"{tag}closing {at}"] for at in range(count)]


def tabs(dialogues):
    return "".join("\t".join(turns) + "\n" for turns in dialogues)


def by_split(corpus):
    return {split: [one.turns for one in corpus.dialogues(split)] for split in corpus.splits}


def sizes(corpus):
    return {split: len(dialogues) for split, dialogues in by_split(corpus).items()}


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (1, {"train": 1}),
        (2, {"train": 1, "validation": 1}),
        (3, {"train": 1, "validation": 1, "test": 1}),
        (200, {"train": 180, "validation": 10, "test": 10}),
    ],
)
def test_split_sizes(count, expected):
    assert sizes(open_corpus(chats(count))) == expected


def test_duplicates_stay_together_and_order_is_irrelevant():
    dialogues = chats(100) + [[turn.upper() + "!" for turn in turns] for turns in chats(100)]
    first = by_split(open_corpus(dialogues))
    for members in first.values():
        assert 2 * len({turns[0].lower().rstrip("!") for turns in members}) == len(members)
    random.Random(0).shuffle(dialogues)
    second = by_split(open_corpus(dialogues))
    assert all(set(first[split]) == set(second[split]) for split in first)


def test_validation_is_carved_from_train_and_test_is_untouched(save):
    save(tabs(chats(40)), "d/train.tsv")
    corpus = open_corpus(save(tabs(chats(7, "t")), "d/test.tsv").parent)
    assert sizes(corpus) == {"train": 38, "validation": 2, "test": 7}


def test_a_lone_held_out_file_is_answered_whole_and_can_be_trained_on(save):
    path = save(tabs(chats(40)), "dialogues_test.txt")
    corpus = open_corpus(path)
    assert (corpus.splits, len(corpus.contexts())) == (("test",), 80)
    assert sizes(corpus.for_training()) == {"train": 36, "validation": 2, "test": 2}
    assert corpus.for_training().fingerprint == open_corpus(path, CorpusOptions(resplit=True)).fingerprint
    assert len(open_corpus(save(tabs(chats(40)), "valid.txt")).contexts()) == 80
    assert open_corpus(save(tabs(chats(40)), "train.txt")).splits == ("train", "validation", "test")


def test_a_missing_split_is_an_error_that_lists_the_others():
    with pytest.raises(BodebError, match="no test replies; it has train and validation"):
        open_corpus({"train": chats(5), "dev": chats(2, "v")}).contexts()


def test_the_whole_corpus_beside_its_splits_is_not_trained_on(save, caplog):
    for name, dialogues in {"train": chats(5), "val": chats(2, "v"), "all": chats(5) + chats(2, "v")}.items():
        path = save(tabs(dialogues), f"d/{name}.txt")
    assert sizes(open_corpus(path.parent)) == {"train": 5, "validation": 2}
    assert "7 conversations outside" in caplog.text


def test_an_episode_called_the_test_is_not_a_split(save):
    for name in ("pilot", "the_test", "the_party", "finale"):
        path = save(tabs(chats(10, name)), f"d/{name}.txt")
    assert sizes(open_corpus(path.parent)) == {"train": 36, "validation": 2, "test": 2}


def test_samples_are_nested_and_in_corpus_order():
    corpus = open_corpus({"test": chats(60)})
    everything = corpus.contexts()
    assert [(one.turns, one.reference) for one in everything] == [
        (tuple(turns[:at]), turns[at]) for turns in chats(60) for at in (1, 2)
    ]
    small, large = corpus.contexts(limit=10), corpus.contexts(limit=50)
    assert (len(small), len(large)) == (10, 50)
    assert set(small) < set(large)
    assert large == [one for one in everything if one in large] != everything[:50]
    assert corpus.contexts(limit=999) == everything


def test_repeated_ids_are_made_unique():
    corpus = open_corpus({"test": [{"id": "x", "turns": turns} for turns in chats(3)]})
    assert [one.id for one in corpus.dialogues("test")] == ["x", "x#2", "x#3"]


def script(length, cast=("Ann", "Bob", "Cy")):
    return "name,line\n" + "".join(f"{cast[at % len(cast)]},Line {at}.\n" for at in range(length))


def test_one_long_script_trains_one_character(save):
    path = save(script(600), "script.csv")
    corpus = open_corpus(path, CorpusOptions(speaker="bOB"))
    assert corpus.splits == ("train", "validation", "test")
    replies = [int(one.reference[5:-1]) for split in corpus.splits for one in corpus.contexts(split)]
    assert {line % 3 for line in replies} == {1}
    assert len(set(replies)) == 190  # Ten of Bob's 200 lines open a scene, so nothing precedes them.
    assert by_split(corpus) == by_split(open_corpus(path))
    assert sizes(open_corpus(path, CorpusOptions(scene_turns=0))) == {"train": 1}


def test_a_rare_speaker_is_in_every_split():
    dialogues = [[f"Ann: Line {at}.", f"{'Cy' if at < 3 else 'Bob'}: Yes."] for at in range(200)]
    assert sizes(open_corpus(dialogues, CorpusOptions(speaker="Cy"))) == {
        "train": 1,
        "validation": 1,
        "test": 1,
    }


@pytest.mark.parametrize(("speaker", "replies"), [("second", (1, 3)), ("first", (2, 4)), ("gpt", (1, 3))])
def test_speakers_by_position(speaker, replies, read):
    assert read([list("abcde")], speaker=speaker)[0].replies == replies


def test_an_unknown_speaker_gets_a_suggestion(save):
    with pytest.raises(BodebError, match="Did you mean Bob"):
        open_corpus(save(script(30)), CorpusOptions(speaker="Bobb"))


def test_leaks_match_a_plain_search():
    pick = random.Random(1)
    words = [f"w{at}" for at in range(40)]
    train = [pick.choices(words, k=pick.randint(2, 6)) for _ in range(150)]
    test = [[word.upper() + " ?" for word in pick.choices(words, k=4)] for _ in range(60)]
    pairs = {(turns[at - 1], turns[at]) for turns in train for at in range(1, len(turns))}
    plain = [[re.sub(r"\W", "", turn).lower() for turn in turns] for turns in test]
    clean = [
        (str(number), at)
        for number, turns in enumerate(plain, 1)
        for at in (1, 2, 3)
        if (turns[at - 1], turns[at]) not in pairs
    ]
    source = {"train": train, "validation": chats(1), "test": test}
    excluded = open_corpus(source, CorpusOptions(exclude_leaks=True))
    assert [(one.dialogue_id, len(one.turns)) for one in excluded.contexts()] == clean
    assert set(excluded.contexts(limit=9)) < set(excluded.contexts())


def test_the_fingerprint_follows_content_and_options_but_not_the_path(save):
    text = tabs(chats(9))
    first = open_corpus(save(text, "a.txt")).fingerprint
    assert open_corpus(save(text.encode("utf-16"), "b/c.tsv")).fingerprint == first
    assert open_corpus(save(text + "x\ty\n", "a.txt")).fingerprint != first
    assert open_corpus(save(text, "a.txt"), CorpusOptions(speaker="second")).fingerprint != first


def test_a_second_open_reads_nothing_and_warns_again(save, monkeypatch, caplog):
    text = tabs(chats(11)) + "alone\n"
    first = by_split(open_corpus(save(text, "a.txt")))
    monkeypatch.setattr(formats, "read", None)
    caplog.clear()
    assert by_split(open_corpus(save(text, "a.txt"))) == first
    assert "a.txt, line 12" in caplog.messages[-1]


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda folder: os.truncate(folder / "pairs.bin", 3)])
def test_a_damaged_cache_is_rebuilt(damage, save):
    path = save(tabs(chats(12)))
    corpus = open_corpus(path)
    before = by_split(corpus)
    damage(corpus.store.folder)
    assert by_split(open_corpus(path)) == before


def test_datasets_and_data_frames(turns, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    table = datasets.Dataset.from_list([{"dialog": one} for one in chats(4)])
    both = datasets.DatasetDict(train=table, test_sft=table.select([0]))
    assert turns(table) == turns(table.to_pandas()) == chats(4)
    both.save_to_disk(tmp_path / "saved")
    asked = []
    monkeypatch.setattr(datasets, "load_dataset", lambda *names: asked.append(names) or both)
    for source in (both, tmp_path / "saved", "someone/chats:small"):
        assert sizes(open_corpus(source)) == {"train": 3, "validation": 1, "test": 1}
    assert asked == [("someone/chats", "small")]


@pytest.mark.parametrize("source", ["missing.csv", "nowhere/chats.jsonl", "", Path("a/b"), "x" * 5000])
def test_a_mistyped_path_is_not_taken_for_a_dataset(source):
    with pytest.raises(BodebError, match=r"no such file or folder\. A corpus is"):
        open_corpus(source)


@pytest.mark.parametrize("source", [None, 3, [], {}, [3, 4], [["alone"]], {"train": "text"}])
def test_python_values_that_hold_no_corpus(source):
    with pytest.raises(BodebError):
        open_corpus(source)


def test_bad_lines_are_counted_until_they_are_most_of_the_file(save, caplog):
    good = [json.dumps(turns) for turns in chats(4)]
    assert sum(sizes(open_corpus(save("\n".join(['["cut sh', *good, "", "oops"])))).values()) == 4
    assert re.search(r"not valid JSON: 2 \(.*line 1; .*line 7\)", caplog.text)
    with pytest.raises(BodebError, match=r"line 5: .* 6 of 10 records"):
        open_corpus(save("\n".join(good + ["{oops"] * 6)))


def test_bad_rows_are_counted_until_they_are_most_of_the_table(save, caplog):
    open_corpus(save(script(4) + "cut off\nAnn,\n"))
    assert re.search(r"too few cells: 1 \(.*line 6\)", caplog.text)
    assert re.search(r"no text: 1 \(.*line 7\)", caplog.text)
    with pytest.raises(BodebError, match="6 of 10 records"):
        open_corpus(save(script(4) + "cut off\n" * 6))


def test_dialogues_can_be_filtered_and_opened_again(save, read):
    dialogues = read(save(script(100)), speaker="Bob")[1:]
    assert read(dialogues) == dialogues
