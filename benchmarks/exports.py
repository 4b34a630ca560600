"""Exported GGUF files, in llama.cpp's own server.

python benchmarks/exports.py greedy MODEL --corpus dailydialog --llama-server PATH [--draw 7] [--dtype int8]
"""

import argparse
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import openai

import bodeb
from bodeb.corpus import open_corpus

LONGEST = 32


@contextmanager
def llama_cpp(options: argparse.Namespace, **exporting: object) -> Iterator[openai.OpenAI]:
    """The server gets no sampler flags: those come from the file."""
    with tempfile.TemporaryDirectory() as folder, socket.socket() as spare:
        bodeb.export(
            options.model, folder, draw=options.draw, format="gguf", dtype=options.dtype, **exporting
        )
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
        spare.close()
        flags = f"--host 127.0.0.1 --port {port} --threads 1 --ctx-size 1024 --parallel 1 --log-disable"
        server = subprocess.Popen([options.llama_server, "--model", f"{folder}/model.gguf", *flags.split()])
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", max_retries=0)
        try:
            while not _is_ready(client):
                if server.poll() is not None:
                    raise SystemExit("llama-server could not load the file.")
                time.sleep(0.2)
            yield client
        finally:
            server.kill()
            server.wait()


def _is_ready(client: openai.OpenAI) -> bool:
    try:
        return bool(client.get("/health", cast_to=object))
    except openai.APIError:
        return False


def reply(client: openai.OpenAI, turns: list[str], **fields: object) -> str:
    messages = [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]
    completion = client.chat.completions.create(model="", messages=messages, max_tokens=LONGEST, **fields)
    return completion.choices[0].message.content.strip()


def greedy(options: argparse.Namespace) -> None:
    """The first 20 test contexts that have three turns."""
    contexts = [list(each.turns) for each in open_corpus(options.corpus).contexts("test", None)]
    contexts = [turns for turns in contexts if len(turns) == 3][:20]
    weights = {"mean": True} if options.draw is None else {"fixed_draw": options.draw}
    ours = bodeb.load(options.model).replies(contexts, max_new_tokens=LONGEST, **weights)
    with llama_cpp(options, variety=0) as client:
        theirs = [reply(client, turns) for turns in contexts]
    for own, other in zip(ours, theirs, strict=True):
        print(f"same: {own!r}" if own == other else f"ours: {own!r}\n  llama.cpp: {other!r}")
    print(f"{sum(map(str.__eq__, ours, theirs))} of {len(contexts)} replies are equal in {options.dtype}.")


if __name__ == "__main__":
    rows = {"greedy": greedy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=rows)
    parser.add_argument("model")
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--draw", type=int)
    parser.add_argument("--dtype", default="float16")
    arguments = parser.parse_args()
    rows[arguments.row](arguments)
