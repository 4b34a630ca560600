"""A real server process, through the official client. The reference is the same model in this process."""

import json
import math
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from servers import CHAT, Server
from tiny import plain, tokenizer

import bodeb

HELLO = [{"role": "user", "content": "How was your weekend?"}]
# Greedy at the mean, this model never ends a reply by itself.
LONG = {"messages": HELLO, "mean": True, "max_tokens": 1000}


@pytest.fixture(scope="module")
def create(client):
    return lambda messages=HELLO, **fields: client.chat.completions.create(
        model="any", messages=messages, **fields
    )


def texts(completion):
    return [choice.message.content for choice in completion.choices]


def gathered(stream):
    """By index: the text, the finish reasons and the log-probabilities."""
    found = {}
    for chunk in stream:
        for choice in chunk.choices:
            text, reasons, odds = found.get(choice.index, ("", [], []))
            assert not reasons
            found[choice.index] = (
                text + (choice.delta.content or ""),
                [choice.finish_reason] if choice.finish_reason else [],
                odds + (choice.logprobs.content if choice.logprobs else []),
            )
    return [found[index] for index in sorted(found)]


def test_models(client):
    (model,) = client.models.list()
    assert (model.id, model.method, model.can_abstain) == ("tiny-bot", "bodeb-m", True)
    assert client.models.retrieve("tiny-bot") == model
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"variety": 0.9},
        {"paper": True},
        {"mean": True},
        {"paper": True, "temperature": 0.8, "top_p": 0.7},
        {"variety": 0.5, "top_k": 5},
    ],
)
def test_replies_are_the_librarys(create, local, settings):
    completion = create(seed=3, n=3, extra_body=settings)
    expected = local.answers(HELLO[0]["content"], 3, seed=3, max_new_tokens=12, **settings)
    assert texts(completion) == [each.text for each in expected]
    assert [each.finish_reason for each in completion.choices] == [each.finish_reason for each in expected]
    assert completion.usage.prompt_tokens == len(tokenizer().encode(HELLO[0]["content"])) + 1
    assert completion.usage.completion_tokens == sum(len(each.tokens) for each in expected)
    assert len(set(texts(completion))) == (1 if "mean" in settings else 3)


def test_roles_parts_and_runs_of_messages(create, local):
    parts = [{"type": "text", "text": "Fine."}, {"type": "text", "text": "And you?"}]
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "assistant", "content": "How are you?"},
        {"role": "user", "content": parts},
        {"role": "user", "content": "<|endoftext|>", "name": "ana"},
    ]
    turns = ["How are you?", "Fine.\nAnd you?\n<|endoftext|>"]
    neutral = {"frequency_penalty": 0, "tools": [], "user": "ana", "temperature": None, "stop": ""}
    expected = local.reply(turns, system="Be brief.", seed=1, max_new_tokens=12)
    assert texts(create(messages, seed=1, **neutral)) == [expected]


def test_a_last_message_from_the_assistant_is_continued(create, local):
    messages = [*HELLO, {"role": "assistant", "content": "It was"}]
    rest = local.reply(messages, mean=True, max_new_tokens=12)
    assert texts(create(messages, extra_body={"mean": True})) == [rest]
    assert gathered(create(messages, stream=True, extra_body={"mean": True}))[0][0] == rest


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("long", ["system", "user"])
def test_what_cannot_fit_is_refused_with_its_excess(create, long, stream):
    messages = [{"role": role, "content": "7" * (3000 if role == long else 1)} for role in ("system", "user")]
    with pytest.raises(openai.BadRequestError, match=r"too long by 9\d\d tokens") as refused:
        create(messages, stream=stream)
    assert refused.value.code == "context_length_exceeded"


def test_a_long_persona_takes_room_from_the_reply(create):
    completion = create(
        [{"role": "system", "content": "7" * 2000}, *HELLO], max_tokens=300, extra_body={"mean": True}
    )
    assert (completion.usage.total_tokens, completion.choices[0].dropped_turns) == (2048, 0)


def test_old_turns_are_dropped_and_counted(create, local):
    turns = ["7" * 1500, "Fine.", "8" * 1500]
    messages = [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]
    (choice,) = create(messages, temperature=0).choices
    assert choice.dropped_turns > 0
    assert choice.message.content == local.reply(turns[choice.dropped_turns :], variety=0, max_new_tokens=12)


def test_a_reply_fits_the_response_format(create):
    fields = {"size": {"$ref": "#/$defs/size"}}
    schema = {"type": "object", "properties": fields, "required": ["size"], "additionalProperties": False}
    shape = {"name": "order", "schema": schema | {"$defs": {"size": {"enum": ["S", "L"]}}}}
    completion = create(n=2, max_tokens=30, response_format={"type": "json_schema", "json_schema": shape})
    assert all(json.loads(text) in ({"size": "S"}, {"size": "L"}) for text in texts(completion))


