"""How far bfloat16 moves the model-based scores of a corpus's own replies, and how much time it saves."""

import os

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import argparse
import time

import numpy as np

import bodeb
from bodeb.corpus import open_corpus
from bodeb.scoring.reply import Reply

METRICS = ("coherence", "ue")


def scored(replies: list[Reply], arithmetic: str) -> tuple[np.ndarray, float]:
    """(replies, metrics), and the seconds that it took, loading included."""
    start = time.perf_counter()
    rows = bodeb.evaluate(replies, METRICS, judge_dtype=arithmetic, cache=False).per_reply
    seconds = time.perf_counter() - start
    return np.array([[row[name] for name in METRICS] for row in rows], dtype=float), seconds


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("corpus")
    flags.add_argument("--limit", type=int, default=200)
    arguments = flags.parse_args()
    contexts = open_corpus(arguments.corpus).contexts("test", arguments.limit)
    human = [Reply(context.turns, context.reference) for context in contexts]
    scored(human[:1], "float32")  # imports and downloads are not to count
    (wide, wide_seconds), (narrow, narrow_seconds) = (scored(human, name) for name in ("float32", "bfloat16"))
    print(f"float32 took {wide_seconds:.0f} s, and bfloat16 {narrow_seconds:.0f} s.")
    for name, moved in zip(METRICS, (narrow - wide).T, strict=True):
        print(
            f"{name}: the mean moved by {np.nanmean(moved):+.4f}, a reply by at most {np.nanmax(abs(moved)):.3f}."
        )
