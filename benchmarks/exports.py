"""Exported GGUF files, in llama.cpp's own server or in Ollama, on loopback.

python benchmarks/exports.py MODEL --corpus dailydialog --server PATH [--draw 7] [--dtype int8]
"""

import argparse
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import openai

import bodeb
from bodeb.corpus import open_corpus

LONGEST, SLOTS = 32, 8


@contextmanager
def running(options: argparse.Namespace) -> Iterator[openai.OpenAI]:
    """The server gets no template and no sampler flags: those come from the export."""
    with tempfile.TemporaryDirectory() as folder:
        bodeb.export(options.model, folder, draw=options.draw, format="gguf", dtype=options.dtype)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        is_ollama = options.server.endswith("ollama")
        flags = f"--model model.gguf --host 127.0.0.1 --port {port} --threads 1 --ctx-size 4096 --parallel {SLOTS}"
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


def reply(client: openai.OpenAI, turns: list[str]) -> str:
    messages = [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]
    completion = client.chat.completions.create(model="bot", messages=messages, max_tokens=LONGEST)
    return completion.choices[0].message.content.strip()


def greedy(options: argparse.Namespace) -> None:
    """The first 20 test contexts that have three turns."""
    contexts = [list(each.turns) for each in open_corpus(options.corpus).contexts("test", None)]
    contexts = [turns for turns in contexts if len(turns) == 3][:20]
    weights = {"mean": True} if options.draw is None else {"paper": True, "fixed_draw": options.draw}
    ours = bodeb.load(options.model).replies(contexts, max_new_tokens=LONGEST, **weights)
    with running(options) as client:
        theirs = [reply(client, turns) for turns in contexts]
    for own, other in zip(ours, theirs, strict=True):
        print(f"same: {own!r}" if own == other else f"ours: {own!r}\n  theirs: {other!r}")
    print(f"{sum(map(str.__eq__, ours, theirs))} of {len(contexts)} replies are equal in {options.dtype}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--corpus", default="dailydialog")
    parser.add_argument("--server", default="llama-server", help="llama-server or ollama")
    parser.add_argument("--draw", type=int)
    parser.add_argument("--dtype", default="float16")
    greedy(parser.parse_args())
