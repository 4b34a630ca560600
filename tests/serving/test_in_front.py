"""`bodeb serve` in front of a stand-in engine, which shows what each request becomes."""

import json
import stat

import pytest
from servers import CHAT, Server, events, texts, user, wait_for
from stand_in import StandIn, refusal

from bodeb.cli.main import main

TEXT, RESPONSES = "/v1/completions", "/v1/responses"
QUESTION, OPEN = "What is the capital of Peru?", "Write a one-sentence complaint about a parcel."
ORDER = {"type": "object", "properties": {"size": {"enum": ["S", "L"]}}, "required": ["size"]}


def sent(engine):
    return [(each["role"], each["content"]) for each in engine.bodies[0]["messages"]]


@pytest.fixture(scope="module")
def keyed(fronted):
    with Server(
        "serve", fronted[0].url, "--api-key", "ant", "--api-key", "bee", "--min-confidence", 0.01
    ) as ours:
        yield ours


def test_regenerate_gives_the_next_sibling_only_to_the_same_client(keyed, engine):
    engine.say = lambda body, invented=engine.say: invented(
        body | {"seed": len(body["messages"][-1]["content"])}
    )

    def ask(key="ant", **fields):
        return texts(keyed.choices({"messages": user(OPEN), **fields}, key=key))[0]

    first = ask()
    assert len({first, ask(), ask(seed=-1), ask(temperature=0.7)}) == 4
    assert {ask("bee"), ask(cache_salt="other"), ask(user="other"), ask(seed=5), ask(seed=5)} == {first}
    assert ask(temperature=0) == ask(temperature=0)


def test_regenerate_follows_a_stream_and_says_when_there_is_no_other_answer(front, engine):
    asked = {"messages": user(QUESTION), "stream": True, "user": "a stream"}
    first, second = (list(events(front.send(CHAT, asked).getresponse()))[-1]["choices"][0] for _ in range(2))
    assert (first["repeat"], second["repeat"]) == (False, True)


def test_each_key_and_salt_has_a_cache_of_its_own(keyed, engine):
    for key, salt in [("ant", None), ("bee", None), ("ant", "pepper"), ("ant", None)]:
        keyed.choices({"messages": user(QUESTION), "cache_salt": salt}, key=key)
    salts = [body["cache_salt"] for body in engine.bodies]
    assert len(set(salts)) == 3 and salts[0] == salts[3]
    assert not {"ant", "bee", "pepper"} & set(salts) and "Authorization" not in engine.headers[-1]
    assert keyed.call("/v1/models", headers={"Authorization": "Bearer ant bee"})[0] == 401


@pytest.mark.parametrize(
    ("fields", "threshold"),
    [
        ({"abstain": False}, 0.01),
        ({"min_confidence": 0}, 0.01),
        ({"confidence": False}, 0.01),
        ({"min_confidence": 1}, 1),
    ],
)
def test_a_client_may_raise_the_threshold_and_never_lower_it(keyed, engine, fields, threshold):
    engine.say = lambda _: ""  # which has a confidence of 0
    (choice,) = keyed.choices({"messages": user(QUESTION), **fields}, key="ant")
    assert (choice["abstained"], choice["threshold"]) == (True, threshold)


@pytest.mark.parametrize("route", [CHAT, TEXT, RESPONSES])
@pytest.mark.parametrize("stream", [False, True])
def test_every_api_says_how_a_reply_came_about(front, engine, route, stream):
    long = [*user("a " * 900), {"role": "assistant", "content": "So?"}, *user(QUESTION)]
    asked = {CHAT: {"messages": long}, TEXT: {"prompt": QUESTION}, RESPONSES: {"input": long}}[route]
    asked |= {"stream": stream, "mean": True, "avoid": ["Lima."]}
    engine.say = lambda _: "Lima."
    *_, last = events(front.send(route, asked).getresponse()) if stream else front.call(route, asked)
    about = last.get("response", last) if route == RESPONSES else last["choices"][0]
    assert (about["decoder"], about["repeat"], about["dropped_turns"]) == ("plain", True, 2 * (route != TEXT))


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        pytest.param(
            [("user", "Hi.")], [("system", "Be kind."), ("user", "Hi.")], id="the operator's persona"
        ),
        pytest.param([("system", ""), ("user", "Hi.")], [("user", "Hi.")], id="no persona"),
        pytest.param(
            [("system", "Be Odo."), ("user", "Hi."), ("assistant", "Hm."), ("system", "Offer a drink.")],
            [("system", "Be Odo."), ("user", "Hi."), ("assistant", "Hm."), ("user", "Offer a drink.")],
            id="a system message last",
        ),
        pytest.param(
            [("system", "Be Odo."), ("assistant", "Halt.")],
            [("system", "Be Odo."), ("user", ""), ("assistant", "Halt."), ("user", "...")],
            id="only a greeting",
        ),
        pytest.param(
            [("user", "Time?"), ("assistant", None), ("tool", "09:30")],
            [("system", "Be kind."), ("user", "Time?\n09:30")],
            id="a tool's call",
        ),
    ],
)
def test_conversations_as_clients_send_them(front, engine, messages, expected):
    asked = {"messages": [{"role": role, "content": content} for role, content in messages], "temperature": 0}
    assert all(texts(front.choices(asked)))
    assert sent(engine) == expected


