"""What bodeb adds to a server: `bodeb serve` in front of llama-server, against that server alone, in turns.

Build llama-server from source, which tunes it to the processor. Packaged builds are often many times slower.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import psutil
from processes import ROOT, measured, publish
from servers import CHAT, Server, events, llama_server, user
from stand_in import StandIn

TOPICS = ["a lighthouse", "a fox", "a clock", "a ferry", "a baker", "a comet", "a violin", "a glacier"]
TOKENS, CLIENTS = 64, 8
_numbers = count(1000)


def ask(server: Server, fields: dict, tokens: int, topic: str = TOPICS[0]) -> tuple[float, int]:
    """The seconds to the first text, and the tokens written. No two prompts are the same, for the cache's sake."""
    body = {
        "messages": user(f"Write long story number {next(_numbers)}, about {topic}."),
        "max_tokens": tokens,
    }
    body |= {"stream": True, "stream_options": {"include_usage": True}, **fields}
    start, first = time.perf_counter(), 0.0
    with closing(server.send(CHAT, body)) as connection:
        for chunk in events(connection.getresponse()):
            if not first and any(choice["delta"].get("content") for choice in chunk["choices"]):
                first = time.perf_counter() - start
    return first, chunk["usage"]["completion_tokens"]


def tokens_a_second(clients: int, server: Server, fields: dict) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        written = sum(
            tokens for _, tokens in pool.map(partial(ask, server, fields, TOKENS), TOPICS[:clients])
        )
    return written / (time.perf_counter() - start)


def first_token_ms(server: Server, fields: dict) -> float:
    return 1000 * ask(server, fields, 3)[0]


def in_turns(measure: Callable[..., float], ways: dict[str, tuple], seconds: float) -> dict[str, list[float]]:
    """Rounds until the time is up, each begun by another of the ways."""
    found, names, end = {name: [] for name in ways}, list(ways), time.monotonic() + seconds
    for number in count():
        for at in range(len(names)):
            name = names[(number + at) % len(names)]
            found[name].append(measure(*ways[name]))
        if time.monotonic() > end:
            break
    return found


def summary(
    found: dict[str, list[float]], **paired: tuple[str, Callable[[float, float], float], str]
) -> dict:
    """Medians: of each way, and of each comparison within a round."""
    figures = found | {name: list(map(how, found[a], found[b])) for name, (a, how, b) in paired.items()}
    medians = {name: round(statistics.median(values), 3) for name, values in figures.items()}
    return {"rounds": len(found["alone"]), **medians}


def starting_up() -> dict[str, float]:
    with StandIn() as server, tempfile.TemporaryDirectory() as scratch:
        (prompts := Path(scratch, "prompts.txt")).write_text(
            "".join(f"Describe {each}.\n" for each in TOPICS)
        )
        arrivals, start = [], time.perf_counter()
        server.refuse = lambda _: arrivals.append(time.perf_counter())
        used = measured("generate", server.url, prompts, "--draws", 8, "--out", Path(scratch, "out.csv"))
    return {"seconds_to_first_request": round(arrivals[0] - start, 2), "peak_mb": used["peak_mb"]}


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("gguf", type=Path)
    flags.add_argument("--threads", type=int, default=os.cpu_count())
    flags.add_argument("--seconds", type=float, default=120, help="about how long to measure for")
    flags.add_argument("--out", type=Path, default=ROOT / "results" / "proxy.json")
    options = flags.parse_args()
    figures = {"model_mb": round(options.gguf.stat().st_size / 1e6), "threads": options.threads}
    figures["generate"] = starting_up()
    sizes = ["--threads", options.threads, "--parallel", CLIENTS, "--ctx-size", 512 * CLIENTS]
    with llama_server(options.gguf, *sizes) as theirs, Server("serve", theirs.url) as ours:
        ways = {"alone": (theirs, {"temperature": 0}), "bodeb": (ours, {"variety": 0})}
        # What the confidence costs inside llama-server, which no proxy can save.
        odds = {"alone_with_logprobs": (theirs, {"temperature": 0, "logprobs": True, "top_logprobs": 5})}
        in_turns(first_token_ms, ways, 0)
        figures["first_token_ms"] = summary(
            in_turns(first_token_ms, ways | {"varied": (ours, {})}, 0.15 * options.seconds),
            added=("bodeb", float.__sub__, "alone"),
            varied_over_greedy=("varied", float.__sub__, "bodeb"),
        )
        process = psutil.Process(ours.process.pid)
        for clients, share in ((1, 0.3), (CLIENTS, 0.55)):
            spent, written = (
                sum(process.cpu_times()[:2]),
                ours.metric("bodeb_tokens_total", kind="completion"),
            )
            rates = in_turns(partial(tokens_a_second, clients), ways | odds, share * options.seconds)
            spent = sum(process.cpu_times()[:2]) - spent
            written = ours.metric("bodeb_tokens_total", kind="completion") - written
            figures[f"tokens_a_second_{clients}"] = summary(
                rates, ratio=("bodeb", float.__truediv__, "alone")
            ) | {"bodeb_processor_ms_a_token": round(1000 * spent / written, 2)}
    publish(figures, options.out)
