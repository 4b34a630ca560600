import json

import pytest

from bodeb.corpus import open_corpus
from bodeb.corpus.export import write_messages

STORY, WHO, WHERE = "Mia rowed to the island.", "Who rowed?", "Where to?"
ASKED = f"{STORY}\n\n{WHO}"
NAMES = ("Mia", "a girl")
SPANS = [{"text": name, "answer_start": 0} for name in NAMES]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"question": WHO, "answer": "Mia", "support": STORY}, [((WHO,), ("Mia",))]),
        ({"question": WHO, "answers": ["Mia", "a girl", "Mia"]}, [((WHO,), NAMES)]),
        ({"prompt": WHO, "answers": NAMES, "classes": [0, 1]}, [((WHO,), NAMES)]),
        ({"question": WHO, "answer": {"value": "Mia", "aliases": ["a girl"]}}, [((WHO,), NAMES)]),
        ({"context": STORY, "question": WHO, "answers": {"text": NAMES, "answer_start": [0, 0]}}, [((ASKED,), NAMES)]),
        (
            {"story": STORY, "turns": [{"question": WHO, "answers": NAMES}, {"question": WHERE, "answers": ["land"]}]},
            [((ASKED,), NAMES), ((ASKED, "Mia", WHERE), ("land",))],
        ),
        (
            {"version": "2", "data": [{"title": "Mia", "paragraphs": [{"context": STORY, "qas": [
                {"question": WHERE, "answers": []}, {"question": WHO, "answers": SPANS}]}]}]},
            [((ASKED,), NAMES)],
        ),
        ({"question": WHO, "distractor1": "Bo", "correct_answer": "Mia"}, [((WHO,), ("Mia",))]),
        (
            {"story": STORY, "questions": [{"input_text": WHO}], "answers": [{"input_text": "Mia"}],
             "additional_answers": {"0": [{"input_text": "a girl"}]}},
            [((ASKED,), NAMES)],
        ),
        ({"question": WHO, "response": "I think that Mia did.", "answer": "Mia"}, [((WHO,), ())]),
        ({"question": WHO, "answer": "It was Mia, as usual."}, [((WHO,), ())]),
    ],
)  # fmt: skip
def test_passages_are_asked_and_alternatives_stay_apart(record, expected, save, tmp_path):
    corpus = open_corpus(save(json.dumps(record)))
    write_messages(corpus, tmp_path / "out.jsonl")
    for opened in (corpus, open_corpus(tmp_path / "out.jsonl")):
        assert [(one.turns, one.answers) for one in opened.contexts("all")] == expected


def test_answers_printed_into_a_cell(save):
    [context] = open_corpus(save(f'context,question,answers\n{STORY},{WHO},"{list(NAMES)}"\n')).contexts(
        "all"
    )
    assert (context.turns, context.answers) == ((ASKED,), NAMES)


def test_answers_with_no_question_are_reported_and_not_read_as_turns(save, caplog):
    records = [{"answers": NAMES}, *[{"question": f"{WHO} {n}", "answers": NAMES} for n in range(3)]]
    corpus = open_corpus(save("\n".join(map(json.dumps, records))))
    assert [one.answers for one in corpus.contexts("all")] == [NAMES] * 3
    assert "unknown fields (answers)" in caplog.text
