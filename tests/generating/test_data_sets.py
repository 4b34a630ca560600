"""Prompts in, rows out: in each format, read back by other readers, and resumed from anywhere."""

import csv
import json
import time
from pathlib import Path

import datasets
import forks
import pytest
from pyarrow import parquet

import bodeb
from bodeb.cli.main import main
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.scoring.replies import read_replies

FORMATS = pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
PROMPTS = ["Ask about a refund.", 'Complain, "loudly".', "Demande: où est mon colis ?"]
AWKWARD = [
    'She said "no",\nand left.',
    "=SUM(A1:A9)",
    "'=quoted already",
    "雨\u2028雪 🙂",
    "a\r\nb\rc",
    "@me",
    "-5",
]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def word(number):
    """Each number has its own, which no stemmer takes for another's."""
    return "".join("bdfgklmprt"[int(digit)] + "o" for digit in f"{number:03}") + "x"


def numbered(asked):
    """No two replies share a content word."""
    return f"{word(100 * PROMPTS.index(asked.turns[-1]) + asked.draw).title()}."


def every_reply(draws):
    return [
        (prompt, draw, f"{word(100 * at + draw).title()}.")
        for at, prompt in enumerate(PROMPTS)
        for draw in range(draws)
    ]


def rows(out):
    """By readers that are not ours."""
    if str(out).endswith(".parquet"):
        return parquet.read_table(out).to_pylist()
    with Path(out).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file) if str(out).endswith(".csv") else map(json.loads, file))


def replies(out):
    return [(row["prompt"], int(row["draw"]), row["response"]) for row in rows(out)]


def write_csv(path, table):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(table)


def test_prompts_come_as_lines_a_table_json_lines_or_a_list(scripted):
    Path("in.txt").write_text("\n".join(PROMPTS) + "\n\n", encoding="utf-8")
    write_csv("in.csv", [["prompt"], *([each] for each in PROMPTS)])
    Path("in.jsonl").write_text("".join(json.dumps({"prompt": each}) + "\n" for each in PROMPTS))
    chats = [[{"role": "user", "content": each}] for each in PROMPTS]
    for number, source in enumerate(["in.txt", "in.csv", "in.jsonl", PROMPTS, chats]):
        assert replies(bodeb.generate(scripted(numbered), source, f"{number}.jsonl", draws=2)) == every_reply(
            2
        )


@FORMATS
def test_other_columns_are_carried_and_each_prompt_has_its_own_system(scripted, ending):
    table = [
        ["label", "prompt", "system", "draw"],
        ["refund", "One?", "Be Ann.", "x"],
        ["007", "Two?", "", "y"],
    ]
    write_csv("in.csv", table)
    model = scripted(lambda asked: f"{asked.system} {asked.draw}")
    found = rows(bodeb.generate(model, "in.csv", f"out.{ending}", draws=2, mean=True))
    assert [(row["label"], row["input_draw"], row["prompt"], row["response"]) for row in found] == [
        ("refund", "x", "One?", "Be Ann. 0"),
        ("refund", "x", "One?", "Be Ann. 1"),
        ("007", "y", "Two?", "None 0"),
        ("007", "y", "Two?", "None 1"),
    ]


def test_a_limit_takes_the_same_prompts_in_order_under_any_seed(scripted):
    prompts, model = [f"Prompt {number:02}?" for number in range(40)], scripted(lambda _: "Yes.")
    one, other = (
        [row["prompt"] for row in rows(bodeb.generate(model, prompts, f"{seed}.csv", limit=9, seed=seed))]
        for seed in (0, 1)
    )
    assert one == other == sorted(set(one)) != prompts[:9]
    assert len(one) == 9


@FORMATS
@pytest.mark.parametrize(
    "labels", [[0, 1], ["bad", "train"], [{}, {}], [{"a": 1}, {"b": [2]}], [None, 2.5], [1, "x"]], ids=str
)
def test_every_reader_gets_every_row_back(scripted, ending, labels):
    prompts = [{"prompt": prompt, "label": label} for prompt, label in zip(PROMPTS, labels, strict=False)]
    model = scripted(lambda asked: AWKWARD[asked.draw])
    out = bodeb.generate(model, prompts, f"out.{ending}", draws=len(AWKWARD), mean=True)
    expected = [(prompt, text) for prompt in PROMPTS[:2] for text in AWKWARD]
    assert [(*each.context, each.response) for each in read_replies(out)] == expected
    assert bodeb.evaluate(out, ["length"]).count == len(expected)
    corpus = open_corpus(out, CorpusOptions())
    read = [tuple(each.turns) for split in corpus.splits for each in corpus.dialogues(split)]
    assert sorted(read) == sorted(expected)


