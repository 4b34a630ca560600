"""From an address to a model: what is found out, what is refused, and where the key goes."""

import re
import subprocess
import sys

import pytest
from aiohttp import web
from servers import Server, user
from stand_in import refusal

import bodeb
from bodeb import BodebError
from bodeb.cli.main import main
from bodeb.replying.model import replier_of

KEY = "sk-sesame"


def abilities(url):
    return replier_of(bodeb.load(url)).engine.abilities


def test_a_server_is_known_by_asking_it(stand_in):
    generic, vllm = abilities(stand_in().url), abilities(stand_in("vllm", window=300).url)
    assert (generic.window, generic.continues_openings, generic.keeps_tenants_apart) == (None, False, False)
    assert (vllm.name, vllm.window, vllm.continues_openings, vllm.keeps_tenants_apart) == (
        "vLLM",
        300,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("/v1", "/"),
        ("/v1", "/v1/"),
        ("/v1", "/v1/chat/completions"),
        ("/team/v1", "/team"),
        ("/v1beta/openai", "/v1beta/openai"),
    ],
)
def test_any_spelling_of_the_path_leads_to_the_api(stand_in, api, path):
    server = stand_in(api=api)
    server.say = lambda _: "Here."
    assert bodeb.load(server.url + path).reply("Hello?") == "Here."


@pytest.mark.parametrize("status", [401, 500, 502])
def test_a_gateway_may_fail_on_routes_that_it_does_not_know(stand_in, status):
    server = stand_in()
    server.elsewhere = lambda: web.Response(status=status)
    assert abilities(server.url).name == "this server"


def test_a_name_chooses_among_several_models(stand_in):
    server = stand_in(models=["team/large one", "small:latest"])
    server.say = lambda body: body["model"]
    for name, chosen in [("team/large%20one", "team/large one"), ("small", "small:latest")]:
        assert bodeb.load(f"{server.url}#{name}").reply("Who?") == chosen
    with pytest.raises(BodebError, match=r"several models. Add #NAME.*small:latest"):
        bodeb.load(server.url)
    with pytest.raises(BodebError, match="no model 'smal'"):
        bodeb.load(f"{server.url}#smal")


def test_a_server_that_lists_nothing_needs_a_name(stand_in):
    server = stand_in(models=None)
    with pytest.raises(BodebError, match="add #NAME"):
        bodeb.load(server.url)
    bodeb.load(f"{server.url}#mine").reply("Hello?")
    assert server.bodies[0]["model"] == "mine"


def test_mistakes_in_the_model_are_explained(stand_in, tmp_path, monkeypatch):
    server = stand_in()
    (tmp_path / "model.gguf").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    for model, settings, said in [
        (server.url.replace("//", "//me:secret@"), {}, "^a server's address cannot hold a password"),
        (f"{server.url}?key=secret", {}, "^a server's address cannot hold a password or a query"),
        ("http://", {}, "not an address"),
        ("llama3.2:1b", {}, "#llama3.2:1b for Ollama"),
        (server.url, {"dtype": "int8"}, "--dtype is for a model folder"),
        (tmp_path / "other.gguf", {}, "no such file"),
        (tmp_path / "model.gguf", {}, "not on the PATH. Get it by `brew install llama.cpp`"),
    ]:
        with pytest.raises(BodebError, match=said):
            bodeb.load(model, **settings)
    assert server.headers == []
    server.kill()
    with pytest.raises(BodebError, match=rf"{server.url} does not answer \(.+\). Start it"):
        bodeb.load(server.url)


def test_the_key_is_sent_and_never_shown_or_stored(stand_in, tmp_path, monkeypatch, capsys):
    server, prompts = stand_in(key=KEY), tmp_path / "prompts.txt"
    prompts.write_text("Write a line about rain.\n")
    command = ["generate", server.url, str(prompts), "--out", str(tmp_path / "out.jsonl")]
    monkeypatch.setenv("BODEB_ENGINE_KEY", f"{KEY}-old")
    with pytest.raises(SystemExit):
        main(command)
    monkeypatch.setenv("BODEB_ENGINE_KEY", f"{KEY}\n")
    main(command)
    shown = "".join(capsys.readouterr())
    assert "Put its key in BODEB_ENGINE_KEY" in shown and "1 replies" in shown
    assert KEY not in shown + "".join(file.read_text() for file in tmp_path.iterdir())


def test_the_key_follows_no_redirect_and_passes_no_proxy(stand_in, monkeypatch):
    server, other = stand_in(key=KEY), stand_in()
    server.refuse = lambda _: refusal(307, "Moved", Location=f"{other.url}/v1/chat/completions")
    for name, value in {"BODEB_ENGINE_KEY": KEY, "http_proxy": other.url, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BodebError, match="Give the address that it redirects to"):
        bodeb.load(server.url).reply("Hello?")
    assert other.headers == []


@pytest.mark.parametrize("command", ["generate", "chat", "serve"])
def test_replying_through_a_server_imports_no_torch(stand_in, tmp_path, command):
    server, prompts = stand_in("vllm"), tmp_path / "prompts.txt"
    prompts.write_text("Write a line about rain.\n")
    if command == "serve":
        with Server("serve", server.url, python=["-X", "importtime"]) as ours:
            ours.choices({"messages": user("Write a line about rain."), "n": 3})
            log = ours.log
    else:
        more = [prompts, "--draws", "3", "--out", tmp_path / "out.csv"] * (command == "generate")
        line = [sys.executable, "-X", "importtime", "-m", "bodeb", command, server.url, *more]
        log = subprocess.run(line, input="Hello\n", capture_output=True, text=True, check=True).stderr
    imported = set(re.findall(r"^import time:.*\| +(\w+)", log, re.M))
    assert server.bodies and "aiohttp" in imported
    assert not imported & {"torch", "transformers", "scipy"}
    assert "Traceback" not in log and "Task was destroyed" not in log
