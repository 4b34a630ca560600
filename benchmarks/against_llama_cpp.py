"""`bodeb serve --dtype int8` beside llama.cpp's server on the same model in Q8_0, with the same threads, in turns.

Build llama-server from source, which tunes it to the processor. Packaged builds are often many times slower.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

SAID = (files("bodeb") / "sample" / "train.tsv").read_text().replace("\n", "\t").split("\t")
PERSONA = "You are a patient shopkeeper. Things that you have heard today: " + " ".join(
    " ".join(SAID).split()[:590]
)
TOPICS = ["a lighthouse", "a fox", "a clock", "a ferry", "a baker", "a comet", "a violin", "a glacier"]
GREEDY = {"temperature": 0, "mean": True}
TOKENS, CLIENTS = 48, 8


@contextmanager
def serving(*command: object) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*map(str, command), "--host", "127.0.0.1", "--port", str(port)], **quiet
    ) as process:
        try:
            for _ in range(600):
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=1):
                    break
                if process.poll() is not None:
                    sys.exit(f"{command[0]} did not start.")
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1/chat/completions"
        finally:
            process.kill()


def ask(url: str, **body: object) -> tuple[float, int, str]:
    """The seconds to the first text, the tokens written, and the text."""
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    start, first, tokens, text = time.perf_counter(), 0.0, 0, ""
    with urllib.request.urlopen(request, timeout=120) as response:
        for chunk in (json.loads(line[6:]) for line in response if line.startswith(b"data: {")):
            tokens += (chunk.get("usage") or {}).get("completion_tokens", 0)
            text += "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])
            first = first or (time.perf_counter() - start if text else 0.0)
    return first, tokens, text


def story(number: int, at: int = 0) -> list[dict]:
    return [{"role": "user", "content": f"Write long story number {number}, about {TOPICS[at]}."}]


def later_turn(url: str, number: int) -> float:
    messages, waits = [{"role": "system", "content": PERSONA}], []
    for topic in TOPICS[:4]:
        messages.append({"role": "user", "content": f"What would you tell customer {number} about {topic}?"})
        wait, _, text = ask(url, messages=messages, max_tokens=12, **GREEDY)
        messages.append({"role": "assistant", "content": text})
        waits.append(wait)
    return statistics.median(waits[1:])


def rate(work: Callable[[str, int], int]) -> Callable[[str, int], float]:
    def timed(url: str, number: int) -> float:
        start = time.perf_counter()
        return work(url, number) / (time.perf_counter() - start)

    return timed


def one_reply(url: str, number: int, at: int = 0) -> int:
    return ask(url, messages=story(number, at), max_tokens=TOKENS, **GREEDY)[1]


def many_clients(url: str, number: int) -> int:
    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(lambda at: one_reply(url, 100 + number, at), range(CLIENTS)))


def siblings(url: str, number: int) -> int:
    sampling = {"temperature": 0.7, "top_k": 40, "top_p": 1, "min_p": 0, "mean": True, "seed": number}
    return ask(url, messages=story(200 + number), max_tokens=TOKENS, n=CLIENTS, **sampling)[1]


ROWS = {
    "Seconds to the first token, on a later turn with a 600-word persona": later_turn,
    "Tokens a second, one reply": rate(one_reply),
    "Tokens a second, 8 clients at once": rate(many_clients),
    "Tokens a second, 8 replies to one context": rate(siblings),
}

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("model", help="a model's name or folder")
    flags.add_argument("llama_server", help="the path of llama-server")
    flags.add_argument("--gguf", type=Path, help="the model in Q8_0, if it is already exported")
    flags.add_argument("--threads", type=int, default=os.cpu_count())
    flags.add_argument("--repeats", type=int, default=3)
    options = flags.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    bodeb = [sys.executable, "-m", "bodeb"]
    with tempfile.TemporaryDirectory() as scratch:
        if not options.gguf:
            subprocess.run(
                [*bodeb, "export", options.model, "--out", scratch, "--format", "gguf", "--dtype", "int8"],
                check=True,
            )
        gguf = options.gguf or next(Path(scratch).glob("*.gguf"))
        with (
            serving(*bodeb, "serve", options.model, "--dtype", "int8") as ours,
            serving(
                options.llama_server, "-m", gguf, "-t", options.threads, "-np", CLIENTS, "-c", 2048 * CLIENTS
            ) as theirs,
        ):
            for title, row in ROWS.items():
                rounds = [(row(ours, number), row(theirs, number)) for number in range(options.repeats)]
                ratios = sorted(a / b for a, b in rounds)
                a, b = (statistics.median(side) for side in zip(*rounds, strict=True))
                print(
                    f"{title}: {a:.3g} against {b:.3g}, "
                    f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})",
                    flush=True,
                )