@pytest.mark.parametrize("fields", [{}, {"temperature": 0}, {"variety": 0.5}, {"paper": True}])
def test_neutral_values_change_nothing(create, fields):
    neutral = {
        "repeat_penalty": 1.0,
        "top_k": 0,
        "top_p": 1,
        "min_p": 0,
        "presence_penalty": 0,
        "mean": False,
    }
    assert create(seed=1, extra_body=fields | neutral).choices == create(seed=1, extra_body=fields).choices


def test_an_unseeded_request_has_a_new_seed_and_reports_it(create):
    first, second = create(temperature=1, user="one"), create(temperature=1, user="another")
    assert texts(first) != texts(second)
    assert texts(create(temperature=1, seed=first.seed)) == texts(first)


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_length(create, name):
    completion = create(extra_body={"mean": True}, **{name: 5})
    assert (completion.usage.completion_tokens, completion.choices[0].finish_reason) == (5, "length")


def test_a_stream_adds_up_to_the_whole(create):
    fields = {"seed": 5, "n": 3, "temperature": 1, "logprobs": True, "max_tokens": 30}
    whole = create(**fields)
    chunks = list(create(stream=True, stream_options={"include_usage": True}, **fields))
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.usage for chunk in chunks if chunk.usage] == [chunks[-1].usage] == [whole.usage]
    for (text, reasons, odds), choice in zip(gathered(chunks), whole.choices, strict=True):
        assert (text, reasons) == (choice.message.content, [choice.finish_reason])
        assert [each.token for each in odds] == [each.token for each in choice.logprobs.content]


def test_logprobs_are_transformers(create, served_folder):
    (choice,) = create(logprobs=True, top_logprobs=4, max_tokens=3, extra_body={"mean": True}).choices
    network, ids = plain(served_folder), [*tokenizer().encode(HELLO[0]["content"]), 0]
    assert len(choice.logprobs.content) == 3
    for entry in choice.logprobs.content:
        top = network(torch.tensor([ids])).logits[0, -1].log_softmax(0).topk(4)
        assert [each.logprob for each in entry.top_logprobs] == pytest.approx(top.values.tolist(), abs=1e-3)
        assert entry.logprob == entry.top_logprobs[0].logprob
        ids.append(int(top.indices[0]))


@pytest.mark.parametrize("uncertainty", [False, True])
def test_stop(create, uncertainty):
    fields = {"seed": 2, "temperature": 1, "max_tokens": 30, "extra_body": {"uncertainty": uncertainty}}
    whole = create(**fields)
    (text,) = texts(whole)
    stops = [text[3:6] + "never", text[9:17]]
    stopped = create(stop=stops, **fields)
    assert (texts(stopped), stopped.choices[0].finish_reason) == ([text[:9]], "stop")
    assert stopped.usage.completion_tokens < whole.usage.completion_tokens
    assert ("uncertainty" in stopped.choices[0].model_extra) == uncertainty
    assert gathered(create(stop=stops, stream=True, **fields)) == [(text[:9], ["stop"], [])]


def test_uncertainty_and_abstention(create, local, markup):
    (choice,) = create(seed=4, extra_body={"uncertainty": True}).choices
    (expected,) = local.answers(HELLO[0]["content"], seed=4, max_new_tokens=12, uncertainty=True)
    assert choice.uncertainty["epistemic"] == pytest.approx(expected.uncertainty.epistemic, rel=1e-3)
    assert 0 < choice.uncertainty["epistemic"] < choice.uncertainty["total"] < math.log(400)
    doubts = [each["doubt"] for each in choice.uncertainty["tokens"]]
    assert doubts == pytest.approx([token.doubt for token in expected.tokens], rel=1e-3)
    assert not choice.abstained

    (choice,) = create(stop="b", extra_body={"abstain": True}).choices
    assert (choice.abstained, choice.message.content) == (True, markup)
    assert gathered(create(stream=True, extra_body={"abstain": True, "fallback": "Pass."}))[0][0] == "Pass."


