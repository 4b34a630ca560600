"""Requests in the shapes that other programs send, and the two routes beside chat. benchmarks/clients.py runs them."""

import openai
import pytest
import torch
from openai.types.responses import Response
from servers import CHAT
from tiny import EOS, plain, tokenizer

from bodeb.models.rendering import Renderer

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the official client, of /v1/completions

QUESTION, TEXT = "How was your weekend?", "/v1/completions"
HELLO = [{"role": "user", "content": QUESTION}]
CLOCK = {"type": "function", "function": {"name": "now", "parameters": {"type": "object", "properties": {}}}}
TAVERN = {
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "stream": False,
    "n": 1,
}
# With most of its text back ends, SillyTavern sends every sampler's setting, under every name that it has.
TAVERN_SAMPLERS = {
    "top_k": -1,
    "top_a": 0,
    "min_p": 0,
    "typical_p": 1,
    "tfs": 1,
    "rep_pen": 1,
    "repeat_penalty": 1,
    "repetition_penalty": 1,
    "repetition_penalty_range": 0,
    "min_tokens": 0,
    "min_length": 0,
    "max_new_tokens": 12,
    "temperature_last": True,
    "stopping_strings": ["\nAna:"],
    "sampler_seed": None,
    "logit_bias": [],
    "truncation_length": 8192,
}


@pytest.mark.parametrize(
    ("route", "fields", "variety"),
    [
        pytest.param(CHAT, {"tools": [CLOCK], "stream": False}, 0.5, id="Open WebUI"),
        pytest.param(
            CHAT, {"temperature": 0.7, "top_k": -1, "max_tokens": -1}, 0.45, id="Open WebUI, with settings"
        ),
        pytest.param(CHAT, {**TAVERN, "max_tokens": 12, "logit_bias": {}}, 0.5, id="SillyTavern"),
        pytest.param(CHAT, {"stream": False}, 0.5, id="LangChain and LiteLLM"),
        pytest.param(CHAT, {"temperature": 0, "stop": ["\n\n"], "max_tokens": 12}, 0, id="a harness"),
        pytest.param(TEXT, {**TAVERN, "stop": ["\nAna:"], "best_of": 1}, 0.5, id="SillyTavern, generic text"),
        pytest.param(TEXT, {**TAVERN, **TAVERN_SAMPLERS}, 0.5, id="SillyTavern, text"),
    ],
)
def test_a_clients_request_gets_the_dial(server, local, route, fields, variety):
    asked = {"messages": HELLO} if route == CHAT else {"prompt": QUESTION + EOS}
    status, body = server.call(route, {"model": "tiny-bot", "seed": 3, **asked, **fields})
    assert status == 200, body
    (choice,) = body["choices"]
    if route == CHAT:
        assert choice["message"]["content"] == local.reply(
            QUESTION, seed=3, variety=variety, max_new_tokens=12
        )
    else:
        dialled, greedy = (
            server.call(TEXT, {"seed": 3, **asked, "variety": each})[1] for each in (variety, 0)
        )
        assert choice["text"] == dialled["choices"][0]["text"] != greedy["choices"][0]["text"]


def test_temperature_0_gives_one_reply(client, local):
    completion = client.chat.completions.create(model="", messages=HELLO, temperature=0, top_p=0.9, n=8)
    greedy = local.reply(QUESTION, mean=True, max_new_tokens=12)
    assert {choice.message.content for choice in completion.choices} == {greedy}


@pytest.mark.parametrize(("presence", "frequency"), [(0, 0), (1.5, 0), (-2, 0.9)])
def test_a_text_is_continued_under_openais_penalties(client, served_folder, presence, frequency):
    network, prompt, new = plain(served_folder), tokenizer().encode("Well, I"), []
    for _ in range(12):
        times = torch.tensor(new, dtype=torch.long).bincount(minlength=400)
        logits = network(torch.tensor([prompt + new])).logits[0, -1]
        new.append(int((logits - presence * (times > 0) - frequency * times).argmax()))
    fields = {"model": "", "temperature": 0, "presence_penalty": presence, "frequency_penalty": frequency}
    whole = client.completions.create(prompt="Well, I", **fields)
    streamed = "".join(
        chunk.choices[0].text for chunk in client.completions.create(prompt=prompt, stream=True, **fields)
    )
    assert whole.choices[0].text == streamed == tokenizer().decode(new, skip_special_tokens=True)


@pytest.mark.parametrize("new", [0, 1])
def test_a_harness_gets_each_prompts_log_probabilities(client, served_folder, new):
    texts = [f"Né?{EOS}Fine.", "Go on"]
    prompts = [tokenizer().encode(text) for text in texts]
    scored = client.completions.create(
        model="", prompt=prompts, echo=True, logprobs=1, max_tokens=new, temperature=0
    )
    assert scored.usage.prompt_tokens == sum(map(len, prompts))
    for text, ids, choice in zip(texts, prompts, scored.choices, strict=True):
        log_p = plain(served_folder)(torch.tensor([ids])).logits[0, :-1].log_softmax(1)
        found = choice.logprobs
        assert choice.text.startswith(text) and choice.text == "".join(found.tokens)
        assert (len(found.tokens), found.token_logprobs[0]) == (len(ids) + new, None)
        own = log_p[range(len(ids) - 1), ids[1:]].tolist()
        assert found.token_logprobs[1 : len(ids)] == pytest.approx(own, abs=1e-3)
        best = [max(top.values()) for top in found.top_logprobs[1 : len(ids)]]
        assert best == pytest.approx(log_p.amax(1).tolist(), abs=1e-3)


@pytest.mark.parametrize(
    "fields", [{"prompt": [400]}, {"prompt": []}, {"prompt": "word " * 3000, "echo": True}]
)
def test_a_prompt_that_cannot_be_read_is_refused(server, fields):
    assert server.call(TEXT, fields)[0] == 400


def test_a_tokens_bytes_may_be_part_of_a_character(client):
    text, renderer = "né 🙂", Renderer(tokenizer())
    assert b"".join(map(renderer.token_bytes, renderer.encode(text))) == text.encode()
    fields = {"temperature": 2, "seed": 1, "max_tokens": 40, "extra_body": {"mean": True}}
    (choice,) = client.chat.completions.create(model="", messages=HELLO, logprobs=True, **fields).choices
    spelt = bytes(byte for token in choice.logprobs.content for byte in token.bytes)
    assert spelt.decode(errors="replace").replace(EOS, "").strip() == choice.message.content
    assert spelt != spelt.decode(errors="replace").encode()


def test_responses(client, local):
    fields = {"model": "", "instructions": "Be brief.", "max_output_tokens": 7, "extra_body": {"seed": 2}}
    expected = local.reply(["Hi.", "Hello.", QUESTION], system="Be brief.", seed=2, max_new_tokens=7)
    earlier = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello."}]}
    turns = [{"role": "user", "content": [{"type": "input_text", "text": "Hi."}]}, earlier, *HELLO]
    whole = Response.model_validate(client.responses.create(input=turns, **fields).to_dict())
    assert (whole.output_text, whole.status, whole.usage.output_tokens) == (expected, "incomplete", 7)
    with client.responses.stream(input=turns, **fields) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text == expected
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        client.responses.create(model="", input=QUESTION, previous_response_id=whole.id)
