"""Whether uncertainty tells strange contexts from familiar ones."""

import argparse
import csv
import math
import random
from pathlib import Path

import numpy as np
import torch
from scipy import stats

import bodeb
from bodeb.corpus import Context, CorpusOptions, open_corpus
from bodeb.engines.local.uncertainty import uncertainty
from bodeb.replying.decoder import CONTRASTIVE, LONGEST_IN_PAPERS, Decoder
from bodeb.replying.model import replier_of
from bodeb.replying.prompting import Prompt
from bodeb.replying.replier import Replier
from bodeb.replying.settings import DecodingSettings

_TURNS = 2
Turns = tuple[str, ...]


def _measured(replier: Replier, contexts: list[Turns]) -> list[dict]:
    """The contrastive decoder's reply to each context, and the uncertainty at every token of both."""
    engine, rows, prompts = replier.engine, [], list(map(Prompt, contexts))
    replies = list(
        replier.generate(prompts, DecodingSettings(), Decoder("plain", CONTRASTIVE, LONGEST_IN_PAPERS))
    )
    for prompt, reply in zip(prompts, replies, strict=True):
        ids = engine.encode(prompt).ids
        tokens = ids[1:] + engine.renderer.encode(reply.text)
        nats = uncertainty(engine.scheduler.runner, ids[:1], tokens, replier.card.noise_seed).tolist()
        # The token that ends the context is markup.
        rows.append({"text": reply.text, "context": nats[: len(ids) - 2], "reply": nats[len(ids) - 1 :]})
    return rows


def _over_spans(replier: Replier, turns: Turns, row: dict) -> dict[str, float]:
    last_turn = min(len(replier.engine.renderer.encode(turns[-1])), 32)
    spans = {
        "the last turn": row["context"][-last_turn:],
        "the last 32 tokens": row["context"][-32:],
        "the whole context": row["context"],
        "the reply": row["reply"],
    }
    return {
        f"{name}, of {span}": float(np.mean(nats, axis=0)[column])
        for name, column in (("epistemic", 2), ("total", 0))
        for span, nats in spans.items()
    }


@torch.inference_mode()
def _at_the_mean(replier: Replier, turns: Turns, reply: str) -> dict[str, float]:
    """What an ordinary model has to go on."""
    runner, prompt = replier.engine.scheduler.runner, replier.engine.encode(Prompt(turns)).ids
    ids = torch.tensor(prompt + replier.engine.renderer.encode(reply), device=runner.network.device)
    runner.draws.prepare([])
    log_p = runner.network(ids, [len(ids)], torch.arange(len(ids) - 1, device=ids.device)).log_softmax(1)
    read = len(prompt) - 1
    return {
        "token entropy of the reply": torch.special.entr(log_p[read:].exp()).sum(1).mean().item(),
        "perplexity of the context": -log_p[:read].gather(1, ids[1 : read + 1, None]).mean().item(),
    }


def _ubuntu(folder: Path) -> list[Turns]:
    """Every row's context, whatever the label of its reply."""
    rows = [
        row for path in sorted(folder.glob("*.csv")) for row in csv.DictReader(path.open(encoding="utf-8"))
    ]
    dialogues = [
        [" ".join(turn.replace("__eou__", " ").split()) for turn in row["Context"].split("__eot__")]
        for row in rows
    ]
    return [tuple(filter(None, turns))[-_TURNS:] for turns in dialogues]


def _length_matched(replier: Replier, strange: list[Turns], pool: list[Context]) -> list[Turns]:
    """For each, an unused familiar context with the nearest token counts, in all and in the last turn."""

    def size(turns: Turns) -> list[float]:
        counts = [len(replier.engine.renderer.encode(turn)) for turn in turns]
        return [math.log(sum(counts)), math.log(counts[-1])]

    familiar = list(dict.fromkeys(c.turns[-_TURNS:] for c in pool if len(c.turns) >= _TURNS))
    sizes, matched = np.array([size(turns) for turns in familiar]), []
    for turns in strange:
        nearest = int(np.abs(sizes - size(turns)).sum(1).argmin())
        matched.append(familiar[nearest])
        sizes[nearest] = math.inf
    return matched


def _auroc(strange: list[float], familiar: list[float]) -> float:
    return stats.mannwhitneyu(strange, familiar).statistic / (len(strange) * len(familiar))


def report(replier: Replier, pool: list[Context], ubuntu: list[Turns]) -> None:
    familiar, chance = _length_matched(replier, ubuntu, pool), random.Random(0)
    shuffled = [
        tuple(" ".join(chance.sample(t.split(), len(t.split()))) for t in turns) for turns in familiar
    ]
    columns = []
    for contexts in (familiar, ubuntu, shuffled):
        rows = [
            {
                **_over_spans(replier, turns, row),
                **_at_the_mean(replier, turns, row["text"]),
                "length (a check of the matching)": len(replier.engine.encode(Prompt(turns)).ids),
            }
            for turns, row in zip(contexts, _measured(replier, contexts), strict=True)
        ]
        columns.append({name: [row[name] for row in rows] for name in rows[0]})
    print(f"AUROC on {len(ubuntu)} contexts of each kind\n| Measure | Ubuntu | Shuffled |\n|---|--:|--:|")
    for name, values in columns[0].items():
        print(f"| {name} | {_auroc(columns[1][name], values):.3f} | {_auroc(columns[2][name], values):.3f} |")


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("model", help="a Bayesian model folder")
    flags.add_argument("corpus", help="the one that it was trained on")
    flags.add_argument("ubuntu", type=Path, help="a folder of Ubuntu v2 CSV files")
    flags.add_argument("--contexts", type=int, default=1000)
    options = flags.parse_args()
    report(
        replier_of(bodeb.load(options.model)),
        open_corpus(options.corpus, CorpusOptions(exclude_leaks=True)).contexts("test"),
        _ubuntu(options.ubuntu)[: options.contexts],
    )
