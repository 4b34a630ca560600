"""Prompts alone as an input, and the data set that comes back."""

import csv
import gzip
import io
import json
import os
import re
import subprocess
import sys
import threading

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.corpus.prompts import Asked, read_prompts
from bodeb.corpus.sources.files import resolve
from bodeb.scoring.replies import read_replies
from bodeb.support.errors import BodebError
from bodeb.support.spreadsheet import escaped, unescaped

A, B = "Name a fruit, any fruit.", "Mail ann@example.org a joke."


def asked(source, certain=False, **options):
    return read_prompts(source, CorpusOptions(**options), certain=certain)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def chat(*said):
    return {"messages": [{"role": role, "content": text} for role, text in said]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", f"{A}\r\n\r\n {B}\r\n{A}"),
        ("p.txt.gz", gzip.compress(f"{A}\n{B}\n{A}\n".encode(), mtime=0)),
        ("p.csv", f'prompt\n"{A}"\n{B}\n{A}\n'),
        ("p.tsv", f"Question\n{A}\n{B}\n{A}\n"),
        ("p.jsonl", lines({"prompt": A}, {"instruction": B}, {"text": A})),
        ("p.jsonl", lines(*(chat(("user", text)) for text in (A, B, A)))),
        ("p.json", json.dumps([A, B, A], indent=1)),
        ("p.json", json.dumps({"prompts": [A, B, A]})),
    ],
)
def test_prompts_keep_their_order_repeats_and_details(name, content, save, tmp_path, monkeypatch):
    monkeypatch.setenv("BODEB_CACHE", str(tmp_path / "cache"))
    assert asked(save(content, name)) == asked([A, B, A]) == [Asked((text,), None, {}) for text in (A, B, A)]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    "prompts",
    [
        ["Tell a joke."],
        ["Translate: good morning", "Tell a joke.", "Summarise: it rained", "Name a bird."],
        ["Hi, where is my order?", "Hello, can I pay later?", "Hi, is it in stock?", "Hello, who is this?"],
        ["Text, call or write?", "1 apple or 2?", '"Quote" me something.'],
    ],
)
def test_prompts_with_colons_and_commas_are_no_transcript_or_table(prompts, save):
    assert [each.turns[0] for each in asked(save("\n".join(prompts)))] == prompts


@pytest.mark.parametrize(
    "column", ["label", "role", "id", "split", "rating", "reference", "speaker", "source"]
)
@pytest.mark.parametrize("name", ["p.csv", "p.jsonl", "p.parquet", "p.xlsx"])
def test_other_columns_are_carried_exactly(name, column, tmp_path):
    values = [0, False] if name == "p.jsonl" else ["007", "test"]
    rows = [{column: value, "prompt": A, "system": "Be brief."} for value in values]
    write(tmp_path / name, rows)
    found = asked(tmp_path / name)
    assert found == asked(rows) == [Asked((A,), "Be brief.", {column: value}) for value in values]
    assert [type(each.carried[column]) for each in found] == [*map(type, values)]


def test_a_title_above_the_header_and_a_table_with_none(save):
    expected = [Asked((A,), None, {"label": "x"})]
    assert asked(save(f"Prompts\n\nprompt;label\n{A};x\n", "p.csv")) == expected
    assert asked(save(f'"{A}",x\n', "p.csv"), columns="prompt,label") == expected
    assert asked(save(f"ask\tlabel\n{A}\tx\n"), prompt_column="ask") == expected


def test_a_conversation_that_ends_on_the_users_turn():
    record = chat(("system", "Be brief."), ("user", "Hi."), ("assistant", "Hello."), ("user", A)) | {"n": 1}
    assert asked([record]) == [Asked(("Hi.", "Hello.", A), "Be brief.", {"n": 1})]
    mixed = [record, chat(("user", B), ("assistant", "No."))]
    assert asked(mixed) is None
    assert asked(mixed, certain=True)[1] == Asked((B,), None, {})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "Ann: Hi.\nBob: Hello.\n"),
        ("c.txt", "Hi . __eou__ Hello . __eou__\n"),
        ("c.txt", "Hi.\tHello.\nQuestion?\tYes.\n"),
        ("c.txt", "1/2/24, 9:15 PM - Ann: Hi.\n1/2/24, 9:16 PM - Bob: Hello.\n"),
        ("c.csv", "speaker,text\nAnn,Hi.\nBob,Hello.\n"),
        ("c.csv", "conv_id,prompt,speaker,utterance\n1,Rain,A,Hi.\n1,Rain,B,Hello.\n"),
        ("c.txt", 'dialogue\n"A: Hi. B: Hello."\n'),
        ("c.csv", "question,answer\nWho?,Darwin\n"),
        ("c.jsonl", lines({"prompt": A, "completion": "Fig."})),
        ("c.jsonl", lines({"text": "User: Hi.\nAssistant: Hello."})),
        ("c.jsonl", lines({"messages": ["Hi.", "Hello."]})),
        ("c.jsonl", lines({"prompt": A} | chat(("user", A), ("assistant", "Fig.")))),
        ("c.json", json.dumps([["Hi.", "Hello."]])),
    ],
)
def test_a_corpus_is_not_prompts(name, content, save):
    assert asked(save(content, name)) is None


def test_flags_settle_a_doubt(save):
    assert asked(save(f"{A}\n{B}\n"), format="lines") is None
    assert asked(save("Poem: rain\nJoke: cats\n"), certain=True)[1].turns == ("Joke: cats",)
    assert asked([{"question": "Who?", "answer": "Darwin"}], certain=True)[0].carried == {"answer": "Darwin"}


