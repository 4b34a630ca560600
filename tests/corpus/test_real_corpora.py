import pytest

from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.corpus.audit import audit


@pytest.mark.parametrize(
    ("path", "records"),
    [
        ("empatheticdialogues", 19_532 + 2_770 + 2_547),
        ("movies/conversations.tsv", 8_025),
        ("formats/ubuntu_v2", 3 * 99),
        ("formats/cornell_one_film", 201),
        ("formats/dailydialog_validation.zip", 1_000),
        ("formats/empatheticdialogues_native_5_rows.zip", 3),
        ("formats/openai_messages.jsonl", 10),
        ("formats/personachat_valid.txt", 1_000),
        ("formats/sharegpt.json", 500),
        ("ratings/grade.jsonl", 1_200),
        ("ratings/dailydialog_plusplus_dev.jsonl", 1_028),
        ("replies/randomized_link_dailydialog.jsonl", 3_700),
    ],
)
def test_every_record_is_read_or_has_no_reply(path, records, shared_data):
    findings = audit(open_corpus(shared_data / path))
    assert {entry["reason"] for entry in findings["skipped"]} <= {"conversations with no reply"}
    skipped = sum(entry["count"] for entry in findings["skipped"])
    assert skipped <= 3
    assert sum(sizes["dialogues"] for sizes in findings["splits"].values()) + skipped == records


def test_two_copies_of_empathetic_dialogues_agree(shared_data, turns):
    def folded(path):
        return [[" ".join(turn.split()) for turn in one] for one in turns(shared_data / path)]

    assert folded("formats/empatheticdialogues_test_requoted.csv") == folded("empatheticdialogues/test.jsonl")


def test_dailydialog_and_its_leak(shared_data):
    corpus = open_corpus(shared_data / "dailydialog")
    assert [len(corpus.rows(split)) for split in corpus.splits] == [11_118, 1_000, 1_000]
    assert len(corpus.contexts()) == 6_740
    assert len(corpus.overlap("test", corpus.training_pairs)) == 1_622
    in_train = next(
        each for each in audit(corpus)["overlap"] if (each["split"], each["with"]) == ("test", "train")
    )
    assert in_train["dialogues"] == 149  # Two more have the same words, divided into other turns.
    test = open_corpus(shared_data / "dailydialog/dialogues_test.txt", CorpusOptions(speaker="second"))
    assert len(test.contexts()) == 3_700