@FORMATS
def test_datasets_opens_the_result(scripted, ending, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    prompts = [{"prompt": prompt, "label": at} for at, prompt in enumerate(PROMPTS)]
    texts = [AWKWARD[0], AWKWARD[3]]
    out = bodeb.generate(
        scripted(lambda asked: texts[asked.draw]), prompts, f"out.{ending}", draws=2, mean=True
    )
    kind = ending.removesuffix("l")
    found = datasets.load_dataset(kind, data_files=str(out), split="train", cache_dir=str(tmp_path / "cache"))
    assert [(row["prompt"], row["label"], row["response"]) for row in found] == [
        (prompt, at, text) for at, prompt in enumerate(PROMPTS) for text in texts
    ]


def test_no_cell_of_a_csv_starts_a_formula(scripted):
    prompts = [{"prompt": "=1+1", "label": "+A1"}]
    out = bodeb.generate(scripted(lambda asked: AWKWARD[asked.draw]), prompts, "out.csv", draws=7, mean=True)
    found = rows(out)
    assert {(row["prompt"], row["label"]) for row in found} == {("'=1+1", "'+A1")}
    assert [found[at]["response"] for at in (1, 2, 5, 6)] == [
        "'=SUM(A1:A9)",
        "''=quoted already",
        "'@me",
        "-5",
    ]


@FORMATS
def test_unique_writes_no_repeat_and_never_pads(scripted, ending, monkeypatch, capsys):
    def script(asked):
        """The first prompt never runs dry, the second has two replies, and the third only the first's first."""
        numbers = [asked.draw // 2, 500 + asked.draw % 2, 0]
        return f"{word(numbers[PROMPTS.index(asked.turns[-1])]).title()}."

    monkeypatch.setattr("bodeb.jobs.generate.generate.load_replier", lambda *_: scripted(script)._replier)
    Path("in.txt").write_text("\n".join(PROMPTS), encoding="utf-8")
    for _ in range(2):
        main(["generate", "model", "in.txt", "--out", f"out.{ending}", "--draws", "5", "--unique"])
        found, printed = replies(f"out.{ending}"), capsys.readouterr().out
        assert len({text for *_, text in found}) == len(found)
        draws = [[draw for prompt, draw, _ in found if prompt == each] for each in PROMPTS]
        assert draws[:2] == [[0, 1, 2, 3, 4], [0, 1]]
        assert draws[2] in ([], [0])  # whichever prompt comes to that reply first has it
        assert "repeats dropped" in printed
        assert f"3 short: {PROMPTS[1]}" in printed
        assert f"{5 - len(draws[2])} short: {PROMPTS[2]}" in printed
        assert bodeb.evaluate(f"out.{ending}", ["length"]).count == len(found)


def test_without_unique_a_repeat_is_written_and_marked(scripted):
    out = bodeb.generate(scripted(lambda asked: word(asked.draw % 2)), PROMPTS[:1], "out.jsonl", draws=4)
    assert [row["repeat"] for row in rows(out)] == [False, False, True, True]


@pytest.mark.parametrize("settings", [{"mean": True}, {"paper": True}, {"variety": 0}], ids=str)
def test_unique_needs_the_varied_decoder(scripted, settings):
    with pytest.raises(bodeb.BodebError, match="needs the varied decoder"):
        bodeb.generate(scripted(numbered), PROMPTS, "out.csv", unique=True, **settings)


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_a_file_cut_at_any_byte_resumes_to_the_same_bytes(scripted, ending):
    model, out = scripted(lambda asked: AWKWARD[3 * asked.draw]), Path(f"out.{ending}")
    whole = bodeb.generate(model, PROMPTS[1:], out, draws=2, mean=True).read_bytes()
    assert len(rows(out)) == 4
    # A JSON line is whole or not, so its first bytes and its last stand for the rest.
    for size in range(len(whole) + 1):
        if ending == "csv" or size < 12 or b"\n" in whole[size - 3 : size + 3]:
            out.write_bytes(whole[:size])
            assert bodeb.generate(model, PROMPTS[1:], out, draws=2, mean=True).read_bytes() == whole, size


@FORMATS
@pytest.mark.parametrize("settings", [{}, {"mean": True}, {"unique": True}], ids=str)
def test_an_engine_that_dies_and_more_draws_lose_and_double_nothing(scripted, ending, settings):
    out = f"out.{ending}"
    for lasts in (0, 9):
        with pytest.raises(bodeb.BodebError, match="has died"):
            bodeb.generate(scripted(numbered, lasts), PROMPTS, out, draws=4, **settings)
    assert 0 < len(rows(next(Path().iterdir()))) < 12
    assert replies(bodeb.generate(scripted(numbered), PROMPTS, out, draws=4, **settings)) == every_reply(4)
    with pytest.raises(bodeb.BodebError, match="has died"):
        bodeb.generate(scripted(numbered, 8), PROMPTS, out, draws=7, **settings)
    for draws in (7, 2):
        assert replies(
            bodeb.generate(scripted(numbered), PROMPTS, out, draws=draws, **settings)
        ) == every_reply(7)
    assert [path.name for path in Path().iterdir()] == [out]


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_a_half_written_file_is_not_scored_as_whole(scripted, ending):
    with pytest.raises(bodeb.BodebError, match="has died"):
        bodeb.generate(scripted(numbered, 7), PROMPTS, f"out.{ending}", draws=4, mean=True)
    with pytest.raises(bodeb.BodebError, match="generate"):
        bodeb.evaluate(f"out.{ending}", ["length"])


def test_after_kill_9_the_same_command_ends_with_the_same_rows(base, tmp_path):
    Path("in.txt").write_text("".join(f"What is in box {number}?\n" for number in range(60)))
    command = [
        "generate",
        base("gpt2"),
        tmp_path / "in.txt",
        "--max-new-tokens=8",
        "--batch-size=2",
        "--device=cpu",
    ]
    process, out = forks.start(*command, "--out", tmp_path / "out.csv"), Path("out.csv")
    while not (out.exists() and out.stat().st_size):
        assert process.is_alive()
        time.sleep(0.002)
    process.kill()
    process.join()
    assert len(rows(out)) < 60
    for name in ("out.csv", "whole.csv"):
        main([*map(str, command), "--out", name])
    assert replies(out) == replies("whole.csv")
    assert len(rows(out)) == 60


@pytest.mark.parametrize("name", ["out", "out.json", "out.txt", "out.xlsx"])
def test_an_unknown_ending_is_refused_before_the_model_is_opened(name):
    with pytest.raises(bodeb.BodebError, match=r"\.jsonl, \.csv or \.parquet"):
        bodeb.generate("no-such-model", PROMPTS, name)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.parquet", "out.parquet.unfinished.jsonl"])
@pytest.mark.parametrize(
    "content", [b"notes", b'{"response": "Hi."}\n', b"prompt,response\r\nHi?,Hi.\r\n", b"\xff\xfe"]
)
def test_a_file_of_the_users_is_never_replaced(scripted, name, content, overwrite):
    Path(name).write_bytes(content)
    with pytest.raises(bodeb.BodebError, match="did not write this file"):
        bodeb.generate(
            scripted(numbered), PROMPTS, name.removesuffix(".unfinished.jsonl"), overwrite=overwrite
        )
    assert Path(name).read_bytes() == content


@FORMATS
def test_an_earlier_output_is_kept_when_it_is_the_input(scripted, ending):
    out = bodeb.generate(scripted(numbered), PROMPTS, f"out.{ending}")
    before = out.read_bytes()
    for source in (out, Path()):
        with pytest.raises(bodeb.BodebError, match="being read"):
            bodeb.generate(scripted(numbered), source, out, overwrite=True)
    assert out.read_bytes() == before


@FORMATS
def test_other_prompts_or_settings_never_join_a_file(scripted, ending):
    out = bodeb.generate(scripted(numbered), PROMPTS, f"out.{ending}")
    before = out.read_bytes()
    for prompts, settings in ((PROMPTS[::-1], {}), (PROMPTS, {"seed": 1}), (PROMPTS, {"system": "Be Ann."})):
        with pytest.raises(bodeb.BodebError, match="--overwrite"):
            bodeb.generate(scripted(numbered), prompts, out, **settings)
    assert out.read_bytes() == before
    assert replies(bodeb.generate(scripted(numbered), PROMPTS[:1], out, overwrite=True)) == every_reply(1)[:1]