@pytest.mark.parametrize(
    ("name", "content"),
    [("p.csv", "prompt,label\nHi.,a\n,b\n"), ("p.jsonl", lines(*[{"prompt": A}] * 2) + '{"pro')],
)
def test_no_prompt_is_lost_without_a_word(name, content, save):
    with pytest.raises(BodebError, match=f"{name}, line 3: "):
        asked(save(content, name))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_corpus_in_a_pipe_survives_the_look(tmp_path, turns):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=("Ann: Hi.\nBob: Hello.\n",), daemon=True).start()
    assert asked(source := resolve(pipe)) is None
    assert turns(source) == [["Hi.", "Hello."]]


@pytest.mark.parametrize(
    ("name", "content"),
    [("p.txt", f"{A}\n{B}\n"), ("p.csv", f"prompt\n{B}\n"), ("p.jsonl", lines(chat(("user", A))))],
)
def test_training_on_prompts_points_to_generate(name, content, save):
    with pytest.raises(BodebError, match=r"holds only prompts.*`bodeb generate"):
        open_corpus(save(content, name))


def test_reading_prompts_imports_no_torch():
    program = "import sys, bodeb.corpus.prompts; assert not {'torch', 'transformers'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("'=1", "''=1"),
        ("-5", "-5"),
        ("'-5", "''-5"),
        ("- a", "'- a"),
        ("'Tis", "'Tis"),
        ("  =1", "'  =1"),
        ("＠a", "'＠a"),
        (" a", " a"),
    ],
)
def test_the_escape_for_spreadsheets(text, cell):
    assert (escaped(text), unescaped(cell)) == (cell, text)


def write(path, rows):
    def cell(value):
        if isinstance(value, bool | list):
            return json.dumps(value)
        return f"'{value}" if isinstance(value, str) and re.match(r"'*[=+\-@\t\r](?!5$)", value) else value

    table = [[*map(cell, row)] for row in (rows[0], *(row.values() for row in rows))]
    if path.suffix == ".jsonl":
        path.write_text(lines(*rows))
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in table:
            book.active.append(row)
        book.save(path)
    else:
        csv.writer(text := io.StringIO()).writerows(table)
        path.write_bytes(text.getvalue().encode())
    return path


RESPONSES = [
    "NA",
    "null",
    "=1+1",
    "'=x",
    "-5",
    "007",
    '{"a": [1, "b"]}',
    '["x", "y"]',
    "A: one\nB: two",
    'a, "b"',
]
RESPONSES += ["café __eou__ tea", '{\n{"k": 1}\n{"k": 2}', "response"]
PROMPTS = [["=Hi.", "Hello.", "Go on:\n1\t2"], ['["a list?"]']]


def data_set(carried, responses=RESPONSES):
    return [
        {
            "prompt": PROMPTS[at % 2][-1],
            "response": text,
            "system": "Brief",
            "context": PROMPTS[at % 2],
            **carried,
        }
        | {"draw": at // 2, "confidence": None, "abstained": False, "repeat": False, "decoder": "lists"}
        | {
            "finish_reason": "stop",
            "dropped_turns": 0,
            "prompt_id": at % 2,
            "lines": len(responses),
            "run": "0" * 16,
        }
        for at, text in enumerate(responses)
    ]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
@pytest.mark.parametrize(
    "carried",
    [
        {"label": 0, "id": 1, "-x": "@y"},
        {"label": False, "reference": "Another.", "prediction": "negative"},
        {"speaker": "Ann", "role": "system", "text": "x", "split": "test", "conversation_id": 1, "rating": 0},
        {"type": "message", "ts": "1", "text": "x", "rejected": "y", "answer": 0, "ref_1": "z"},
    ],
    ids=lambda carried: next(iter(carried)),
)
def test_a_data_set_reads_back_whatever_it_carries(suffix, carried, tmp_path, read):
    path = write(tmp_path / f"data{suffix}", data_set(carried))
    expected = [(*PROMPTS[at % 2], text) for at, text in enumerate(RESPONSES)]
    assert [(each.turns, each.system, each.replies) for each in read(path)] == [
        (turns, "Brief", (len(turns) - 1,)) for turns in expected
    ]
    assert open_corpus(path).splits == ("train", "validation", "test")
    replies = read_replies(path)
    assert [(*each.context, each.response) for each in replies] == expected
    assert replies[0].extra.get("-x") == carried.get("-x")
    assert asked(path) is None


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_scoring_keeps_a_rows_spaces_and_refuses_half_a_file(suffix, tmp_path, caplog):
    responses = [" a\r\nb ", "", "\tc", "d"]
    path = write(tmp_path / f"data{suffix}", data_set({}, responses))
    assert [reply.response for reply in read_replies(path)] == responses
    with pytest.raises(BodebError, match="half written: it has 3 of 4"):
        read_replies(write(path, data_set({}, responses)[:3]))
    open_corpus(path)
    assert "half-written" in caplog.text


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_training_gets_each_row_as_it_is_but_for_private_details(suffix, tmp_path, turns):
    responses = [" a\r\nb ", "\tc\n", "<think>Hm.</think> e\u0301", " 4242 4242 4242 4242 "]
    found = turns(write(tmp_path / f"data{suffix}", data_set({}, responses)))
    assert [each[-1] for each in found] == [*responses[:3], " [card] "]


def test_another_tools_apostrophe_is_text(save):
    assert read_replies(save("prompt,response\nSum?,'=1+1\n", "other.csv"))[0].response == "'=1+1"


def test_the_fence_around_a_pasted_table_is_no_prompt(save):
    assert asked(save("```csv\nprompt,label\nHi.,a\n```\n", "p.csv")) == [
        Asked(("Hi.",), None, {"label": "a"})
    ]
