import csv
import io
import json
import subprocess
import sys

import pytest

import bodeb
from bodeb.cli.main import main
from bodeb.scoring.replies import as_replies, read_replies
from bodeb.scoring.reply import Reply, ReplyLayout
from bodeb.support.errors import BodebError

RECORDS = [
    {"context": ["Hi, Zoë.", 'Say "when"; then stop.'], "response": "Café? It’s 5 €.", "reference": "When."},
    {"context": ["Your number?"], "response": "007", "reference": "NA"},
    {"context": ["Well?"], "response": "", "reference": "null"},
]
EXPECTED = [Reply(tuple(each["context"]), each["response"], (each["reference"],)) for each in RECORDS]
JSON_LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in RECORDS)


def table(delimiter=",", header=("context", "response", "reference"), join=json.dumps):
    text = io.StringIO()
    rows = ([join(each["context"]), each["response"], each["reference"]] for each in RECORDS)
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


FILES = {
    "lines.jsonl": JSON_LINES,
    "crlf_and_blanks.txt": "\r\n" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "list.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"data": RECORDS}),
    "commas.csv": table(),
    "titled.csv": "Run 3;;\n;;\n" + table(";", (" Context ", "MODEL Response", "Gold")) + ";;\n",
    "pandas.csv": table(join=repr),
    "tabs.tsv": table("\t", join=" __eou__ ".join),
    "line_breaks.txt": table(join="\n".join),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(saved, name, encoding):
    assert read_replies(saved(name, FILES[name], encoding)) == EXPECTED


def test_other_keys_ride_along():
    record = {"context": "Hi", "response": "Yo", "reference": ["a", "b"], "dialogue_id": 0, "seed": 3}
    (reply,) = as_replies([record | {"finish_reason": "stop", "system": "Be brief."}])
    assert reply == Reply(("Hi",), "Yo", ("a", "b"), "0", "stop", "Be brief.")
    assert reply.extra == {"seed": 3}


def test_chat_messages_numbered_references_and_half_an_emoji():
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    record = {"messages": messages, "output": "Yo \ud83d", "ref_2": "b", "ref_1": "a", "ref_3": ""}
    assert as_replies([record]) == [Reply(("Hi",), "Yo \ufffd", ("a", "b"))]


def test_parallel_files_keep_empty_replies_and_odd_line_breaks(saved):
    layout = ReplyLayout(
        contexts=saved("c.txt", "a ||| b\nc\nd\n\n"),
        references=[saved("r1.txt", "x\ny\nz"), saved("r2.txt", "w\n\n\n")],
    )
    assert read_replies(saved("h.txt", "Answer\none\u2028line\n\n"), layout) == [
        Reply(("a", "b"), "Answer", ("x", "w")),
        Reply(("c",), "one\u2028line", ("y",)),
        Reply(("d",), "", ("z",)),
    ]


def test_a_lone_text_file_counts_blank_lines_except_at_its_end(saved):
    assert [reply.response for reply in read_replies(saved("h.txt", "a\n\nb\n \n\n"))] == ["a", "", "b"]


@pytest.mark.parametrize("count", [1, 3])
def test_parallel_files_that_do_not_line_up_are_refused_with_the_counts(saved, count):
    with pytest.raises(BodebError, match=rf"h\.txt has {count} replies; .*c\.txt has 2 lines"):
        read_replies(saved("h.txt", "yes\n" * count), ReplyLayout(contexts=saved("c.txt", "a\nb\n")))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cut.jsonl", JSON_LINES[:-9], "line 3: .*not valid JSON"),
        ("first.jsonl", "oops\n" + JSON_LINES, "line 1: .*not valid JSON"),
        ("key.jsonl", JSON_LINES + '{"text": "x"}', "line 4: .*--response-column"),
        ("null.jsonl", '{"response": null}', "line 1: the reply must be text"),
        ("bare.jsonl", JSON_LINES + '"text"', "line 4: .*bare text"),
        ("empty.jsonl", "\n", "holds no replies"),
        ("header.csv", "context,response\n", "holds no replies"),
        ("headless.csv", "Hi,Hello\n", "--response-column"),
        ("two.csv", "response,output\na,b\n", "'response' or 'output'"),
        (
            "three.jsonl",
            '{"response": "a", "prediction": "b", "reference": "c"}',
            "'response' or 'prediction'",
        ),
        ("ragged.csv", "context,response\nHi,Well, hello\n", "line 2: .*more cells than the header"),
    ],
)
def test_bad_files_name_the_place_and_the_fix(saved, name, text, message):
    with pytest.raises(BodebError, match=f"{name}.*{message}"):
        read_replies(saved(name, text))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("both.jsonl", '{"context": ["a", "b"], "response": "human", "prediction": "model"}'),
        ("label.jsonl", '{"prompt": ["a", "b"], "predict": "model", "label": "human"}'),
        ("numbered.csv", "response,context,context/0,generated\nhuman,b,a,model\n"),
        ("numpy.csv", "context,reference,response\n['a' 'b'],human,model\n"),
    ],
)
def test_the_models_reply_is_scored_and_the_key_is_named(saved, name, text, caplog):
    caplog.set_level("INFO", "bodeb")
    assert read_replies(saved(name, text)) == [Reply(("a", "b"), "model", ("human",))]
    assert "; response = " in caplog.text


