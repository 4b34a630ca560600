"""Peak memory of the real commands, each in a fresh process: with draws, at the mean, and as contexts grow.

Peak is the resident size, mapped files included. At the mean, the scales are never read.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness


def measure(options: argparse.Namespace, *arguments: object, typed: str = "") -> tuple[float, float]:
    """Seconds and peak MB of one `bodeb` command."""
    command = [
        sys.executable,
        "-m",
        "bodeb",
        *map(str, arguments),
        "--device",
        options.device,
        "--dtype",
        options.dtype,
    ]
    # A child's peak starts from its parent's, so a bare interpreter stands between the command and this one.
    report = "import resource, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    report += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", report, *command], input=typed, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, int(done.stdout) / (
        1e6 if os.uname().sysname == "Darwin" else 1e6 / 1024
    )


def generate(folder: Path, options: argparse.Namespace, contexts: int, *more: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        flags = [
            "--out",
            Path(scratch) / "replies.jsonl",
            "--limit",
            contexts,
            "--max-new-tokens",
            options.new_tokens,
        ]
        return measure(options, "generate", folder, options.corpus, *flags, *more)


def peak(folder: Path, options: argparse.Namespace) -> None:
    talk = "Hello, how are you?\nWhat are you doing this weekend?\n"
    runs = {
        "Batched generation": lambda *more: generate(folder, options, 96, *more),
        "Chat": lambda *more: measure(options, "chat", folder, "--max-new-tokens", 16, *more, typed=talk),
    }
    for name, run in runs.items():
        drawn, mean = run("--paper")[1], run("--mean")[1]
        print(
            f"{name}: {drawn:.0f} MB with draws, {mean:.0f} MB at the mean, {drawn / mean:.2f}x", flush=True
        )


def scaling(folder: Path, options: argparse.Namespace) -> None:
    start_up = generate(folder, options, 1, "--paper")[0]
    print(f"Start-up and one reply: {start_up:.1f} s")
    for contexts in (500, 5000):
        seconds, megabytes = generate(folder, options, contexts, "--paper")
        each = 1000 * (seconds - start_up) / contexts
        print(
            f"{contexts:,} contexts: {seconds:.1f} s, {each:.1f} ms each after start-up, {megabytes:.0f} MB",
            flush=True,
        )


ROWS = {"peak": peak, "scaling": scaling}

if __name__ == "__main__":
    parser = harness.parser(__doc__, ROWS)
    parser.add_argument("--new-tokens", type=int, default=32)
    given = parser.parse_args()
    with harness.bayesian_folder(given) as model_folder:
        for row_name in given.rows:
            ROWS[row_name](model_folder, given)
