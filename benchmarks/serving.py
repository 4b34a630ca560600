"""A soak of `bodeb serve`: ordinary, bad and abandoned requests from 16 clients. It exits with 1 on any fault."""

import argparse
import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import psutil

from bodeb.corpus import open_corpus

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import CHAT, Server

CLIENTS = 16
MOST_GROWTH_MB = 10
# Each kind's share of the soak, and the status that is right for it. None: the client left first.
KINDS = {
    "whole": (30, 200),
    "streamed": (20, 200),
    "long": (5, 400),
    "malformed": (10, 400),
    "invalid": (10, 400),
    "oversized": (5, 413),
    "left while sending": (5, None),
    "left while waiting": (8, None),
    "left while streaming": (7, 200),
}
WAYS = [{}, {"variety": 1}, {"paper": True}, {"mean": True}, {"temperature": 1.5, "top_p": 0.9}]
EXTRAS = [{}, {"stop": ["e", " t"]}, {"logprobs": True, "top_logprobs": 5}, {"uncertainty": True}, {"n": 4}]
INVALID = [
    {"n": 10**9},
    {"messages": 1},
    {"seed": "x"},
    {"max_tokens": -2},
    {"top_p": [2]},
    {"abstain": True},
]


def conversations(corpus: str) -> list[list[dict[str, str]]]:
    """Each test dialogue's first one, three or five turns."""
    chance = random.Random(0)
    starts = [
        dialogue.turns[: chance.choice([1, 3, 5])] for dialogue in open_corpus(corpus).dialogues("test")
    ]
    return [
        [
            {"role": ("assistant", "user")[(len(turns) - at) % 2], "content": turn}
            for at, turn in enumerate(turns)
        ]
        for turns in starts
    ]


def mixed_request(server: Server, chats: list, number: int) -> tuple[str, int | str | None]:
    """Its kind, and its status or what went wrong. A minute's silence counts as a hang."""
    chance = random.Random(number)
    (kind,) = chance.choices(list(KINDS), [share for share, _ in KINDS.values()])
    body = {"messages": chance.choice(chats), "max_tokens": chance.randint(1, 8), "stream": "stream" in kind}
    body |= chance.choice(WAYS) | chance.choice(EXTRAS)
    if kind in ("long", "oversized"):
        words = chance.randint(9000, 20_000) if kind == "long" else 200_000
        body["messages"] = [{"role": "user", "content": "a b " * words}]
    elif kind == "invalid":
        body |= chance.choice(INVALID)
    elif kind.startswith("left"):
        body["max_tokens"] = 500
    data = json.dumps(body).encode()
    if kind in ("malformed", "left while sending"):
        data = data[: chance.randrange(len(data))] + chance.choice([b"", b"\xff", b"\0"])
    promised = {"Content-Length": str(len(data) + 10)} if kind == "left while sending" else {}
    try:
        with closing(server.send(CHAT, data, promised)) as connection:
            if KINDS[kind][1] is None:
                time.sleep(chance.random() / 20)
                return kind, None
            with connection.getresponse() as response:
                text = response.read(1 if kind.startswith("left") else None)
            broken = kind == "streamed" and response.status == 200 and not text.endswith(b"[DONE]\n\n")
            return kind, "broken stream" if broken else response.status
    except OSError as error:
        return kind, type(error).__name__


def patiently(server: Server, chats: list, number: int) -> tuple[str, int | str | None]:
    """A full queue would otherwise turn most of the soak away before it reached the model."""
    deadline = time.monotonic() + 120
    while (outcome := mixed_request(server, chats, number))[1] == 429 and time.monotonic() < deadline:
        time.sleep(0.5)
    return outcome


def soak(server: Server, chats: list, options: argparse.Namespace) -> None:
    process, outcomes, sizes = psutil.Process(server.process.pid), Counter(), []
    burst = options.requests // 4
    with ThreadPoolExecutor(CLIENTS) as pool:
        for start in range(-burst, options.requests, burst):  # the first warms it up
            numbers = range(start, start + burst)
            results = list(pool.map(lambda number: patiently(server, chats, number), numbers))
            outcomes.update(results if start >= 0 else [])
            server.wait_until_idle()
            busy = process.memory_info().rss / 1e6
            time.sleep(3)
            sizes.append(process.memory_info().rss / 1e6)
            print(
                f"after {max(start + len(results), 0):5,} requests: {busy:.0f} MB, and {sizes[-1]:.1f} at rest",
                flush=True,
            )
    for (kind, status), count in sorted(outcomes.items(), key=str):
        print(f"{kind:<22}{status or '-':<16}{count:5}")
    faults = [f"{kind}: {status}" for kind, status in outcomes if status != KINDS[kind][1]]
    faults += ["a 5xx"] * any(
        server.metric("bodeb_requests_total", status=each) for each in ("500", "502", "503")
    )
    faults += ["memory grew"] * (sizes[-1] - sizes[0] > MOST_GROWTH_MB)
    faults += [f"the server logged: {server.log}"] * bool(server.log)
    if faults:
        sys.exit("; ".join(faults))
    print(f"{server.metric('bodeb_requests_total', status='429'):.0f} answers of 429, warm-up included.")
    print(f"No 5xx, no hang, no row left behind. Memory changed by {sizes[-1] - sizes[0]:+.1f} MB.")


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument(
        "model", help="a small one that is not calibrated, with a window of at most 16,000 tokens"
    )
    flags.add_argument("--corpus", default=str(files("bodeb") / "sample"))
    flags.add_argument("--requests", type=int, default=2000)
    options = flags.parse_args()
    with Server("serve", options.model, "--max-queue", 24) as server:
        soak(server, conversations(options.corpus), options)
