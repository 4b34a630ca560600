"""Records whose meaning lies in ids, times, labels and typed parts."""

import json

import pytest

from bodeb.corpus import open_corpus
from bodeb.support.errors import BodebError

A, B, C, D = "Is the lift working?", "Not since Friday.", "Which stairs then?", "The left ones."
WRONG = "Who knows."


def chat(*contents):
    return [{"role": ("user", "assistant")[at % 2], "content": each} for at, each in enumerate(contents)]


def part(kind, text):
    return {"type": kind, "text": text}


RECORDS = {
    "reasoning part": [{"messages": chat(A, [part("reasoning", WRONG), part("text", B)], C, D)}],
    "gemini thought": [{"messages": chat(A, [{"thought": True, "text": WRONG}, {"text": B}], C, D)}],
    "think tags": [
        {"messages": chat(A, f"<think>{WRONG}</think>\n{B}", C, f"<tool_call>{{}}</tool_call>\n{D}")}
    ],
    "tool parts": [
        {"messages": chat(A, [part("tool_use", "f")], [{"type": "tool_result", "content": WRONG}], B, C, D)}
    ],
    "chosen beside messages": [
        {"messages": chat(A, B, C), "chosen": {"content": D}, "rejected": {"content": WRONG}}
    ],
    "chosen beside another reply": [
        {"history": [[A, B]], "prompt": C, "response": WRONG, "chosen": D, "rejected": WRONG}
    ],
    "true and false": [
        {"prompt": chat(A, B, C), "completion": D, "label": True},
        {"prompt": A, "completion": WRONG, "label": False},
    ],
    "transcript as prompt": [
        {"prompt": f"Human: {A}\n\nAssistant: {B}\n\nHuman: {C}\n\nAssistant:", "response": D}
    ],
    "chatml": [
        {"text": "".join("<|im_start|>{role}\n{content}<|im_end|>\n".format(**m) for m in chat(A, B, C, D))}
    ],
    "marked context": [{"context": f"{A} ||| {B} ||| {C}", "response": D}],
    "abcd": [
        {
            "convo_id": 1,
            "original": [["customer", A], ["action", WRONG], ["agent", B], ["customer", C], ["agent", D]],
        }
    ],
}
TABLES = {
    "counting back": f"response,context,context/0,context/1,context/2\n{D},{C},{B},{A},\n",
    "counting on": f"context_1,context_2,context_3,response\n{A},{B},{C},{D}\n",
    "dialogpt": f"0.0 {A} EOS 1.0 {B} EOS 0.0 {C}\t1.0 {D}\n",
    "cell": f'Mood,Log of it\n"calm\nrested","P: {A}\nQ: {B}\nP: {C}\nQ: {D}"\n',
    "parents of pairs": f"id,parent_id,prompt,response\nb, a,{C},{D}\na,,{A},{B}\n",
    "reply ids": f"tweet_id,author_id,text,in_response_to_tweet_id\n"
    f"4,q,{D},3.0\n1,p,{A},\n3,p,{C},2.0\n2,q,{B},1.0\n",
    "a few quotations": f"id,sender,text,reply_to\n1,p,{A},\n2,q,{B},\n3,p,{C},\n4,q,{D},1\n",
    "newest first": f"date,sender,text\n1/14/25 9:00,q,{D}\n1/13/25 9:02,p,{C}\n"
    f"1/13/25 9:01,q,{B}\n1/13/25 9:00,p,{A}\n",
    "oldest first": f"date,sender,text\n30/1/25,p,{A}\n31/1/25,q,{B}\n1/2/25,p,{C}\n2/2/25,q,{D}\n",
}


@pytest.mark.parametrize("name", RECORDS | TABLES)
def test_only_the_talk_is_read_and_in_order(name, save, turns, caplog):
    assert turns(save(TABLES.get(name) or json.dumps(RECORDS[name]))) == [[A, B, C, D]]
    assert "skipped" not in caplog.text


def test_one_and_zero_are_verdicts_only_between_rivals(save, turns):
    assert turns(save(f"prompt,response,label\n{A},{B},1\n{A},{WRONG},0\n")) == [[A, B]]
    assert turns(save(f"prompt,response,label\n{A},{B},1\n{C},{D},0\n")) == [[A, B], [C, D]]


def test_two_columns_of_transcripts_need_a_choice(save, turns):
    path = save(f'RawDialogue,Final\n"P: {A}\nQ: {WRONG}","P: {A}\nQ: {B}"\n')
    with pytest.raises(BodebError, match=r"RawDialogue and Final\. Choose with --text-column"):
        open_corpus(path)
    assert turns(path, text_column="Final") == [[A, B]]
