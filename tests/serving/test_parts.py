"""The server's pieces, in the cases that a real model will not produce on demand."""

import asyncio
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bodeb.engine.settings import DecodingSettings
from bodeb.replying.messages import Generated, Token
from bodeb.serving.chat.metrics import Metrics
from bodeb.serving.chat.request import ChatRequest, make_order
from bodeb.serving.chat.scheduler import Scheduler
from bodeb.serving.chat.stops import apply_stops
from bodeb.serving.extra import require_serve_extra
from bodeb.serving.listening import listen
from bodeb.serving.settings import AccessSettings, Limits
from bodeb.support.errors import BodebError


def order(content="Hi.", flags=None, **fields):
    request = ChatRequest(messages=[{"role": "user", "content": content}], **fields)
    return make_order(request, DecodingSettings(**flags or {}), Limits())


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
        ({"variety": 0.8}, {"temperature": 0.7}, {"temperature": 0.7}),
        ({"variety": 0.8}, {"top_p": 1.0}, {"variety": 0.8}),
        ({"mean": True, "top_k": 5}, {"variety": 0.2}, {"variety": 0.2}),
        ({"noise": 2.0, "fixed_draw": 1}, {"mean": True}, {"mean": True}),
    ],
)
def test_a_request_overrules_only_the_flags_that_it_contradicts(flags, fields, expected):
    assert order(flags={"seed": 4, **flags}, **fields).settings == DecodingSettings(seed=4, **expected)


class Echo:
    """A session that repeats each prompt. It refuses "bad", fails on "fatal" and never finishes "slow"."""

    running = waiting = 0

    def __init__(self):
        self.prompts, self.tickets = {}, iter(range(100))

    @property
    def busy(self):
        return bool(self.prompts)

    def submit(self, prompt, *_):
        if prompt.turns == ["bad"]:
            raise BodebError("not that")
        self.prompts[ticket := next(self.tickets)] = prompt.turns[0]
        return ticket

    def cancel(self, ticket):
        self.prompts.pop(ticket, None)

    def step(self):
        if "fatal" in self.prompts.values():
            raise BodebError("out of memory")
        done = [ticket for ticket, text in self.prompts.items() if text != "slow"]
        return [(ticket, Generated(self.prompts.pop(ticket), "stop")) for ticket in done]


def test_the_scheduler_outlives_a_refusal_and_a_failure_and_can_give_up():
    async def outcomes():
        scheduler, jobs = Scheduler(Echo, 10, Metrics()), []
        for together in (["bad", "good"], ["fatal"], ["after", "slow"]):
            for text in together:
                jobs.append(scheduler.admit(order(text)))
                scheduler.work()
        scheduler.give_up()
        await asyncio.wait_for(asyncio.gather(*(job.changed.wait() for job in jobs)), 10)
        return [job.refusal.status if job.refusal else job.replies[0].text for job in jobs]

    assert asyncio.run(outcomes()) == [400, "good", 500, "after", 503]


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