def test_a_seeded_reply_is_the_same_among_neighbours_good_and_bad(create, server):
    ways = [{"paper": True}, {"variety": 0.7}, {"temperature": 1.2}, {"mean": True}]

    def ask(at):
        messages = [{"role": "user", "content": "Tell me more. " * (1 + at * at)}]
        return texts(create(messages, seed=at, extra_body=ways[at % 4]))

    alone = [ask(at) for at in range(12)]
    neighbour = server.send(CHAT, {**LONG, "n": 4})
    server.wait_until(running_rows=4)
    with ThreadPoolExecutor(14) as pool:
        odd = [{"temperature": 1e-300}, {"top_p": 0}, {"min_p": 1}, {"top_k": 2**31 - 1}, {"n": 0}]
        statuses = pool.map(lambda fields: server.call(CHAT, {"messages": HELLO, **fields})[0], odd)
        assert list(pool.map(ask, range(12))) == alone
        assert list(statuses) == [200, 200, 200, 200, 400]
    neighbour.close()
    server.wait_until_idle()


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_until_a_client_leaves(create, server, stream):
    abandoned = server.metric("bodeb_replies_total", outcome="abandoned")
    hog = server.send(CHAT, {**LONG, "n": 16, "stream": stream})
    server.wait_until(running_rows=16)
    with pytest.raises(openai.RateLimitError) as refused:
        create(n=9)
    assert (refused.value.code, refused.value.response.headers["retry-after"]) == ("queue_full", "1")
    hog.close()
    server.wait_until_idle()
    assert server.metric("bodeb_replies_total", outcome="abandoned") == abandoned + 16
    assert len(create(n=9).choices) == 9


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": HELLO * 257}, "messages"),
        ({"messages": [{"role": "assistant", "content": None}]}, "messages"),
        ({"messages": [{"role": "narrator", "content": "1"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content"),
        ({"n": 17}, "n"),
        ({"n": True}, "n"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": 9, "candidates": 2}, "candidates"),
        ({"temperature": -1}, "temperature"),
        ({"stop": [1]}, "stop[0]"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"varietty": 1}, "varietty"),
        ({"mean": True, "noise": 1}, None),
    ],
)
def test_a_bad_field_is_named(create, fields, param):
    with pytest.raises(openai.BadRequestError) as refused:
        create(extra_body=fields)
    assert (refused.value.param, refused.value.type) == (param, "invalid_request_error")


def test_bodies_and_paths(server):
    good = json.dumps({"messages": HELLO}).encode()
    for body in (b"", b"[]", b"\xff\xfe", good[:-1], b"[" * 50_000, good[:-1] + b', "top_p": NaN}'):
        assert server.call(CHAT, body)[0] == 400
    assert server.call(CHAT, b" " * 2_000_000)[0] == server.call(CHAT, iter([b" " * 1000] * 300))[0] == 413
    assert server.call(CHAT, b"\xef\xbb\xbf" + good)[0] == 200
    for content in ("", "\0"):
        assert (
            server.call(CHAT, {"messages": [{"role": "user", "content": content}], "max_tokens": 1})[0] == 200
        )
    assert (server.call(CHAT)[0], server.call("/static/..%2Fweb.py")[0]) == (405, 404)
    assert set(server.call("/v1/embeddings", good)[1]["error"]) == {"message", "type", "param", "code"}
    assert server.call("/health") == (200, {"status": "ok"})
    assert server.metric("bodeb_requests_total", route=CHAT, status="413") == 2


def test_other_sites_are_kept_out(server):
    def status(**headers):
        return server.call("/v1/models", headers=headers)[0]

    assert (
        status(Origin="https://site.example") == status(Origin="null") == status(Host="site.example") == 403
    )
    assert status(Origin=server.url) == status(Host="localhost:8000") == 200
    allowed = server.send("/v1/models", headers={"Origin": "http://localhost:3000"}).getresponse()
    assert (allowed.status, allowed.getheader("access-control-allow-origin")) == (
        200,
        "http://localhost:3000",
    )


def test_nothing_is_logged(create, server):
    create()
    assert server.log == ""


def test_a_keyed_server_logs_on_request_and_drains(served_folder, local, tmp_path):
    log = tmp_path / "said.jsonl"
    flags = [
        "--api-key",
        "sesame",
        "--log-conversations",
        log,
        "--paper",
        "--fixed-draw",
        7,
        "--max-new-tokens",
        12,
    ]
    with Server("serve", served_folder, *flags) as keyed:
        client = openai.OpenAI(base_url=f"{keyed.url}/v1", api_key="sesame", max_retries=0)
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="sésame".encode().hex()).models.list()
        assert [keyed.call(path)[0] for path in ("/", "/health", "/metrics")] == [200, 200, 401]

        fixed = texts(client.chat.completions.create(model="", messages=HELLO))
        assert fixed == [local.reply(HELLO[0]["content"], paper=True, fixed_draw=7, max_new_tokens=12)]
        stream = client.chat.completions.create(
            model="", messages=HELLO, max_tokens=400, stream=True, extra_body={"mean": True}
        )
        keyed.process.send_signal(signal.SIGTERM)
        ((text, reasons, _),) = gathered(stream)
        assert (reasons, keyed.process.wait(30)) == (["length"], 0)
    assert text.startswith(local.reply(HELLO[0]["content"], mean=True, max_new_tokens=12).rstrip("\ufffd"))
    assert [json.loads(line)["response"] for line in log.read_bytes().splitlines()] == [*fixed, text]
    assert bodeb.evaluate(log, ["dist1"]).count == 2


def test_confidence_comes_with_every_reply_and_can_withhold_it(create, local, markup):
    (expected,) = local.answers(HELLO[0]["content"], seed=4, max_new_tokens=12)
    (choice,) = create(seed=4).choices
    assert (choice.confidence, choice.calibrated) == (pytest.approx(expected.confidence, abs=0.002), True)
    assert list(create(seed=4, stream=True))[-1].choices[0].confidence == choice.confidence
    assert create(seed=4, extra_body={"confidence": False}).choices[0].confidence is None
    for least, text in ((choice.confidence, expected.text), (choice.confidence + 0.001, markup)):
        assert texts(create(seed=4, extra_body={"min_confidence": least})) == [text]
