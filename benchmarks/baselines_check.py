"""Does every baseline learn, and learn to use its context? Each is trained briefly through all its phases.

Run it again to resume. All four perplexities of a row are on the same validation replies, less those that are also
in train. The runs are far too short to rank the methods.
"""

import argparse
import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import bodeb
from bodeb.corpus import Corpus, CorpusOptions, open_corpus
from bodeb.models import baselines
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.baselines.base import Baseline
from bodeb.models.baselines.batch import Batch, History
from bodeb.models.baselines.bound import bound
from bodeb.models.folder import read_card
from bodeb.models.methods import METHODS
from bodeb.models.rendering import Conversation, Renderer
from bodeb.models.windows import fit_prompt
from bodeb.support.files import write_text
from bodeb.training.hardware import Hardware
from bodeb.training.run_settings import resolve
from bodeb.training.settings import TrainingSettings
from bodeb.training.start import objective_of, tokenizer_and_limit
from bodeb.training.tokens import TokenStore, tokenise

LONGEST_REPLY, REPLIES_A_PASS = 32, 32
PROMPTS = [
    ["Can I help you?"],
    ["Hi, how are you?"],
    ["I'd like to book a room.", "Sure.", "How much is it?"],
]

_ON_A_LM = {
    "base": "distilbert/distilgpt2",
    "max_steps": 30,
    "context_limit": 64,
    "validation_tokens": 128,
    "importance_samples": 2,
}
# The steps give each two to four minutes of one core.
RUNS: dict[str, dict[str, Any]] = {
    "transformer": {"max_steps": 450},
    "gvt": {"max_steps": 450},
    "svt": {"max_steps": 450},
    "rl-transformer": {"max_steps": 450},
    "hred": {"max_steps": 450},
    "vhred": {"max_steps": 450},
    "hredgan-u": {"max_steps": 300},
    "hredgan-w": {"max_steps": 300},
    "daim": {"max_steps": 500},
    "aboots-u": {"max_steps": 300},
    "aboots-w": {"max_steps": 300},
    "cvae": _ON_A_LM,
    "ua-cvae-m": _ON_A_LM | {"method": "ua-cvae", "variant": "m", "max_steps": 20},
    "ua-cvae-c": _ON_A_LM | {"method": "ua-cvae", "variant": "c", "max_steps": 20},
}


def held_out(corpus: Corpus, count: int, renderer: Renderer, limit: int) -> tuple[list[Any], list[Any]]:
    """Prompts, and their replies."""
    contexts = corpus.contexts("validation", count)
    prompts = renderer.render([Conversation(context.turns, awaits_reply=True) for context in contexts])
    replies = renderer.render([Conversation([context.reference]) for context in contexts])
    return (
        [fit_prompt(prompt, limit - LONGEST_REPLY) for prompt in prompts],
        [reply.ids[:LONGEST_REPLY].tolist() for reply in replies],
    )


def each_nll(network: Baseline, prompts: list[list[int]], replies: list[list[int]]) -> np.ndarray:
    torch.manual_seed(0)
    pairs = [History.of(p + r, network.end, [len(p)]) for p, r in zip(prompts, replies, strict=True)]
    passes = (
        Batch(pairs[i : i + REPLIES_A_PASS], network.device) for i in range(0, len(pairs), REPLIES_A_PASS)
    )
    samples = network.settings.importance_samples
    return torch.cat([bound(network.eval(), batch, samples).nll for batch in passes]).double().cpu().numpy()


def unigram_nll(store: TokenStore, size: int, replies: list[list[int]]) -> float:
    """From the training replies' counts, each plus 0.1."""
    counts = store.counts(size) + 0.1
    return float(-np.log(counts / counts.sum())[np.concatenate(replies)].sum())


