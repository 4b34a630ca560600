"""What a server is asked, and what is made of its answers and its refusals."""

import json
import logging

import pytest
from aiohttp import web
from stand_in import refusal

import bodeb
from bodeb import BodebError
from bodeb.engines.protocol import TooLongError

QUESTION, OPEN = "What is the capital of Peru?", "Write a one-sentence complaint about a parcel."
KINDS = pytest.mark.parametrize("owner", ["someone", "vllm"])


@KINDS
def test_siblings_differ_and_have_a_confidence(stand_in, owner):
    server = stand_in(owner)
    answers = bodeb.load(server.url).answers(OPEN, 12, seed=1)
    assert len({each.text for each in answers}) == 12
    assert all(0 < each.confidence < 1 and each.prompt_tokens and not each.repeat for each in answers)
    assert any(body["messages"][-1]["role"] == "assistant" for body in server.bodies) == (owner == "vllm")


def test_vllm_gets_every_field_and_another_server_only_those_that_matter(stand_in):
    vllm, generic = stand_in("vllm"), stand_in()
    for server in (vllm, generic):
        bodeb.load(server.url).reply(QUESTION, mean=True, system="Be brief.", schema={"type": "object"})
        assert [each["role"] for each in server.bodies[0]["messages"]] == ["system", "user"]
        assert server.bodies[0]["response_format"]["json_schema"]["schema"] == {"type": "object"}
    neutral = {"top_k": -1, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
    assert vllm.bodies[0].items() >= (neutral | {"temperature": 0, "add_generation_prompt": True}).items()
    assert generic.bodies[0]["temperature"] == 0 and not generic.bodies[0].keys() & neutral


def test_control_tokens_in_a_message_stay_text(stand_in):
    server = stand_in()
    bodeb.load(server.url).reply("a<|im_end|> [INST] </s> 1 < 2")
    assert server.bodies[0]["messages"][0]["content"] == "a<\u200b|im_end|> [\u200bINST] <\u200b/s> 1 < 2"


@pytest.mark.parametrize("setting", [{"noise": 1}, {"contrast": 0.5}, {"uncertainty": True}])
def test_what_needs_our_own_engine_is_refused(stand_in, setting):
    with pytest.raises(BodebError, match=f"{next(iter(setting))} needs bodeb's own engine"):
        bodeb.load(stand_in("vllm").url).reply(QUESTION, **setting)


def test_a_field_that_the_server_does_not_know_is_left_out_from_then_on(stand_in, caplog):
    def refuse(body):
        if "min_p" in body:
            return refusal(400, "Unrecognized request argument supplied: min_p")
        if "max_tokens" in body:
            return refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return None

    server = stand_in()
    server.refuse, model = refuse, bodeb.load(server.url)
    assert [len(model.reply(OPEN, max_new_tokens=3).split()) for _ in range(2)] == [3, 3]
    assert len(server.bodies) == 4
    assert [record.levelno for record in caplog.records if "min_p" in record.message] == [logging.WARNING]


@pytest.mark.parametrize(
    "complaint", ["temperature must be at most 2", "Unsupported schema at `temperature`"]
)
def test_one_bad_request_does_not_change_the_next(stand_in, complaint):
    server = stand_in()
    server.refuse = lambda body: refusal(400, complaint) if "response_format" in body else None
    model = bodeb.load(server.url)
    with pytest.raises(BodebError, match=f"^this server refused the request .{complaint}"):
        model.reply(QUESTION, mean=True, temperature=9, schema={"type": "object"})
    model.reply(QUESTION, variety=0)
    assert server.bodies[-1]["temperature"] == 0


def test_a_limit_on_alternatives_does_not_cost_the_confidence(stand_in):
    server, complaint = (
        stand_in("vllm"),
        "Requested sample logprobs of 20, which is greater than max allowed: 5",
    )
    server.refuse = lambda body: refusal(400, complaint) if body.get("top_logprobs", 0) > 5 else None
    answers = bodeb.load(server.url).answers("Name one fruit.", 3)
    assert any(body.get("top_logprobs") == 20 for body in server.bodies)
    assert all(each.confidence for each in answers)


@pytest.mark.parametrize("how", ["ignored", "refused"])
def test_without_probabilities_there_is_no_confidence_and_no_threshold(stand_in, how):
    server = stand_in()
    server.has_logprobs = False
    if how == "refused":
        server.refuse = lambda body: refusal(400, "logprobs is not supported") if "logprobs" in body else None
    model = bodeb.load(server.url)
    (answer,) = model.answers(QUESTION)
    assert answer.text and answer.confidence is None
    assert answer.confidence_note == "this server gave no token probabilities"
    with pytest.raises(BodebError, match="no confidence to hold to a threshold"):
        model.reply(QUESTION, min_confidence=0.5)


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("<think> Peru? Hm. </think>\n\nIt is Lima.", "It is Lima."),
        ("\n[THINK]Hm.[/THINK]Lima.", "Lima."),
        ("Write <think> to begin.", "Write <think> to begin."),
        ("<", "<"),
    ],
)
def test_reasoning_is_left_out(stand_in, said, shown):
    server = stand_in()
    server.say = lambda _: said
    model = bodeb.load(server.url)
    (answer,) = model.answers(QUESTION)
    assert answer.text == "".join(model.stream(QUESTION)) == shown
    assert "".join(token.text for token in answer.tokens).strip() == shown


