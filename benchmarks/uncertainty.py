"""Whether uncertainty tells strange contexts from familiar ones, and whether abstaining helps."""

import csv
import json
import math
import random
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
import uncertainty_lab as lab
from scipy import stats

from bodeb.corpus import Context
from bodeb.engine.decoder import CONTRASTIVE
from bodeb.engine.settings import DecodingSettings
from bodeb.engine.uncertainty import uncertainty
from bodeb.replying.calibration.trial import prompts_for
from bodeb.replying.messages import Prompt
from bodeb.scoring.reply import Reply
from bodeb.support.seeds import derive_seed

_TURNS = 2
Turns = tuple[str, ...]


def _measured(bench: lab.Lab, contexts: list[Turns]) -> list[dict]:
    """The contrastive decoder's reply to each context, and the uncertainty at every token of both. Kept on disk."""
    replier, settings = bench.model, DecodingSettings()
    file = bench.options.work / "token-uncertainty.jsonl"
    stored = dict(map(json.loads, file.read_text().splitlines())) if file.exists() else {}
    decoder = asdict(CONTRASTIVE)
    keys = [derive_seed(replier.card.identity, decoder, turns) for turns in contexts]
    missing = {key: Prompt(turns) for key, turns in zip(keys, contexts, strict=True) if key not in stored}
    replies = list(bench.model.generate(missing.values(), settings, CONTRASTIVE))
    for (key, prompt), reply in zip(missing.items(), replies, strict=True):
        ids = replier.encode(prompt, 64)[0]
        tokens = ids[1:] + replier.renderer.encode(reply.text)
        nats = uncertainty(replier.scheduler.runner, ids[:1], tokens, replier.card.noise_seed).tolist()
        # The token that ends the context is markup.
        stored[key] = {"text": reply.text, "context": nats[: len(ids) - 2], "reply": nats[len(ids) - 1 :]}
        with file.open("a") as appended:
            print(json.dumps([key, stored[key]]), file=appended)
    return [stored[key] for key in keys]


def _over_spans(bench: lab.Lab, turns: Turns, row: dict) -> dict[str, float]:
    last_turn = min(len(bench.model.renderer.encode(turns[-1])), 32)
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
def _at_the_mean(bench: lab.Lab, turns: Turns, reply: str) -> dict[str, float]:
    """What an ordinary model has to go on."""
    replier = bench.model
    runner, prompt = replier.scheduler.runner, replier.encode(Prompt(turns), 64)[0]
    ids = torch.tensor(prompt + replier.renderer.encode(reply), device=runner.network.device)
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


def _length_matched(bench: lab.Lab, strange: list[Turns], pool: list[Context]) -> list[Turns]:
    """For each, an unused familiar context with the nearest token counts, in all and in the last turn."""

    def size(turns: Turns) -> list[float]:
        counts = [len(bench.model.renderer.encode(turn)) for turn in turns]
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


def strange(bench: lab.Lab) -> None:
    ubuntu = _ubuntu(bench.options.ubuntu)[: bench.options.contexts]
    familiar, chance = _length_matched(bench, ubuntu, bench.corpus.contexts("test")), random.Random(0)
    shuffled = [
        tuple(" ".join(chance.sample(t.split(), len(t.split()))) for t in turns) for turns in familiar
    ]
    columns = []
    for contexts in (familiar, ubuntu, shuffled):
        rows = [
            {
                **_over_spans(bench, turns, row),
                **_at_the_mean(bench, turns, row["text"]),
                "length (a check of the matching)": len(bench.model.encode(Prompt(turns), 64)[0]),
            }
            for turns, row in zip(contexts, _measured(bench, contexts), strict=True)
        ]
        columns.append({name: [row[name] for row in rows] for name in rows[0]})
    print(f"AUROC on {len(ubuntu)} contexts of each kind\n| Measure | Ubuntu | Shuffled |\n|---|--:|--:|")
    for name, values in columns[0].items():
        print(f"| {name} | {_auroc(columns[1][name], values):.3f} | {_auroc(columns[2][name], values):.3f} |")


def abstain(bench: lab.Lab) -> None:
    """At the threshold that calibration stored, and on exactly the least sure fifth."""
    contexts, rule = bench.contexts("test"), bench.model.card.calibration["abstention"]
    prompts, plain = prompts_for(contexts), DecodingSettings()
    wary = list(bench.model.generate(prompts, DecodingSettings(abstain=True)))
    withheld = [prompt for prompt, reply in zip(prompts, wary, strict=True) if reply.abstained]
    unsaid = bench.model.generate(withheld, plain)
    replies = [
        Reply(context.turns, (next(unsaid) if reply.abstained else reply).text)
        for context, reply in zip(contexts, wary, strict=True)
    ]
    names = ("coherence", "sense", "similarity")
    scores = bench.scores(replies, names).per_reply
    doubt = np.array([reply.unsureness(rule["measure"]) for reply in wary])
    print(
        f"{len(replies)} replies, by {rule['measure']}. On validation: {rule['tried']}, from {rule['coherence']}."
    )
    for threshold in (rule["threshold"], np.quantile(doubt, 0.8)):
        kept = doubt <= threshold
        for name in names:
            values = np.array([row[name] for row in scores])
            before, after = values.mean(), values[kept].mean()
            # Each reply's part in the difference of the two means.
            influence = kept * (values - after) / kept.mean() - (values - before)
            _, margin, p = lab.paired(influence + after - before, contexts)
            print(
                f"{1 - kept.mean():.0%} withheld: {name} {before:.3f} to {after:.3f} (±{margin:.3f}, p {p:.1g})"
            )


ROWS = {"strange": strange, "abstain": abstain}

if __name__ == "__main__":
    flags = lab.parser(__doc__, ROWS)
    flags.add_argument("--ubuntu", type=Path, help="a folder of Ubuntu v2 CSV files")
    arguments = flags.parse_args()
    shared = lab.Lab(arguments)
    for row_name in arguments.rows:
        ROWS[row_name](shared)