def test_the_name_that_must_open_a_reply_opens_every_sibling(front, engine):
    def named(body, invented=engine.say):
        is_first = body["messages"][-1]["content"] == OPEN
        return "Odo Vantongeren: " * is_first + invented(body)

    engine.say, persona = (
        named,
        {"role": "system", "content": "You are Odo Vantongeren. Begin with your name."},
    )
    replies = texts(front.choices({"messages": [persona, *user(OPEN)], "n": 4}))
    assert len(set(replies)) == 4 and all(reply.startswith("Odo Vantongeren:") for reply in replies)


def test_an_agents_request_to_the_responses_api(front, engine):
    engine.say = lambda _: '{"size": "S"}'
    call = [{"type": "function_call", "name": "stock"}, {"type": "function_call_output", "output": "S only"}]
    text = {"format": {"type": "json_schema", "name": "order", "schema": ORDER}, "verbosity": "low"}
    status, answer = front.call(RESPONSES, {"input": [*user("Order one."), *call], "text": text})
    assert (status, answer["output"][0]["content"][0]["text"]) == (200, '{"size": "S"}')
    assert sent(engine)[-1] == ("user", "Order one.\nS only")
    assert engine.bodies[0]["response_format"]["json_schema"]["schema"] == ORDER


def test_a_client_cannot_make_the_server_call_another_address(front, engine):
    with StandIn() as other:
        names = ("model", "base_url", "api_base", "url", "engine")
        assert front.choices({"messages": user(QUESTION), **dict.fromkeys(names, f"{other.url}#tiny")})
        assert other.url not in json.dumps(engine.bodies)
        for schema in ({"$ref": f"{other.url}/a.json"}, {"items": {"$dynamicRef": f"{other.url}/a.json"}}):
            shape = {"type": "json_schema", "json_schema": {"schema": schema}}
            status, answer = front.call(CHAT, {"messages": user(QUESTION), "response_format": shape})
            assert (status, answer["error"]["param"]) == (400, "response_format")
        assert (other.headers, len(engine.bodies)) == ([], 1)


@pytest.mark.parametrize("schema", [{"type": "thing"}, {"$ref": "#/$defs/gone"}, {"$ref": "#"}, [1]])
def test_a_bad_schema_is_the_clients_fault(front, engine, schema):
    engine.say, shape = lambda _: "{}", {"type": "json_schema", "json_schema": {"schema": schema}}
    assert front.call(CHAT, {"messages": user(OPEN), "response_format": shape})[0] == 400


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (TEXT, {"prompt": [[7] * 1000] * 8, "n": 16, "echo": True, "logprobs": 20, "max_tokens": 1}),
        (TEXT, {"prompt": ["ab " * 1000] * 8, "n": 16, "echo": True, "logprobs": 20, "max_tokens": 0}),
        (TEXT, {"prompt": ["a"] * 20, "max_tokens": 1000, "n": 1, "candidates": 4}),
        (CHAT, {"messages": user("Hi."), "n": 16, "max_tokens": 1000, "logprobs": True, "top_logprobs": 20}),
    ],
)
def test_a_request_for_too_much_is_refused_before_any_work(server, route, fields):
    before = server.metric("bodeb_replies_total")
    status, answer = server.call(route, fields)
    assert (status, answer["error"]["code"]) == (400, "limit_exceeded")
    assert server.metric("bodeb_replies_total") == before


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_the_engine(front, engine, stream):
    engine.holds_at, abandoned = lambda _: 2, engine.abandoned
    connection = front.send(CHAT, {"messages": user(OPEN), "n": 3, "mean": True, "stream": stream})
    wait_for(lambda: engine.writing == 3)
    connection.close()
    front.wait_until_idle()
    wait_for(lambda: not engine.writing)
    assert engine.abandoned == abandoned + 3


def test_an_engines_faults_reach_the_client_without_its_address(front, engine):
    engine.holds_at, asked = lambda _: 2, {"messages": user(QUESTION), "seed": 1}
    stream = events(front.send(CHAT, asked | {"stream": True}).getresponse())
    next(stream)
    engine.kill()
    engine.start()
    *_, last = stream
    assert last["error"]["code"] == "engine_failed" and engine.url in front.log
    engine.holds_at = lambda _: None
    for theirs, ours in [(404, 502), (400, 400)]:
        engine.refuse = lambda _, status=theirs: refusal(status, "No")
        status, answer = front.call(CHAT, asked)
        assert status == ours and str(engine.port) not in json.dumps([answer, last])
    engine.refuse = lambda _: None
    assert all(texts(front.choices(asked)))


def test_a_model_that_reasons_is_served_and_its_log_is_private(engine, tmp_path):
    engine.say, log = lambda _: "<think> Peru is a country. </think> Lima.", tmp_path / "said.jsonl"
    for _ in range(2):
        with Server("serve", engine.url, "--log-conversations", log) as ours:
            assert texts(ours.choices({"messages": user(QUESTION)})) == ["Lima."]
        assert stat.S_IMODE(log.stat().st_mode) == 0o600
        log.chmod(0o644)
    assert [json.loads(line)["response"] for line in log.read_text().splitlines()] == ["Lima."] * 2


def test_the_log_is_never_added_to_another_file(engine, tmp_path, capsys):
    (corpus := tmp_path / "chats.jsonl").write_text(text := '{"context": "Hi.", "response": "Hello."}\n')
    mode = corpus.stat().st_mode
    with pytest.raises(SystemExit):
        main(["serve", engine.url, "--port", "0", "--log-conversations", str(corpus)])
    assert "bodeb did not write this file" in capsys.readouterr().err
    assert (corpus.read_text(), corpus.stat().st_mode) == (text, mode)
