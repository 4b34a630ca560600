import json

import openai
import pytest
from browsers import PATIENCE_MS, chromium
from servers import Server
from stand_in import StandIn

import bodeb


@pytest.fixture(scope="session")
def markup():
    return "<b>bold</b> &amp; <img src=x onerror=\"document.title = 'ran'\"></script>"


@pytest.fixture(scope="session")
def served_folder(sample, tmp_path_factory):
    """A tiny model with room for long replies, which abstains whenever it is allowed to."""
    import tiny

    base = tiny.save(tmp_path_factory.mktemp("roomy"), "gpt2", max_position_embeddings=2048)
    folder = tmp_path_factory.mktemp("served") / "tiny-bot"
    bodeb.train(sample, folder, base=str(base), max_steps=1, batch_tokens=200, alpha=0.4, context_limit=2048)
    card = json.loads((folder / "bodeb.json").read_text())
    card["calibration"] = {"confidence": {"weights": {"bias": 0.0}, "threshold": 1.0}}
    (folder / "bodeb.json").write_text(json.dumps(card))
    return folder


@pytest.fixture(scope="session")
def server(served_folder, markup):
    flags = ["--max-queue", 24, "--max-new-tokens", 12, "--batch-size", 16, "--fallback", markup]
    with Server("serve", served_folder, *flags, "--allow-origin", "http://localhost:3000/") as running:
        yield running


@pytest.fixture(scope="session")
def fronted():
    """A stand-in for vLLM, and `bodeb serve` in front of it."""
    with (
        StandIn("vllm", window=400) as engine,
        Server("serve", engine.url, "--system", "Be kind.") as running,
    ):
        yield engine, running


@pytest.fixture
def front(fronted):
    return fronted[1]


@pytest.fixture
def engine(fronted, monkeypatch):
    """What a test changes in it is undone."""
    engine = fronted[0]
    for name in ("say", "refuse", "holds_at", "has_logprobs"):
        monkeypatch.setattr(engine, name, getattr(engine, name))
    engine.bodies.clear()
    return engine


@pytest.fixture(scope="session")
def local(served_folder):
    return bodeb.load(served_folder)


@pytest.fixture(scope="session")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """At a phone's width. It must raise no error, fetch from no other site, and never scroll sideways."""
    page, faults = browser.new_page(viewport={"width": 360, "height": 740}), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on(
        "request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url)
    )
    yield page
    overflow = "[...document.querySelectorAll('html, #scroller')].some((e) => e.scrollWidth > e.clientWidth)"
    assert (faults, page.evaluate(overflow), page.title() == "ran") == ([], False, False)
    page.close()


@pytest.fixture
def systems(tmp_path):
    """Files of replies to twelve contexts. Each reply begins with its system's initial."""

    def write(*names, suffix=""):
        for name in names:
            rows = [
                {"context": ["Hi.", f"Topic {at}?{suffix}"], "response": f"{name[0]} {at}{suffix}"}
                for at in range(12)
            ]
            (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return [tmp_path / f"{name}.jsonl" for name in names]

    return write