def measure(corpus: Corpus, folder: Path, flags: dict[str, Any]) -> dict[str, Any]:
    run = resolve(TrainingSettings.taken_from(flags), None, BaselineSettings.taken_from(flags))
    tokenizer, limit = tokenizer_and_limit(run, corpus, None)
    renderer, hardware = Renderer(tokenizer, "eos"), Hardware(run.training)
    store = tokenise(corpus, "train", renderer, limit, None)
    prompts, replies = held_out(
        corpus, 1000 if METHODS[flags["method"]].from_scratch else 48, renderer, limit
    )
    tokens = sum(map(len, replies))
    untrained: Any = objective_of(run, tokenizer, limit, store, hardware)
    start = each_nll(untrained.module, prompts, replies)
    del untrained

    card = read_card(folder)
    assert card
    network: Any = baselines.load(folder, card, hardware.device)
    final = each_nll(network, prompts, replies)
    # Half the sample away, a context is from another dialogue.
    shuffled = each_nll(network, prompts[len(prompts) // 2 :] + prompts[: len(prompts) // 2], replies)
    totals = {
        "start": start.sum(),
        "unigram": unigram_nll(store, len(tokenizer), replies),
        "final": final.sum(),
        "shuffled": shuffled.sum(),
    }
    model, log = bodeb.load(folder, device=flags["device"]), (folder / "log.jsonl").read_text().splitlines()
    rise = shuffled - final
    return {name: math.exp(total / tokens) for name, total in totals.items()} | {
        "rise": rise.mean(),
        "rise_error": rise.std(ddof=1) / len(rise) ** 0.5,
        "log": [json.loads(line) for line in log],
        "kept": card.training["best"],
        "replies": [model.replies(PROMPTS, seed=seed, max_new_tokens=24) for seed in range(2)],
    }


def row(name: str, result: dict[str, Any]) -> str:
    log, kept = result["log"], result["kept"]
    ends = {line["phase"]: line["step"] for line in log}
    steps = " + ".join(str(n) for n in np.diff([0, *ends.values()]))
    notes = ""
    if kept["kl"] is not None:
        notes = f"KL {kept['kl']:.2g}, {kept['active_units']:.0f} active"
    if "discriminator_accuracy" in kept:
        notes = f"accuracy {kept['discriminator_accuracy']:.2f}"
    perplexities = [f"{result[key]:,.0f}" for key in ("start", "unigram")]
    perplexities += [f"{result[key]:.1f}" for key in ("final", "shuffled")]
    rise = f"{result['rise']:.2f} ± {result['rise_error']:.2f}"
    return f"| {' | '.join([f'`{name}`', steps, *perplexities, rise, notes])} |"


def passes(result: dict[str, Any]) -> bool:
    return result["final"] < min(result["start"], result["unigram"], result["shuffled"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the models and their results")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    corpus, results = open_corpus(options.corpus, CorpusOptions(exclude_leaks=True)), {}
    for name in options.only:
        folder, stored = options.out / name, options.out / f"{name}.json"
        flags = {"method": name, "device": options.device, "validation_tokens": 2048, **RUNS[name]}
        began = time.process_time()
        bodeb.train(corpus, folder, **flags)
        if not stored.exists() or stored.stat().st_mtime < (folder / "bodeb.json").stat().st_mtime:
            write_text(stored, json.dumps(measure(corpus, folder, flags), indent=1))
        results[name] = json.loads(stored.read_text())
        print(f"{name} ({time.process_time() - began:.0f} s of CPU)")
        for prompt, *replies in zip(PROMPTS, *results[name]["replies"], strict=True):
            print(f"  {prompt[-1]}  ->  {'  /  '.join(replies)}", flush=True)
    print("\n| Method | Updates | Start | Unigram | Final | Shuffled | Rise, nats a reply | Log |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    print("\n".join(row(name, result) for name, result in results.items()))
    if failed := [name for name, result in results.items() if not passes(result)]:
        raise SystemExit(
            f"Not below its start, the unigram model and its shuffled value: {', '.join(failed)}"
        )


if __name__ == "__main__":
    main()
