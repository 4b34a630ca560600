"""The real llama.cpp and Ollama, with a tiny random model. Each is skipped where its program is absent."""

import io
import json
import shutil

import psutil
import pytest
import torch
from servers import CHAT, Server, events, llama_server, ollama, texts, user, wait_for

import bodeb
from bodeb.cli.main import main
from bodeb.engines.protocol import EngineError, TooLongError
from bodeb.replying.model import replier_of

QUESTION, OPEN = "How was your weekend?", "Write a line about rain."
WINDOW = 512


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """It writes only printable ASCII, since each server has its own way with bytes that are no text."""
    import tiny

    folder, words = tmp_path_factory.mktemp("ascii"), tiny.tokenizer(tiny.TEMPLATE)
    network = tiny.network("llama", max_position_embeddings=WINDOW, tie_word_embeddings=False)
    pieces = (words.decode([at], skip_special_tokens=True) for at in range(tiny.VOCABULARY))
    barred = [not (piece and piece.isascii() and piece.isprintable()) for piece in pieces]
    with torch.no_grad():  # the first dimension carries a constant, which is the head's bias
        network.model.embed_tokens.weight[:, 0] = 1
        for layer in network.model.layers:
            layer.self_attn.o_proj.weight[0] = layer.mlp.down_proj.weight[0] = 0
        network.lm_head.weight[:, 0] = -200 * torch.tensor(barred)
    network.save_pretrained(folder)
    words.save_pretrained(folder)
    return bodeb.export(folder, tmp_path_factory.mktemp("gguf"), format="gguf", dtype="float32")


@pytest.fixture(scope="module", params=["llama-server", "ollama"])
def engine(request, tmp_path_factory):
    need(request.param)
    export = request.getfixturevalue("export")
    if request.param == "ollama":
        running = ollama(export, tmp_path_factory.mktemp("ollama"))
    else:
        running = llama_server(
            export / "model.gguf", "--threads", 1, "--parallel", 2, "--ctx-size", 2 * WINDOW
        )
    with running as server:
        server.title = {"ollama": "Ollama", "llama-server": "llama.cpp"}[request.param]
        yield server


@pytest.fixture(scope="module")
def model(engine):
    return bodeb.load(engine.url)


@pytest.fixture(scope="module")
def greedy(engine):
    """The engine's own text."""
    (choice,) = engine.choices(
        {"model": "exported", "messages": user(QUESTION), "temperature": 0, "max_tokens": 12}
    )
    return choice["message"]["content"].strip()


def test_the_engine_is_recognised(engine, model):
    found = replier_of(model).engine.abilities
    assert (found.name, found.window) == (engine.title, WINDOW)
    assert found.follows_instructions and found.continues_openings


def test_variety_0_is_the_engines_own_text_with_a_confidence(model, greedy):
    (answer,) = model.answers(QUESTION, variety=0, max_new_tokens=12, logprobs=True, top_logprobs=3)
    assert (answer.text, answer.finish_reason, len(answer.tokens)) == (greedy, "length", 12)
    assert all(token.logprob == token.top_logprobs[0][1] < 0 for token in answer.tokens)
    assert 0 < answer.confidence < 1 and answer.prompt_tokens > 10
    assert "".join(model.stream(QUESTION, variety=0, max_new_tokens=12)) == greedy
    assert model.reply(QUESTION, variety=0, max_new_tokens=12, repeat_penalty=9) != greedy


def test_a_seed_fixes_a_sample(model):
    replies = [model.reply(OPEN, seed=seed, max_new_tokens=6) for seed in (1, 2, 1)]
    assert replies[0] == replies[2] != replies[1]


def test_an_opening_is_continued_and_not_repeated(model):
    messages = [*user(QUESTION), {"role": "assistant", "content": "It was lovely"}]
    (answer,) = model.answers(messages, variety=0, max_new_tokens=5)
    assert "lovely" not in answer.text and len(answer.tokens) == 5
    assert all(token.text for token in answer.tokens)


def test_chat_and_generate(engine, greedy, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{QUESTION}\n"))
    main(["chat", engine.url, "--variety", "0", "--max-new-tokens", "12"])
    shown = capsys.readouterr()
    assert shown.out == f"{greedy}\n" and "confidence " in shown.err
    out = bodeb.generate(engine.url, [OPEN, QUESTION], tmp_path / "out.jsonl", draws=3, max_new_tokens=8)
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert len(rows) == 6 and all(row["response"] and row["confidence"] is not None for row in rows)


def test_serve(engine, greedy):
    with Server("serve", engine.url, "--max-new-tokens", 12) as ours:
        asked = {"messages": user(QUESTION), "temperature": 0}
        assert texts(ours.choices(asked)) == texts(ours.choices(asked | {"cache_salt": "x"})) == [greedy]
        chunks = [
            each["choices"][0] for each in events(ours.send(CHAT, asked | {"stream": True}).getresponse())
        ]
        assert "".join(chunk["delta"].get("content", "") for chunk in chunks) == greedy
        assert 0 < chunks[-1]["confidence"] < 1
        text = {"model": "exported", "prompt": f"<|turn|>user\n{QUESTION}<|end|>\n<|turn|>assistant\n"}
        (choice,) = ours.choices(text | {"temperature": 0}, "/v1/completions")
        assert choice["text"].strip() == greedy and choice["confidence"]


def test_replies_fit_a_schema(model):
    fields = {"size": {"enum": ["🙂", "大", "é"]}, "gift": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    for answer in model.answers("Invent an order.", 2, schema=schema):
        order = json.loads(answer.text)
        assert order["size"] in ("🙂", "大", "é") and isinstance(order["gift"], bool)
        assert "".join(token.text for token in answer.tokens).strip() == answer.text


def test_nothing_is_cut_in_silence(model):
    with pytest.raises(TooLongError, match="the last message is too long by"):
        model.reply("7" * 600)
    turns = ["7" * 300, "Fine.", "8" * 300]  # a token a digit, which is far more than is estimated
    (answer,) = model.answers(turns, variety=0, max_new_tokens=4)
    assert (answer.dropped_turns, answer.text) == (2, model.reply(turns[-1], variety=0, max_new_tokens=4))
    (answer,) = model.answers("7" * 400, mean=True, temperature=2, max_new_tokens=250)
    assert answer.finish_reason == "length" and 50 < len(answer.tokens) < WINDOW - 400
    assert model.answers("7" * 400, variety=0, max_new_tokens=250)[0].finish_reason == "length"  # a loop


def test_a_file_gets_a_server_of_its_own_that_ends_with_it(export, monkeypatch):
    need("llama-server")
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")
    file, before = export / "model.gguf", set(psutil.Process().children())
    for ending in ("closed", "killed"):
        model = bodeb.load(file)
        (child,) = set(psutil.Process().children()) - before
        assert model.reply(QUESTION, max_new_tokens=3)
        if ending == "killed":
            child.kill()
            with pytest.raises(EngineError, match=r"llama-server, for model.gguf, does not answer"):
                model.reply(QUESTION)
        model.close()
        assert not child.is_running()
    with Server("serve", file) as ours:
        (child,) = psutil.Process(ours.process.pid).children()
    wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


def test_a_file_that_is_no_model_is_explained(tmp_path):
    need("llama-server")
    (tmp_path / "model.gguf").write_text("Not found")
    with pytest.raises(bodeb.BodebError, match="llama-server cannot run it"):
        bodeb.load(tmp_path / "model.gguf")
