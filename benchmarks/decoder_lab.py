"""What the decoder benchmarks share: replies kept on disk, their scores, and paired statistics.

Replies and scores are stored as they come, so any command resumes, and a larger --contexts reuses a smaller one.
"""

import os

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import argparse
import json
import math
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import stats

import bodeb
from bodeb.corpus import Context, CorpusOptions, open_corpus
from bodeb.engine.decoder import Decoder
from bodeb.engine.settings import DecodingSettings
from bodeb.replying.calibration.trial import dist2_on_equal_words, prompts_for
from bodeb.replying.model import replier_of
from bodeb.replying.replier import Replier
from bodeb.scoring.evaluate import Scores
from bodeb.scoring.reply import Reply
from bodeb.support.seeds import derive_seed

SIGNALS = ("coherence", "pmi", "sense", "similarity", "reference_similarity")
_FAULTS = ("loops", "echoes", "nasl")
_CONTEXTS_AT_ONCE = 200


@dataclass(frozen=True)
class System:
    family: str
    label: str
    decoder: Decoder
    head: str | None = None
    """A kind of head noise that the product does not have: see `_other_head`."""
    seeds: int = 1

    @property
    def name(self) -> str:
        return f"{self.family} {self.label}".strip()


@dataclass(frozen=True)
class Result:
    system: System
    variety: float
    faults: dict[str, float]
    signals: dict[str, np.ndarray]
    """For each context, the mean over seeds."""
    spread: float
    """The standard deviation of single replies' coherence."""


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


@contextmanager
def _other_head(model: Replier, kind: str | None) -> Iterator[None]:
    """`redrawn`: new signs for every token. `confined`: only tokens with a tenth of the best one's mean odds."""
    head = model.scheduler.runner.network.stock.get_output_embeddings()
    drawn, generator = head.forward, torch.Generator().manual_seed(0)

    def forward(x: torch.Tensor) -> torch.Tensor:
        noisy, mean = drawn(x), torch.nn.functional.linear(x, head.weight, head.bias)
        if kind == "redrawn":
            return mean + (noisy - mean) * (
                torch.randint(2, mean.shape, generator=generator).to(mean) * 2 - 1
            )
        return noisy - 1e4 * (mean < mean.amax(-1, keepdim=True) + math.log(0.1))

    head.forward = forward if kind else drawn
    try:
        yield
    finally:
        head.forward = drawn


class Lab:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.model = replier_of(bodeb.load(options.model, device=options.device, dtype=options.dtype))
        self.corpus = open_corpus(options.corpus, CorpusOptions(exclude_leaks=True, speaker=options.speaker))
        options.work.mkdir(parents=True, exist_ok=True)
        self._file = options.work / "replies.jsonl"
        lines = self._file.read_text().split("\n")[:-1] if self._file.exists() else []
        self._file.write_text(
            "".join(f"{line}\n" for line in lines)
        )  # without any line that a kill cut short
        self._stored = dict(map(json.loads, lines))
        self._identity = self.model.card.identity

    def contexts(self, split: str, count: int | None = None) -> list[Context]:
        return self.corpus.contexts(split, count or self.options.contexts)

    def _key(self, system: System, seed: int, context: Context) -> int:
        return derive_seed(self._identity, asdict(system.decoder), system.head, seed, context.turns)

    def write(self, systems: list[System], contexts: list[Context]) -> None:
        """A context's replies go in side by side, so that those at the mean read it once."""
        kinds = {(system.head, bool(system.decoder.noise)) for system in systems}
        for head, noisy in sorted(kinds, key=str):
            jobs = {
                self._key(system, seed, context): (prompt, seed, system.decoder)
                for context, prompt in zip(contexts, prompts_for(contexts), strict=True)
                for system in systems
                if (system.head, bool(system.decoder.noise)) == (head, noisy)
                for seed in range(system.seeds)
            }
            keys = {
                self.model.submit(prompt, DecodingSettings(seed=seed), decoder): key
                for key, (prompt, seed, decoder) in jobs.items()
                if key not in self._stored
            }
            with _other_head(self.model, head), self._file.open("a") as file:
                while self.model.tickets:
                    for ticket in self.model.step():
                        if ticket.error:
                            raise ticket.error
                        self._stored[keys[ticket]] = ticket.replies[0].text
                        print(json.dumps([keys[ticket], ticket.replies[0].text]), file=file, flush=True)

    def replies(self, system: System, seed: int, contexts: list[Context]) -> list[Reply]:
        return [
            Reply(c.turns, self._stored[self._key(system, seed, c)], (c.reference,), c.dialogue_id)
            for c in contexts
        ]

    def variety(self, system: System, contexts: list[Context]) -> float:
        human = [context.reference for context in contexts]
        pairs = [
            dist2_on_equal_words([reply.response for reply in self.replies(system, seed, contexts)], human)
            for seed in range(system.seeds)
        ]
        return float(np.mean([ours / theirs for ours, theirs in pairs]))

    def scores(self, replies: list[Reply], metrics: Sequence[str]) -> Scores:
        return bodeb.evaluate(
            replies, metrics, device=self.options.device, judge_dtype=self.options.judge_dtype
        )

    def results(self, systems: list[System], contexts: list[Context]) -> list[Result]:
        for start in range(0, len(contexts), _CONTEXTS_AT_ONCE):
            self.write(systems, contexts[start : start + _CONTEXTS_AT_ONCE])
            print(f"Replied to {min(start + _CONTEXTS_AT_ONCE, len(contexts))} contexts.", file=sys.stderr)
        results = []
        for system in systems:
            replies = [
                reply for seed in range(system.seeds) for reply in self.replies(system, seed, contexts)
            ]
            scores = self.scores(replies, [*SIGNALS, *_FAULTS])
            columns = {name: np.array([row[name] for row in scores.per_reply]) for name in SIGNALS}
            signals = {name: column.reshape(system.seeds, -1).mean(0) for name, column in columns.items()}
            faults = {name: scores.metrics[name] for name in _FAULTS}
            results.append(
                Result(system, self.variety(system, contexts), faults, signals, columns["coherence"].std())
            )
            print(row(results[-1]), file=sys.stderr, flush=True)
        return results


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


def row(result: Result) -> str:
    faults = result.faults
    shares = f"{result.variety:.0%} | {faults['nasl']:.0%} | {faults['loops']:.1%} | {faults['echoes']:.1%}"
    return (
        f"| {result.system.name} | {shares} | "
        + " | ".join(f"{result.signals[s].mean():.3f}" for s in SIGNALS)
        + " |"
    )
