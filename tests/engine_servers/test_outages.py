"""A server that is busy, slow or gone."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import aiohttp
import pytest
from aiohttp import web
from servers import wait_for
from stand_in import refusal

import bodeb
from bodeb.engines.protocol import EngineError
from bodeb.engines.servers import client

QUESTION = "What is the capital of Peru?"


def test_a_busy_server_is_tried_again_after_the_wait_that_it_asks_for(stand_in, waits):
    server = stand_in()
    faults = iter(
        [
            refusal(429, "Slow down", **{"Retry-After": "7"}),
            web.Response(status=502, text="<html>Bad gateway</html>"),
            web.Response(text='data: {"error": {"message": "Out of memory"}}\n\n'),
            web.Response(text='data: {"choices": [{"delta": {"content": "Half"}}]}\n\n'),
            refusal(503, "Loading", **{"Retry-After": "86400"}),
        ]
    )
    server.refuse, server.say = lambda _: next(faults, None), lambda _: "Lima."
    assert bodeb.load(server.url).reply(QUESTION) == "Lima."
    assert waits == pytest.approx([7, 0.4, 0.8, 1.6, 60])


@pytest.mark.parametrize(("status", "tries"), [(500, 6), (404, 1)])
def test_a_lasting_fault_is_reported_in_the_servers_words(stand_in, status, tries):
    server = stand_in()
    server.refuse = lambda _: refusal(status, "The weights\nare gone.")
    with pytest.raises(EngineError, match=rf"{server.url} answered {status} \(The weights are gone\)"):
        bodeb.load(server.url).reply(QUESTION)
    assert len(server.bodies) == tries


@pytest.mark.parametrize("last", ["", '{"error": "prediction aborted, token repeat limit reached"}'])
def test_a_loop_that_the_server_breaks_off_is_a_cut_reply(stand_in, last):
    server, event = stand_in(), 'data: {"choices": [{"delta": {"content": " ha"}}]}\n\n'
    server.refuse = lambda _: web.Response(text=event * 31 + last)
    (answer,) = bodeb.load(server.url).answers(QUESTION)
    assert (answer.text.split(), answer.finish_reason, len(server.bodies)) == (["ha"] * 31, "length", 1)


def test_a_silent_server_is_given_up(stand_in, monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT", aiohttp.ClientTimeout(sock_read=1))
    server = stand_in()
    server.holds_at = lambda _: 1
    with pytest.raises(EngineError, match="has said nothing"):
        bodeb.load(server.url).reply(QUESTION)
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    ("owner", "settings", "bound"), [("someone", {}, 16), ("vllm", {}, 256), ("vllm", {"batch_size": 3}, 3)]
)
def test_enough_requests_are_in_flight_and_no_more(stand_in, owner, settings, bound):
    server = stand_in(owner)
    server.holds_at, server.say = lambda _: 0, lambda body: body["messages"][0]["content"]
    prompts = [f"Number {at}" for at in range(bound + 20)]
    with ThreadPoolExecutor() as pool:
        replies = pool.submit(bodeb.load(server.url).replies, prompts, variety=0, **settings)
        try:
            wait_for(lambda: server.writing >= bound)
        finally:
            server.release()
    assert (replies.result(), server.most_writing) == (prompts, bound)


def test_leaving_a_stream_stops_the_server(stand_in):
    server = stand_in()
    server.holds_at, model = lambda _: 2, bodeb.load(server.url)
    stream = model.stream(QUESTION)
    assert next(stream).startswith("The")
    stream.close()
    wait_for(lambda: server.abandoned == 1)


def test_a_stream_whose_server_dies_ends_with_an_error_and_is_not_begun_again(stand_in):
    server = stand_in()
    server.holds_at = lambda _: 2
    stream = bodeb.load(server.url).stream(QUESTION)
    next(stream)
    server.kill()
    server.start()
    with pytest.raises(EngineError, match=server.url):
        list(stream)
    assert len(server.bodies) == 1


@pytest.mark.parametrize("unique", [False, True])
def test_generate_resumes_after_its_server_dies(stand_in, tmp_path, unique):
    server, out, numbers = stand_in("vllm"), tmp_path / "data.jsonl", count()
    prompts = [f"Write a one-sentence complaint about parcel {at}." for at in range(4)]

    def generate(out):
        bodeb.generate(server.url, prompts, out, draws=5, unique=unique, batch_size=2)
        return [json.loads(line) for line in out.read_text().splitlines()]

    server.holds_at = lambda _: 3 if next(numbers) >= 14 else None
    with ThreadPoolExecutor() as pool:
        broken = pool.submit(generate, out)
        try:
            wait_for(lambda: len(server.bodies) == 16 and out.exists())
        finally:
            server.kill()
    with pytest.raises(EngineError, match=rf"{server.url} does not answer.*Start it, and try again"):
        broken.result()
    kept = [json.loads(line)["response"] for line in out.read_text().splitlines()]
    server.holds_at = lambda _: None
    server.start()
    rows = generate(out)
    replies = [row["response"] for row in rows]
    assert [(row["prompt_id"], row["draw"]) for row in rows] == [divmod(at, 5) for at in range(20)]
    assert 0 < len(kept) < len(set(replies)) == 20 and replies[: len(kept)] == kept
    assert unique or rows == generate(tmp_path / "unbroken.jsonl")
