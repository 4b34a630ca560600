"""Exported GGUF files, in llama.cpp's own server or in Ollama, on loopback.

python benchmarks/exports.py greedy MODEL --corpus dailydialog --server PATH [--draw 7] [--dtype int8]
python benchmarks/exports.py search|variety MODEL --server PATH
"""

import argparse
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import openai

import bodeb
from bodeb.corpus import open_corpus

LONGEST, DRAWS = 32, 8
QUESTIONS = Path(__file__).with_name("data") / "many-answers"
SEARCHED = [(0.7, 0.05), (1.5, 0.3)]


@contextmanager
def running(options: argparse.Namespace, **exporting: object) -> Iterator[openai.OpenAI]:
    """The server gets no template and no sampler flags: those come from the export."""
    with tempfile.TemporaryDirectory() as folder:
        bodeb.export(
            options.model, folder, draw=options.draw, format="gguf", dtype=options.dtype, **exporting
        )
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        is_ollama = options.server.endswith("ollama")
        flags = f"--model model.gguf --host 127.0.0.1 --port {port} --threads 1 --ctx-size 4096 --parallel {DRAWS}"
        private = {"HOME": folder, "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        how = {
            "cwd": folder,
            "env": os.environ | private,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        server = subprocess.Popen([options.server, *(["serve"] if is_ollama else flags.split())], **how)
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", max_retries=0)
        try:
            while not _is_ready(client):
                if server.poll() is not None:
                    raise SystemExit("the server could not load the file.")
                time.sleep(0.2)
            if is_ollama:
                with Path(folder, "Modelfile").open("a") as file:
                    file.write("PARAMETER num_thread 1\n")
                subprocess.run([options.server, "create", "bot"], check=True, **how)
            yield client
        finally:
            server.terminate()
            server.wait()


def _is_ready(client: openai.OpenAI) -> bool:
    try:
        client.models.list()
    except openai.APIError:
        return False
    return True


def reply(client: openai.OpenAI, turns: list[str], **fields: object) -> str:
    messages = [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]
    completion = client.chat.completions.create(
        model="bot", messages=messages, **{"max_tokens": LONGEST, **fields}
    )
    return completion.choices[0].message.content.strip()


def greedy(options: argparse.Namespace) -> None:
    """The first 20 test contexts that have three turns."""
    contexts = [list(each.turns) for each in open_corpus(options.corpus).contexts("test", None)]
    contexts = [turns for turns in contexts if len(turns) == 3][:20]
    weights = {"mean": True} if options.draw is None else {"fixed_draw": options.draw}
    ours = bodeb.load(options.model).replies(contexts, max_new_tokens=LONGEST, **weights)
    # On this route, Ollama puts a temperature of 1 in place of the Modelfile's.
    fields = {"temperature": 0} if options.server.endswith("ollama") else {}
    with running(options, variety=0) as client:
        theirs = [reply(client, turns, **fields) for turns in contexts]
    for own, other in zip(ours, theirs, strict=True):
        print(f"same: {own!r}" if own == other else f"ours: {own!r}\n  theirs: {other!r}")
    print(f"{sum(map(str.__eq__, ours, theirs))} of {len(contexts)} replies are equal in {options.dtype}.")


def against_the_dial(options: argparse.Namespace, split: str, count: int, ways: dict[str, dict]) -> None:
    """Eight replies of up to 20 tokens to each question, each a request with a seed of its own."""
    items = [json.loads(line) for line in (QUESTIONS / f"{split}.jsonl").read_text().splitlines()][:count]
    asked = [(item, seed) for item in items for seed in range(DRAWS)]

    def report(name: str, texts: list[str]) -> None:
        rows = [
            {"context": [item["question"]], "response": text, "reference": item["answers"]}
            for (item, _), text in zip(asked, texts, strict=True)
        ]
        scores = bodeb.evaluate(rows, ["distinct_right", "accuracy", "length"]).metrics
        print(name, {metric: round(value, 3) for metric, value in scores.items()}, flush=True)

    model, questions = bodeb.load(options.model), [item["question"] for item in items]
    by_seed = [model.replies(questions, variety=0.5, seed=seed, max_new_tokens=20) for seed in range(DRAWS)]
    report("The dial", [text for texts in zip(*by_seed, strict=True) for text in texts])
    with running(options, variety=0.5) as client, ThreadPoolExecutor(DRAWS) as pool:
        for name, fields in ways.items():
            ask = partial(reply, client, max_tokens=20, extra_body=fields)
            sent = [pool.submit(ask, [item["question"]], seed=seed) for item, seed in asked]
            report(name, [each.result() for each in sent])


def search(options: argparse.Namespace) -> None:
    ways = {f"Temperature {t}, min-p {p}": {"temperature": t, "min_p": p} for t, p in SEARCHED}
    against_the_dial(options, "validation", 20, ways)


def variety(options: argparse.Namespace) -> None:
    against_the_dial(options, "test", 40, {"The export": {}})


if __name__ == "__main__":
    rows = {"greedy": greedy, "search": search, "variety": variety}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=rows)
    parser.add_argument("model")
    parser.add_argument("--corpus", default="dailydialog")
    parser.add_argument("--server", default="llama-server", help="llama-server or ollama")
    parser.add_argument("--draw", type=int)
    parser.add_argument("--dtype", default="float16")
    arguments = parser.parse_args()
    rows[arguments.row](arguments)
