"""Who said each message, when, in which conversation, and under which system prompt."""

import json

import pytest

from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.corpus.export import write_messages

A, B, C, D = "Is the pool open?", "Until nine.", "And the sauna?", "Shut for repairs."
NOTE = "Owes us for March."
SIDES = ("user", "assistant")

DESKS = {
    "zendesk": f"ticket_id,author_role,public,body\n7,end-user,true,{A}\n8,end-user,true,{C}\n7,agent,false,{NOTE}\n"
    f"7,agent,true,{B}\n8,admin,true,{D}\n",
    "freshdesk": f"Ticket #;name;incoming;private;body_text\n7;Uma;1;0;{A}\n7;Raj;0;1;{NOTE}\n7;Raj;0;0;{B}\n"
    f"8;Vic;1;0;{C}\n8;Raj;0;0;{D}\n",
    "an id by another name": f"Case Number,agent_id,sender_type,type,comment\nK7,1,customer,reply,{A}\n"
    f"K7,1,agent,note,{NOTE}\nK8,1,customer,reply,{C}\nK7,1,agent,reply,{B}\nK8,1,agent,reply,{D}\n",
    "a phone's messages": f"Chat Session,Type,Sender Name,Text\nUma,Notification,,{NOTE}\nUma,Incoming,Uma,{A}\n"
    f"Uma,Outgoing,,{B}\nVic,Incoming,Vic,{C}\nVic,Outgoing,,{D}\n",
    "android": f"address,type,body\numa,1,{A}\nvic,1,{C}\numa,2,{B}\numa,3,{NOTE}\nvic,2,{D}\n",
    "nested": json.dumps([
        {"comments": [{"author": {"type": "lead", "name": "Uma"}, "body": asked},
                      {"author": {"type": "admin", "name": "Raj"}, "body": NOTE, "part_type": "note"},
                      {"author": {"type": "admin", "name": "Raj"}, "body": answer}]}
        for asked, answer in ((A, B), (C, D))]),
    "labels": f"Customer: {A}\nAgent: {B}\n\nCustomer: {C}\nAgent: {D}\n",
}  # fmt: skip


@pytest.mark.parametrize("name", DESKS)
def test_the_desk_is_the_assistant_and_its_notes_are_left_out(name, save, read, caplog):
    assert [(one.turns, one.speakers) for one in read(save(DESKS[name]))] == [
        ((A, B), SIDES),
        ((C, D), SIDES),
    ]
    assert "skipped" not in caplog.text


def test_an_authors_id_is_not_taken_for_a_conversations(save, turns):
    assert turns(save(f"account_id,name,text\n1,Uma,{A}\n2,Raj,{B}\n1,Uma,{C}\n2,Raj,{D}\n")) == [
        [A, B, C, D]
    ]


def test_a_character_who_speaks_first_is_the_assistant_and_keeps_a_name(save, read, tmp_path):
    said = [("Raj", False, "Welcome."), ("Uma", True, A), ("Raj", False, B)]
    path = save(
        "\n".join(json.dumps({"name": who, "is_user": is_user, "mes": text}) for who, is_user, text in said)
    )
    write_messages(open_corpus(path), tmp_path / "out.jsonl")
    written = json.loads((tmp_path / "out.jsonl").read_text())["messages"]
    assert [message["role"] for message in written] == ["assistant", "user", "assistant"]
    assert open_corpus(path, CorpusOptions(speaker="raj")).contexts("all")[0].reference == B


def test_roles_are_believed_beside_names(read):
    said = [
        {"role": "assistant", "name": "Raj", "content": "Welcome."},
        {"role": "user", "name": "Uma", "content": A},
    ]
    assert read([{"messages": said}])[0].speakers == ("assistant", "user")


def test_two_people_with_one_name_are_two_speakers(save, read):
    messages = [
        {"type": "message", "date_unixtime": at, "from": "Sam", "from_id": f"user{at % 2}", "text": text}
        for at, text in enumerate((A, B, C))
    ]
    [dialogue] = read(save(json.dumps({"messages": messages})))
    assert (dialogue.turns, dialogue.speakers) == ((A, B, C), ("Sam", "Sam (2)", "Sam"))


@pytest.mark.parametrize(
    "times",
    [
        ["2025-05-31T23:58:00Z", "2025-06-01T01:59:00+02:00", "2025-06-01T00:01:00Z", "2025-06-01T00:02:00Z"],
        ["31/05/2025 23:58", "31/05/2025 23:59", "01/06/2025 00:01", "01/06/2025 00:02"],
        ["5/31/25 11:58:07 PM", "5/31/25 11:58:30 PM", "6/1/25 12:01:00 AM", "6/1/25 1:02:00 AM"],
        ["May 31 2025 23:58", "May 31 2025 23:59", "Jun 1 2025 00:01", "Jun 1 2025 00:02"],
        [1748735880, 1748735940, 1748736060, 1748736120],
    ],
)
@pytest.mark.parametrize("form", ["list", "rows", "rows with an id"])
def test_messages_are_put_in_the_order_of_their_times(times, form, turns):
    rows = [
        {"speaker": "PQ"[at % 2], "text": (A, B, C, D)[at], "created_at": times[at]} for at in (2, 0, 3, 1)
    ]
    forms = {
        "list": [{"messages": rows}],
        "rows": rows,
        "rows with an id": [{"chat": 1, **row} for row in rows],
    }
    assert turns(forms[form]) == [[A, B, C, D]]


@pytest.mark.parametrize("times", [["23:58", "23:59", "00:01", "00:02"], [3.2, 0.4, 7.5, 1.1]])
def test_clocks_past_midnight_and_durations_leave_the_order_alone(times, turns):
    rows = [{"speaker": "PQ"[at % 2], "text": (A, B, C, D)[at], "time": times[at]} for at in range(4)]
    assert turns(rows) == turns([{"messages": rows}]) == [[A, B, C, D]]


def test_in_claudes_export_the_question_comes_first_in_a_tie(turns):
    said = [("assistant", D, 2), ("assistant", B, 1), ("human", C, 2), ("human", A, 1)]
    messages = [
        {"sender": who, "text": text, "created_at": f"2025-06-0{day}T10:00:00Z"} for who, text, day in said
    ]
    assert turns([{"uuid": "c", "chat_messages": messages}]) == [[A, B, C, D]]


def test_a_later_system_message_applies_from_where_it_stands():
    said = [
        ("system", "Be kind."),
        ("user", A),
        ("assistant", B),
        ("system", "Shout."),
        ("user", C),
        ("assistant", D),
    ]
    corpus = open_corpus(
        [{"messages": [{"role": who, "content": text} for who, text in [*said, ("system", "Stop.")]]}]
    )
    assert [
        (one.turns, one.reference, one.system) for one in corpus.contexts("all") if one.reference != C
    ] == [
        ((A,), B, "Be kind."),
        ((A, B, C), D, "Be kind.\nShout."),
    ]
