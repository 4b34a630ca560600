"""What `uncertainty.py` works on: a model, a leak-free corpus, scores and paired intervals."""

import os

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import argparse
import math
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from scipy import stats

import bodeb
from bodeb.corpus import Context, CorpusOptions, open_corpus
from bodeb.replying.model import replier_of
from bodeb.scoring.evaluate import Scores
from bodeb.scoring.reply import Reply


def parser(description: str, rows: Collection[str]) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("rows", nargs="+", choices=rows)
    flags.add_argument("--model", required=True, help="a Bayesian model folder")
    flags.add_argument("--corpus", required=True)
    flags.add_argument(
        "--work", type=Path, required=True, help="a folder for replies, outside the repository"
    )
    flags.add_argument("--contexts", type=int, default=1000)
    flags.add_argument("--device", default="auto")
    flags.add_argument("--dtype", help="the dialogue model's")
    flags.add_argument("--judge-dtype", default="float32")
    flags.add_argument("--speaker", help="whose turns are replied with, if not everyone's")
    return flags


class Lab:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.model = replier_of(bodeb.load(options.model, device=options.device, dtype=options.dtype))
        self.corpus = open_corpus(options.corpus, CorpusOptions(exclude_leaks=True, speaker=options.speaker))
        options.work.mkdir(parents=True, exist_ok=True)

    def contexts(self, split: str, count: int | None = None) -> list[Context]:
        return self.corpus.contexts(split, count or self.options.contexts)

    def scores(self, replies: list[Reply], metrics: Sequence[str]) -> Scores:
        return bodeb.evaluate(
            replies, metrics, device=self.options.device, judge_dtype=self.options.judge_dtype
        )


def paired(gains: np.ndarray, contexts: list[Context]) -> tuple[float, float, float]:
    """The mean, half its 95% interval, and two-sided p. Errors are clustered by dialogue."""
    _, dialogue = np.unique([context.dialogue_id for context in contexts], return_inverse=True)
    sums, count = np.bincount(dialogue, gains - gains.mean()), dialogue.max() + 1
    error = math.sqrt(count / (count - 1) * (sums**2).sum()) / len(gains)
    p = 2 * stats.t.sf(abs(gains.mean()) / error, count - 1) if error else 1.0
    return gains.mean(), stats.t.ppf(0.975, count - 1) * error, p


HEADER = (
    "| Decoder | Variety | Length | Loops | Echoes | Coherence | PMI | Sense | Similarity | To the human reply |"
    "\n|---" + "|--:" * 9 + "|"
)
