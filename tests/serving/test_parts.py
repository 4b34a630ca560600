"""The server's pieces, in the cases that a real model will not produce on demand."""

import asyncio
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bodeb
from bodeb.engines.protocol import Generated, Token
from bodeb.engines.settings import LoadingSettings
from bodeb.engines.stops import apply_stops
from bodeb.replying.model import replier_of
from bodeb.replying.replier import load_replier
from bodeb.replying.settings import DecodingSettings
from bodeb.serving import memory
from bodeb.serving.bodies import ChatRequest
from bodeb.serving.extra import require_serve_extra
from bodeb.serving.listening import listen
from bodeb.serving.metrics import Metrics
from bodeb.serving.request import read_request
from bodeb.serving.settings import AccessSettings, Limits
from bodeb.serving.worker import ChatJob, Worker
from bodeb.support.errors import BodebError


@pytest.fixture(scope="module")
def model(base):
    return bodeb.load(base("gpt2"))


@pytest.fixture
def order(model):
    def read(content="Hi.", flags=None, key="", **fields):
        request = ChatRequest(messages=[{"role": "user", "content": content}], **fields)
        found = read_request(request, key, replier_of(model), DecodingSettings(**flags or {}), Limits())
        return found.prompts[0], found.settings

    return read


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
        ({"variety": 0.8}, {"temperature": 1}, {"variety": 0.8, "temperature": 1}),
        ({"variety": 0.8}, {"paper": True}, {"paper": True}),
        ({"temperature": 0.8}, {"top_p": 0.9}, {"temperature": 0.8, "top_p": 0.9}),
        ({"fixed_draw": 1}, {"temperature": 0}, {"fixed_draw": 1, "temperature": 0}),
        ({}, {"max_tokens": 10**30}, {"max_new_tokens": 4096}),
        ({}, {"max_tokens": -1, "max_new_tokens": 3}, {"max_new_tokens": 3}),
        ({"variety": 0.8}, {"top_p": 1.0}, {"variety": 0.8, "top_p": 1.0}),
        ({"mean": True, "top_k": 5}, {"paper": True}, {"paper": True, "top_k": 5}),
        ({"noise": 2.0, "fixed_draw": 1}, {"mean": True}, {"mean": True}),
    ],
)
def test_a_request_overrules_only_the_flags_that_it_contradicts(order, flags, fields, expected):
    assert order(flags={"seed": 4, **flags}, **fields)[1] == DecodingSettings(seed=4, **expected)


def test_a_prompt_is_read_afresh_for_another_key_or_salt(base, order, monkeypatch):
    replier, read = load_replier(base("gpt2"), LoadingSettings(), serving=True), []
    network = replier.engine.scheduler.runner.network
    run = network.run
    monkeypatch.setattr(network, "run", lambda ids, *rest: read.append(len(ids)) or run(ids, *rest))

    def tokens_read(message="7" * 90, **who):
        read.clear()
        prompt, decoding = order(message, max_tokens=1, temperature=0, **who)
        list(replier.generate([prompt], decoding))
        return sum(read)

    tenants = [{}, {"key": "a"}, {"key": "b"}, {"key": "a", "cache_salt": "b"}, {"cache_salt": "a"}]
    assert [tokens_read(**who) > 90 for who in tenants * 2] == [True] * 5 + [False] * 5
    replier.card = replier.card.model_copy(update={"system": "8" * 90})  # the operator's, which all share
    assert [tokens_read("Hi.", key=key) > 90 for key in "ab"] == [True, False]


def test_what_is_remembered_for_regenerate_is_bounded_and_expires():
    said = memory.Memory()
    for number in range(100):
        said.note(-1, [Generated(f"Reply {number}", "stop")])
    assert said.shown(-1) == tuple(f"Reply {number}" for number in range(68, 100))
    for conversation in range(3000):
        said.note(conversation, [Generated("a" * 9000, "stop")])
    assert sum(len(text) for conversation in range(3000) for text in said.shown(conversation)) < 4_000_000
    assert said.shown(2999) and not said.shown(-1)
    said._said.expire(time.monotonic() + 601)
    assert not said.shown(2999)


def test_the_worker_outlives_a_refusal_and_a_failure_and_can_give_up(model, order, monkeypatch):
    replier = replier_of(model)
    network, fatal = replier.engine.scheduler.runner.network, replier.engine.renderer.encode("~")[0]
    run = network.run
    monkeypatch.setattr(network, "run", lambda ids, *rest: 1 / 0 if fatal in ids else run(ids, *rest))

    async def outcomes():
        worker = Worker(replier, 10, Metrics())
        asked = [
            order(abstain=True),
            order("~"),
            order("Good.", max_tokens=1, seed=0),
            order("Slow.", max_tokens=60),
        ]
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
        listen(AccessSettings(api_key=[""], port=0))
    monkeypatch.setenv("BODEB_API_KEY", "sesame barley")
    waived = listen(AccessSettings(auth=False, port=0))
    keyed = listen(AccessSettings(port=0))
    with waived.socket, keyed.socket, pytest.raises(BodebError, match="in use"):
        listen(AccessSettings(port=keyed.socket.getsockname()[1]))
    assert (keyed.keys, waived.keys, waived.local_only) == (("sesame", "barley"), (), False)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(BodebError, match=r"uvicorn is not installed.*\[serve\]"):
        require_serve_extra("rate")
