"""The server's pieces, in the cases that a real model will not produce on demand."""

import asyncio
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bodeb
from bodeb.engine.settings import DecodingSettings
from bodeb.replying.messages import Generated, Token
from bodeb.replying.model import replier_of
from bodeb.replying.stops import apply_stops
from bodeb.serving.chat.bodies import ChatRequest
from bodeb.serving.chat.metrics import Metrics
from bodeb.serving.chat.request import read_request
from bodeb.serving.chat.worker import ChatJob, Worker
from bodeb.serving.extra import require_serve_extra
from bodeb.serving.listening import listen
from bodeb.serving.settings import AccessSettings, Limits
from bodeb.support.errors import BodebError


def order(content="Hi.", flags=None, **fields):
    request = ChatRequest(messages=[{"role": "user", "content": content}], **fields)
    (prompt,), decoding = read_request(request, DecodingSettings(**flags or {}), Limits())
    return prompt, decoding


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.text("ab ", max_size=3), max_size=8),
    st.lists(st.text("ab ", min_size=1, max_size=3), max_size=3),
)
def test_stopping_a_stream_is_stopping_at_the_first_letter_that_ends_a_stop(pieces, stops):
    expected = text = "".join(pieces).strip()
    for end in range(len(text), 0, -1):
        if hits := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(hits)]

    shown = Generated("", None)
    for count in range(len(pieces) + 1):
        reason = "length" if count == len(pieces) else None
        grown = Generated("".join(pieces[:count]).strip(), reason, tuple(map(Token, pieces[:count])))
        before, shown = shown, apply_stops(grown, stops)
        assert shown.text.startswith(before.text)
        if shown.finish_reason:
            break
    assert (shown.text, shown.finish_reason) == (expected, "length" if expected == text else "stop")
    assert "".join(token.text for token in shown.tokens).strip() == expected.strip()


@pytest.mark.parametrize(
    ("flags", "fields", "expected"),
    [
        (
            {"mean": True, "max_new_tokens": 9},
            {"temperature": 0.7},
            {"mean": True, "max_new_tokens": 9, "temperature": 0.7},
        ),
        ({"variety": 0.8}, {"temperature": 1}, {"variety": 0.8}),
        ({}, {"temperature": 0.7, "top_k": 40}, {"variety": 0.45, "top_k": 40}),
        ({}, {"temperature": 2, "top_k": -1}, {"variety": 1, "top_k": 0}),
        ({"top_k": 5}, {"temperature": 0, "top_p": 0.9}, {"variety": 0}),
        ({}, {"temperature": 0, "variety": 0.3}, {"variety": 0.3}),
        ({}, {"contrast": 0.1, "candidates": 2}, {"variety": 0.5, "contrast": 0.1, "candidates": 2}),
        ({}, {"temperature": 0.7, "paper": True}, {"temperature": 0.7, "paper": True}),
        ({"temperature": 0.8}, {"top_p": 0.9}, {"temperature": 0.8, "top_p": 0.9}),
        ({"fixed_draw": 1}, {"temperature": 0}, {"fixed_draw": 1, "temperature": 0}),
        ({}, {"max_tokens": 10**30}, {"max_new_tokens": 4096}),
        ({}, {"max_tokens": -1, "max_new_tokens": 3}, {"max_new_tokens": 3}),
        ({"variety": 0.8}, {"top_p": 1.0}, {"variety": 0.8, "top_p": 1.0}),
        ({"mean": True, "top_k": 5}, {"variety": 0.2}, {"variety": 0.2}),
        ({"noise": 2.0, "fixed_draw": 1}, {"mean": True}, {"mean": True}),
    ],
)
def test_a_request_overrules_only_the_flags_that_it_contradicts(flags, fields, expected):
    assert order(flags={"seed": 4, **flags}, **fields)[1] == DecodingSettings(seed=4, **expected)


def test_the_worker_outlives_a_refusal_and_a_failure_and_can_give_up(base, monkeypatch):
    model = bodeb.load(base("gpt2"))
    replier = replier_of(model)
    run, fatal = replier.scheduler.runner.network.run, replier.renderer.encode("~")[0]
    monkeypatch.setattr(
        replier.scheduler.runner.network, "run", lambda ids, *rest: 1 / 0 if fatal in ids else run(ids, *rest)
    )

    async def outcomes():
        worker = Worker(replier, 10, Metrics())
        asked = [order(abstain=True), order("~"), order("Good.", max_tokens=1), order("Slow.", max_tokens=60)]
        jobs = [ChatJob(*each) for each in asked]
        for job in jobs:
            worker.admit(job)
        while not jobs[2].replies[0].finish_reason:
            worker.work()
        worker.give_up()
        return [job.refusal.status if job.refusal else job.replies[0].text for job in jobs]

    assert asyncio.run(outcomes()) == [400, 500, model.reply("Good.", max_new_tokens=1), 503]


def test_listening(monkeypatch):
    monkeypatch.delenv("BODEB_API_KEY", raising=False)
    with pytest.raises(BodebError, match="--no-auth"):
        listen(AccessSettings(host="0.0.0.0", port=0))
    with pytest.raises(BodebError, match="empty"):
        listen(AccessSettings(api_key="", port=0))
    monkeypatch.setenv("BODEB_API_KEY", "sesame")
    waived = listen(AccessSettings(auth=False, port=0))
    keyed = listen(AccessSettings(port=0))
    with waived.socket, keyed.socket, pytest.raises(BodebError, match="in use"):
        listen(AccessSettings(port=keyed.socket.getsockname()[1]))
    assert (keyed.key, waived.key, waived.local_only) == ("sesame", None, False)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(BodebError, match=r"uvicorn is not installed.*\[serve\]"):
        require_serve_extra("rate")