def test_named_columns(saved):
    layout = ReplyLayout(response_column="Prediction", reference_column="response", turn_separator="<s>")
    path = saved("two.csv", "context,response,prediction\nx<s>y,a,b\n")
    assert read_replies(path, layout) == [Reply(("x", "y"), "b", ("a",))]


def test_the_command_prints_json_and_writes_a_line_a_reply_without_torch(saved, tmp_path):
    program = (
        "import sys; from bodeb.cli.main import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    arguments = ["evaluate", saved("r.jsonl", JSON_LINES), "--metrics", "words", "--json", "--per-reply", "p"]
    run = subprocess.run(
        [sys.executable, "-c", program, *arguments], cwd=tmp_path, capture_output=True, check=True
    )
    metrics = json.loads(run.stdout)["metrics"]
    rows = [json.loads(line) for line in (tmp_path / "p").read_text().splitlines()]
    assert (metrics["dist1"], metrics["mattr"]) == (1, None)
    assert [list(row) for row in rows] == [list(metrics)] * 3
    assert [row["length"] for row in rows] == [3, 1, 0]


def test_the_command_never_writes_over_its_input(saved, capsys):
    path = saved("r.jsonl", JSON_LINES)
    with pytest.raises(SystemExit):
        main(["evaluate", str(path), "--metrics", "dist1", "--per-reply", str(path)])
    assert "being read" in capsys.readouterr().err
    assert path.read_text("utf-8") == JSON_LINES


def generated(count, draws=1, **more):
    records = (
        {"run": "r", "context": [f"Q{at // draws}"], "response": "A", "draw": at % draws}
        for at in range(count)
    )
    return "".join(json.dumps(record | more) + "\n" for record in records)


@pytest.mark.parametrize(
    ("text", "message"), [(generated(4, lines=6), "4 of 6 replies"), (generated(5, draws=3), "fewer draws")]
)
def test_a_half_written_file_is_neither_scored_nor_compared(saved, text, message):
    half, whole = saved("half.jsonl", text), saved("whole.jsonl", generated(6, draws=3))
    for attempt in (lambda: bodeb.evaluate(half, "dist1"), lambda: bodeb.compare([whole, half], "dist1")):
        with pytest.raises(BodebError, match=rf"half\.jsonl is half written: .*{message}.*bodeb generate"):
            attempt()


def test_the_count_of_lines_is_no_metric_unless_it_is_the_users(saved):
    with pytest.raises(BodebError, match="no metric 'lines'"):
        bodeb.evaluate(saved("whole.jsonl", generated(6, lines=6)), "lines")
    assert bodeb.evaluate(saved("poems.jsonl", '{"response": "Roses.", "lines": 14}'), "lines").metrics == {
        "lines": 14
    }
