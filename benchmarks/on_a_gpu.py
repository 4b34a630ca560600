"""Everything that needs a GPU, in parts of under ten minutes. A part that has passed is skipped, so a rerun resumes.

Each part's output is kept in --out. Delete that folder to start again.
"""

import argparse
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
MOST_SECONDS = 570


def parts(corpus: str) -> dict[str, list[str]]:
    """The arguments to Python. The timings use random weights, so they download only a tokenizer."""
    tests = {
        "gradients": ["tests/training/test_gradients.py", "-k", "cuda"],
        "engine": ["tests/engine/test_engine.py"],
        "attention": ["tests/models/test_network.py"],
        "baselines": ["tests/baselines/test_matrix.py", "-k", "gpu"],
    }
    timed = ["--random", "117M", "--device", "cuda", "--dtype", "bfloat16", "--corpus", corpus]
    rows = {"generation_speed": ("draws", "chat", "corpus"), "training_speed": ("pairs", "update")}
    return {f"test-{name}": ["-m", "pytest", *own] for name, own in tests.items()} | {
        f"{script}-{row}": [f"benchmarks/{script}.py", row, *timed]
        for script, own in rows.items()
        for row in own
    }


def run(wanted: dict[str, list[str]], out: Path, most_seconds: float = MOST_SECONDS) -> list[str]:
    """The parts that failed. One failure does not stop the rest."""
    out.mkdir(parents=True, exist_ok=True)
    failed = []
    for name, arguments in wanted.items():
        passed, log = out / f"{name}.passed.txt", out / f"{name}.txt"
        if passed.exists():
            continue
        print(name, flush=True)
        with log.open("w") as file:
            try:
                command = [sys.executable, *arguments]
                subprocess.run(command, cwd=ROOT, stdout=file, stderr=file, timeout=most_seconds, check=True)
            except subprocess.SubprocessError as error:
                print(error, file=file)
                failed.append(name)
        if name not in failed:
            log.rename(passed)
    return failed


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("only", nargs="*", help="parts to run; by default all")
    flags.add_argument("--out", type=Path, default=ROOT / "gpu-runs")
    flags.add_argument("--corpus", default="dailydialog")
    options = flags.parse_args()
    known = parts(options.corpus)
    if unknown := set(options.only) - set(known):
        sys.exit(f"There is no part {min(unknown)}. Choose from: {', '.join(known)}.")

    import torch

    if not torch.cuda.is_available():  # the tests would skip, and so seem to pass
        sys.exit(
            "torch finds no CUDA device. Install a CUDA build of torch in .venv, on a machine with a GPU."
        )
    if failures := run({name: known[name] for name in options.only or known}, options.out):
        sys.exit(
            f"Failed: {', '.join(failures)}. Their output is in {options.out}, and a rerun tries them again."
        )
