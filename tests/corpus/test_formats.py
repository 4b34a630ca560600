"""Small files in the shapes that real corpora have. Nearly all hold the same two conversations."""

import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.corpus.formats import containers
from bodeb.corpus.sources import json_values
from bodeb.support.errors import BodebError

A, B, C, D = "Is it raining?", "Yes, a little.", "Any tea left?", "None at all."
BOTH = [[A, B], [C, D]]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def each(shape):
    return [shape(first, second) for first, second in BOTH]


def messages(first, second, role="role", text="content", names=("user", "assistant")):
    return [{role: names[0], text: first}, {role: names[1], text: second}]


RECORDS = {
    "openai": lambda a, b: {"messages": messages(a, b)},
    "content parts": lambda a, b: {
        "messages": messages([{"type": "text", "text": a}, {"type": "image_url", "image_url": {}}], b)
    },
    "gemini": lambda a, b: {
        "contents": messages([{"text": a}], [{"text": b}], text="parts", names=("user", "model"))
    },
    "sharegpt": lambda a, b: {"id": a, "conversations": messages(a, b, "from", "value", ("human", "gpt"))},
    "bare messages": messages,
    "bare strings": lambda a, b: [a, b],
    "strings under a key": lambda a, b: {"Dialog": [a, b], "topic": "home"},
    "labelled strings": lambda a, b: {"turns": [f"Ann: {a}", f"Bob: {b}"]},
    "name as key": lambda a, b: {"dialogue": [{"Ann": a}, {"Bob": b}]},
    "parallel speakers": lambda a, b: {"dialogue": [a, b], "speakers": ["Ann", "Bob"]},
    "columns of turns": lambda a, b: {"turns": {"speaker": [0, 1], "utterance": [a, b]}},
    "task oriented": lambda a, b: {"turns": messages(a, b, "speaker", "utterance", ("USER", "SYSTEM"))},
    "topical chat": lambda a, b: {"content": messages(a, b, "agent", "message", ("agent_1", "agent_2"))},
    "messenger": lambda a, b: {
        "messages": [
            {"sender_name": who, "timestamp_ms": at, "content": text}
            for who, at, text in (("Bob", 10, b), ("Ann", 9, a))
        ]
    },
    "exchanges": lambda a, b: {"conversation": [{"human": a, "assistant": b}]},
    "pair": lambda a, b: {"prompt": a, "completion": b},
    "alpaca": lambda a, b: {"instruction": a, "input": "", "output": b, "text": f"{a} {b}"},
    "dolly": lambda a, b: {"instruction": a, "context": "", "response": b, "category": "chat"},
    "pair of message lists": lambda a, b: {"prompt": messages(a, b)[:1], "completion": messages(a, b)[1:]},
    "preference": lambda a, b: {"prompt": a, "chosen": b, "rejected": "No."},
    "preference transcript": lambda a, b: {"chosen": f"\n\nHuman: {a}\n\nAssistant: {b}", "rejected": ""},
    "one-line transcript": lambda a, b: {"text": f"### Human: {a}### Assistant: {b}"},
    "replies file": lambda a, b: {"context": [a], "response": "Made up.", "reference": b},
    "personachat": lambda a, b: {
        "personality": [],
        "utterances": [{"history": [a], "candidates": ["No.", b]}],
    },
}
CONTAINERS = {
    "lines": lambda records: lines(*records),
    "array": lambda records: json.dumps(records, indent=2),
    "one line": json.dumps,
    "keyed by id": lambda records: json.dumps(
        {f"d{at}": record for at, record in enumerate(records)}, indent=1
    ),
    "wrapped": lambda records: json.dumps({"version": 2, "data": records}),
    "by split": lambda records: json.dumps({"train": records[:1], "test": records[1:]}),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("shape", RECORDS)
def test_json(shape, container, save, turns):
    assert turns(save(CONTAINERS[container](each(RECORDS[shape])))) == BOTH


TEXTS = {
    "tabs": f"{A}\t{B}\n{C}\t{D}\t\t\n",
    "tabs from a spreadsheet": f'{A}\t"{B}"\r\n{C}\t{D}\r\n',
    "dailydialog": "Is it raining ? __eou__ Yes , a little . __eou__\nAny tea left ? __eou__ None at all . __eou__",
    "transcript": f"Ann: {A}\nBob: {B}\n\nAnn: {C}\nBob: {D}\n",
    "double-spaced": f"Ann: {A}\n\nBob: {B}\n\n\nAnn: {C}\n\nBob: {D}\n",
    "ruled": f"A title\n\n**Ann:** {A}\n**Bob:** {B}\n---\n**Ann**: {C}\n**Bob**: {D}\n",
    "play": f"ANN:\n{A}\n\nOld Man:\nYes,\na little.\n\nSCENE II\n\nANN:\n{C}\n\nOld Man:\n{D}\n",
    "screenplay": f"[Scene: a porch]\nAnn (cold): {A}\n(A pause.)\nDr. Bo: {B}\n[Scene: inside]\nAnn: {C}\nDr. Bo: {D}",
    "phone export": f"1/2/24, 9:15 PM - Ann: {A}\n1/2/24, 9:16 PM - Bob: {B}\n\n[2.2.24, 10:00:01] Ann: {C}\n"
    f"[2.2.24, 10:00:09] Bob: {D}",
    "irc": f"[10:15] <ann> {A}\n[10:16] <bob> {B}\n\n[11:00] <ann> {C}\n[11:01] <bob> {D}\n",
    "tab after the name": f"Ann:\t{A}\nBob:\t{B}\n\nAnn:\t{C}\nBob:\t{D}\n",
    "personachat": f"1 your persona: i sail.\n2 {A}\t{B}\t\tNo.|{B}\n1 {C}\t{D}\n",
    "parlai": f"text:{A}\tlabels:{B}\tepisode_done:True\ntext:your persona: i sail.\\n{C}\tlabels:{D}\n",
    "rows": f'conversation_id,speaker,text\n1,Ann,{A}\n1,Bob,"{B}"\n2,Ann,{C}\n2,Bob,{D}\n',
    "rows typed by hand": f"Episode, Character, Line\n1, Ann, {A}\n1, Bob, {B}\n2, Ann, {C}\n2, Bob, {D}\n",
    "rows below a title": f"Dialogue;;\n;;\n Scene ;NAME;Sentence\n1;Ann;{A}\n;Bob;{B}\n\n2;Ann;{C}\n;Bob;{D}\n",
    "rows interleaved": f"chat_id\tturn\trole\tcontent\nx\t2\tbot\t{B}\n"
    f"y\t1\tuser\t{C}\nx\t1\tuser\t{A}\ny\t2\tbot\t{D}\n",
    "rows with no speaker": f"id|text\n7|{A}\n7|{B}\n8|{C}\n8|{D}\n",
    "rows by turn number": f"turn;who;says\n1;Ann;{A}\n2;Bob;{B}\n1;Ann;{C}\n2;Bob;{D}\n",
    "rows with a line number": f";season no.;episode no.;line;name;spoken_words\n0;1;1;1;Ann;{A}\n1;1;1;2;Bob;{B}\n"
    f"2;2;1;1;Ann;{C}\n3;2;1;2;Bob;{D}\n",
    "joined files": f"conv_id;turn;text\n1;1;{A}\n1;2;{B}\n\ufeffconv_id;turn;text\n1;1;{C}\n1;2;{D}\n",
    "rows newest first": f"chat_id;timestamp;text\n1;2024-05-02T09:00Z;{B}\n1;2024-05-01 10:00;{A}\n"
    f"2;2024-04-02;{D}\n2;2024-04-01;{C}\n",
    "pairs": f'Question,Answer\n{A},"{B}"\n{C},{D}\n',
    "transcript cells": f'id,dialogue,summary\n1,"#Person1#: {A}\n#Person2#: {B}",Rain.\n'
    f'2,"Ann: {C}\r\nBob: {D}",Tea.\n',
    "one-line cells": f'dialogue\n"A: {A} B: {B}"\n"User: {C} Assistant: {D}"\n',
    "printed lists": f"dialog,n\n\"['{A}'\n '{B}']\",2\n\"['{C}', '{D}']\",2\n",
    "ubuntu v2": f'Context,Utterance,Label\n{A} __eou__ __eot__ ,"Yes, __eou__ a little. __eou__",1.0\n'
    f"{C} __eou__ __eot__ {D} __eou__ __eot__ ,A false reply __eou__,0.0\n",
    "json rows": lines(*({"dialogue_id": at, "speaker": who, "text": text}
                         for at, pair in enumerate(BOTH) for who, text in zip("AB", pair, strict=True))),
    "json rows as a reply tree": lines(
        {"id": "2", "conversation_id": "1", "speaker": "u2", "text": B, "reply-to": "1"},
        {"id": "1", "conversation_id": "1", "speaker": "u1", "text": A, "reply-to": None},
        {"id": "4", "conversation_id": "3", "speaker": "u2", "text": D, "reply-to": "3"},
        {"id": "3", "conversation_id": "3", "speaker": "u1", "text": C, "reply-to": None},
    ),
    "json values one after another": "\n".join(json.dumps(one, indent=2) for one in each(RECORDS["openai"])),
    "json pasted from a page": f"```json\n// two chats\n{json.dumps(BOTH, indent=1)}\n```",
    "json by episode and scene": json.dumps({"episodes": [{"episode_id": "e1", "scenes": each(
        lambda a, b: {"utterances": messages(a, b, "speakers", "transcript", (["Ann"], ["Bob"]))})}]}),
    "titled transcript": f"Title: Weather\nDate: May\nAnn: {A}\nBob: {B}\n\nAnn: {C}\nBob: {D}\n",
    "parlai from a spreadsheet": "".join(f'"text:{a}"\t"labels:{b}"\t"episode_done:True"\n' for a, b in BOTH),
    "json under a plural": json.dumps({"conversations": each(RECORDS["openai"])}),
    "json lists under a plural": json.dumps({"categories": ["home"], "conversations": BOTH}),
}  # fmt: skip


@pytest.mark.parametrize("name", TEXTS)
def test_text(name, save, turns):
    assert turns(save(TEXTS[name])) == BOTH


@pytest.mark.parametrize(
    ("content", "options", "named_flag"),
    [
        (f"k;wer;was\n1;Ann;{A}\n1;Bob;{B}\n2;Ann;{C}\n2;Bob;{D}\n",
         {"text_column": "Was", "speaker_column": "wer", "conversation_column": "k"}, "--text-column"),
        (f"left\tright\n{A}\t{B}\n{C}\t{D}\n",
         {"prompt_column": "left", "response_column": "right"}, "--prompt-column"),
        (f"{A};{B}\n{C};{D}\n", {"columns": "prompt,response"}, "--columns"),
        (f"1\t{A}\t{B}\n2\t{C}\t{D}\n3\t\t\n", {"columns": "n,prompt,response"}, "--columns"),
        (f"{A};{B}\n{C};{D}\n", {"format": "tabs", "delimiter": ";"}, "--format tabs"),
        (f"dialogue_id;scene;who;line\n1;1;Ann;{A}\n2;1;Bob;{B}\n3;2;Ann;{C}\n4;2;Bob;{D}\n",
         {"conversation_column": "scene"}, "--conversation-column"),
        (f"{A}\n{B}\n\n{C}\n{D}\n", {"format": "lines"}, "--format lines"),
        (lines(*each(lambda a, b: {"x": a, "y": b})),
         {"prompt_column": "x", "response_column": "y"}, "--prompt-column"),
        (lines(*each(lambda a, b: {"turns": messages(a, b, "p", "t")})),
         {"speaker_column": "p", "text_column": "t"}, "--text-column"),
    ],
)  # fmt: skip
def test_an_ambiguous_file_names_the_flag_that_settles_it(content, options, named_flag, save, turns):
    with pytest.raises(BodebError, match=named_flag):
        open_corpus(save(content))
    assert turns(save(content), **options) == BOTH


def test_a_flagged_column_that_is_absent_is_refused_with_the_real_names(save):
    with pytest.raises(BodebError, match="conversation_id"):
        open_corpus(save(TEXTS["rows"]), CorpusOptions(text_column="words"))
    with pytest.raises(BodebError, match="conversation_id"):
        open_corpus(save(TEXTS["rows"]), CorpusOptions(conversation_column="episode"))


def test_roles_system_prompts_and_merging(save, read):
    said = [
        ("system", "Be brief."),
        ("human", "Hi."),
        ("Human", "You there?"),
        ("tool", "{}"),
        ("gpt", "Yes."),
    ]
    [dialogue] = read(save(lines({"conversations": [{"from": who, "value": text} for who, text in said]})))
    assert dialogue.system == "Be brief."
    assert dialogue.turns == ("Hi. You there?", "Yes.")
    assert dialogue.speakers == ("user", "assistant")


def test_characters_named_like_roles_stay_characters(save, read):
    [dialogue] = read(save("Joey: Hi.\nBing: Hello.\nSystem: Alert.\nJOEY: Bye.\n"))
    assert dialogue.speakers == ("Joey", "Bing", "System", "Joey")


def test_an_assistants_reply_keeps_its_paragraphs_and_colons(save, read):
    reply = "Like this.\n\n# Steps\n\nFirst: boil water.\nNote: it is hot."
    first, second = read(save(f"User: How?\nAssistant: {reply}\n\n# Next\nUser: {C}\nAssistant: {D}\n"))
    assert (first.turns, second.turns) == (("How?", reply), (C, D))


def test_history_comes_before_a_pair(save, read):
    [dialogue] = read(save(lines({"instruction": C, "output": D, "history": [[A, B]], "system": "Be kind."})))
    assert (dialogue.turns, dialogue.system) == ((A, B, C, D), "Be kind.")
    assert dialogue.speakers == ("user", "assistant") * 2


def test_pairs_with_one_conversation_id_are_chained(save, turns):
    assert turns(save(f"session_id;user;bot\ns;{A};{B}\ns;{C};{D}\n")) == [[A, B, C, D]]


def test_a_reply_shared_by_two_branches_is_scored_once(read):
    tree = [("1", None, A), ("2", "1", B), ("3", "2", C), ("4", "2", D)]
    rows = [{"message_tree_id": "t", "message_id": i, "parent_id": up, "text": text} for i, up, text in tree]
    assert [(one.turns, one.replies) for one in read(rows)] == [((A, B, C), (1, 2)), ((A, B, D), (2,))]


def test_text_that_looks_like_data_stays_text(save, turns):
    said = ["NA", "null", "007", "1.50", "=1+1", "True", "[sic]"]
    rows = "".join(f"{'AB'[at % 2]},{text}\n" for at, text in enumerate(said))
    assert turns(save("speaker,text\n" + rows)) == [said]
    assert turns(save('{"prompt": "Price?", "response": 1.50}')) == [["Price?", "1.50"]]


def test_the_conversation_column_can_be_switched_off(save, turns):
    assert turns(save(TEXTS["rows"]), conversation_column="none") == [[A, B, C, D]]


def test_names_and_lines_need_no_header(save, read):
    [dialogue] = read(save(f"Ann\t{A}\nBob\t{B}\nAnn\t{C}\nBob\t{D}\n"))
    assert (dialogue.turns, dialogue.speakers) == ((A, B, C, D), ("Ann", "Bob") * 2)


def test_a_stray_quote_does_not_swallow_rows(save, turns):
    content = f'speaker,text\nAnn,"{A}\nBob,"{B}"\nAnn,"Tea" she said\nBob,{D}\n'
    assert turns(save(content)) == [[f'"{A}', B, '"Tea" she said', D]]
    assert turns(save(f'"{A}\t{B}\n{C}\t{D}"\n"Well" I said\tNo.\n'))[:2] == [[f'"{A}', B], [C, f'{D}"']]


@pytest.mark.parametrize(
    "cell", ['"Oh_comma_ a_pipe_b', '"""Oh_comma_ a_pipe_b"'], ids=["native", "requoted"]
)
def test_empathetic_dialogues(cell, save, turns):
    header = "conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags\n"
    rows = f"hit:0,1,sad,It rained.,1,{cell},5|5,\nhit:0,2,sad,It rained.,0,{D},5|5,,one|two\n"
    assert turns(save(header + rows)) == [['"Oh, a|b', D]]


def test_cornell_from_either_file_or_their_folder(save, turns):
    said = [("L2", "BOB", "<u>Oui</u>, café."), ("L1", "ANN", A), ("L3", "ANN", "")]
    text = "".join(" +++$+++ ".join([line, "u0", "m0", who, words]) + "\n" for line, who, words in said)
    path = save(text.encode("latin-1"), "movie_lines.txt")
    with pytest.raises(BodebError, match=r"movie_conversations\.txt"):
        open_corpus(path)
    other = save("u0 +++$+++ u1 +++$+++ m0 +++$+++ ['L1', 'L2', 'L3']\n", "movie_conversations.txt")
    assert turns(path) == turns(other) == turns(path.parent) == [[A, "Oui, café."]]


def test_raw_ubuntu_folders(save, turns):
    stamp = "2005-05-26T16:54:00.000Z"
    save(f"{stamp}\tann\t\t{A}\n{stamp}\tbob\tann\tYes,\n{stamp}\tbob\tann\ta little.\n", "dialogs/3/2.tsv")
    path = save(f"{stamp}\tann\t\t{C}\n{stamp}\tbob\tann\t{D}\n", "dialogs/3/10.tsv")
    assert turns(path.parents[1]) == BOTH


def test_workbook_sheets_numbers_and_titles(tmp_path, turns, caplog):
    book = openpyxl.Workbook()
    book.active.append(["These are notes about the other sheets."])
    for name, rows in {"train": [["Ann", A], ["Bob", 7]], "test": [["Ann", "NA"], ["Bob", 2.5]]}.items():
        sheet = book.create_sheet(name)
        for row in [["Script"], [], [" Speaker", "TEXT "], *rows]:
            sheet.append(row)
    book["train"]["B5"].number_format = "000"
    book.save(path := tmp_path / "script.xlsx")
    assert turns(path) == [[A, "007"], ["NA", "2.5"]]
    assert "sheet Sheet" in caplog.text
    assert open_corpus(path).splits == ("train", "test")
    assert turns(path, sheet="test") == [["NA", "2.5"]]


@pytest.mark.parametrize("shape", ["openai", "pair", "columns of turns", "parallel speakers"])
def test_parquet(shape, tmp_path, turns):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(each(RECORDS[shape])), tmp_path / "chats.bin")
    assert turns(tmp_path / "chats.bin") == BOTH