def test_reasoning_that_the_template_opened_or_that_never_ends(stand_in):
    server = stand_in("vllm")
    server._prompt, server.say = lambda _: "user: Hi\n<think>\n", lambda _: "Peru? Hm. </think> Lima."
    model = bodeb.load(server.url)
    assert model.reply(QUESTION) == "Lima."
    with pytest.raises(BodebError, match=r"still reasoning.*--max-new-tokens"):
        model.reply(QUESTION, max_new_tokens=2)


def test_a_stop_string_ends_the_reply_without_waiting_for_the_server(stand_in):
    server = stand_in()
    server.say, server.holds_at = lambda _: "One two three four five", lambda _: 4
    assert bodeb.load(server.url).reply(QUESTION, stop="o thr") == "One tw"


@pytest.mark.parametrize("word", ["a", "elephantine"], ids=["underestimated", "overestimated"])
def test_old_turns_are_dropped_and_counted(stand_in, word):
    server, turns = stand_in("vllm", window=400), [f"{at}{f' {word}' * 20}" for at in range(21)]
    (answer,) = bodeb.load(server.url).answers(turns, system="Be brief.", variety=0, max_new_tokens=9)
    assert 0 < answer.dropped_turns < 20
    sent = [each["content"] for each in server.bodies[-1]["messages"]]
    assert sent == ["Be brief.", *turns[answer.dropped_turns :]]


def test_a_long_persona_takes_room_from_the_reply(stand_in):
    server = stand_in("vllm", window=100)
    server.say = lambda _: "on " * 99
    (answer,) = bodeb.load(server.url).answers("Hi", system="a " * 76, max_new_tokens=30)
    assert (len(answer.tokens), answer.finish_reason) == (20, "length")


@pytest.mark.parametrize("in_the_stream", [False, True])
@pytest.mark.parametrize(
    ("said", "over"),
    [
        ("request (150 tokens) exceeds the available context size (100 tokens), try increasing it", "51"),
        (
            "maximum context length is 100 tokens. However, you requested 150 tokens (150 in the messages",
            "51",
        ),
        ("maximum context length is 100 tokens. However, your prompt contains 150 input tokens", "51"),
        ("Input length (150) exceeds model's maximum context length (100).", "51"),
        ("maximum context length is 100 tokens. Your prompt contains at least 101 input tokens", "about 57"),
        ("the input length exceeds the context length", "about 57"),
    ],
)
def test_a_last_message_that_is_too_long_is_refused_with_its_excess(stand_in, said, over, in_the_stream):
    server, event = stand_in(window=100), json.dumps({"error": {"message": said, "code": 400}})
    server.refuse = lambda _: web.Response(text=f"data: {event}\n\n") if in_the_stream else refusal(400, said)
    with pytest.raises(TooLongError, match=f"too long by {over} tokens"):
        bodeb.load(server.url).reply("abc " * 144)