def test_json_larger_than_a_record_is_streamed(save, turns, monkeypatch):
    monkeypatch.setattr(containers, "RECORD_CHARACTERS", 300)
    monkeypatch.setattr(containers, "CONVERSATION_TURNS", 4)
    monkeypatch.setattr(json_values, "_LOOKAHEAD", 7)
    records = each(RECORDS["openai"]) * 10
    for container in ("array", "keyed by id", "wrapped", "by split"):
        assert turns(save(CONTAINERS[container](records))) == BOTH * 10
    halves = [["cut \ud83d", "\ude42 \U0001f642 \\ud83d"]] * 20
    assert turns(save(json.dumps(halves))) == [["cut \ufffd", "\ufffd \U0001f642 \\ud83d"]] * 20
    with pytest.raises(BodebError, match=r"line .*not valid JSON"):
        open_corpus(save(json.dumps(records)[:-9]))


@pytest.mark.parametrize("limit", [300, 10**6], ids=["streamed", "whole"])
@pytest.mark.parametrize("block", [30, 47, 1000])
def test_edited_json_reads_the_same_at_any_size(limit, block, save, turns, monkeypatch):
    monkeypatch.setattr(containers, "RECORD_CHARACTERS", limit)
    monkeypatch.setattr(json_values, "_LOOKAHEAD", block)
    said = ['See http://x.org, ] or "NaN",}', "two\nlines \\"]
    turns_text = json.dumps(said).replace("\\n", "\n")[:-1]
    record = (
        f'// a 5" nail ]\n{{"id": NaN, "low": -Infinity, "n": -1, "turns": {turns_text}, ], // end\n}},\n'
    )
    assert turns(save(f"```json\n[\n{record * 9}]\n```")) == [said] * 9
    with pytest.raises(BodebError, match=r"line \d+: not valid JSON"):
        open_corpus(save(f'[\n{record * 9}["a" "b"]]'))
