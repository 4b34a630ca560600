"""The results page's row for each method: its scores in a study, and its model's measures on validation dialogues."""

import argparse
import json
import math
from pathlib import Path

import harness  # noqa: F401  (before torch)
import torch

from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import Corpus, CorpusOptions, open_corpus
from bodeb.models.folder import read_card
from bodeb.models.methods import METHODS, settings_for
from bodeb.models.pretrained import load_network, load_tokenizer
from bodeb.models.rendering import Renderer
from bodeb.training.baseline_objective import with_other_contexts
from bodeb.training.batches import validation_sample
from bodeb.training.hardware import Hardware
from bodeb.training.language_objective import LanguageObjective, scored_tokens
from bodeb.training.progress import read_log
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import tokenise


def validated(folder: Path, corpus: Corpus, *, with_context_gain: bool = False) -> dict[str, float]:
    """A language model's measures, as training takes them, on as many tokens as its recipe asked for."""
    card, tokenizer = read_card(folder), load_tokenizer(str(folder))
    settings = TrainingSettings(method=card.method)
    bayes = settings_for(card.method, BayesSettings())
    objective = LanguageObjective(
        load_network(str(folder), torch.float32), settings, bayes, Hardware(settings)
    )
    objective.module.load_state_dict(objective.stored_weights(folder, card))
    renderer = Renderer.of(tokenizer, card)
    store = tokenise(corpus, "validation", renderer, card.context_limit, None)
    sample = validation_sample(store, card.settings.get("validation_tokens", 2048) or 32768)
    measures = objective.validate(sample, None)
    if with_context_gain:
        misled = with_other_contexts(sample, renderer.separators)
        lost = objective.validate(misled, None)["nll"] - measures["nll"]
        measures["context_gain"] = lost * scored_tokens(sample) / len(misled)
    return measures


def measures_of(folder: Path, corpus: Corpus) -> list[str]:
    """Perplexity at the start and when kept (or before an adversarial phase), context gain, and the latent's use."""
    card, log = read_card(folder), read_log(folder)
    kept = card.training["best"]
    before = [line.nll for line in log if line.phase != "adversarial"]
    nll = before[-1] if kept["phase"] == "adversarial" else kept["nll"]
    if not METHODS[card.method].baseline:
        kept = validated(folder, corpus, with_context_gain=True)
    return [
        f"{log[0].perplexity:.0f} → {math.exp(nll):.1f}",
        f"{kept['context_gain']:.1f}" if "context_gain" in kept else "",
        f"{kept['kl']:.1f}, {kept['active_units']:.0f}" if "active_units" in kept else "",
    ]


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("out", type=Path, help="a study's --out")
    flags.add_argument("results", help="such as bodeb-systems-whole")
    flags.add_argument("corpus", help="the study's")
    flags.add_argument("metrics", nargs="+")
    options = flags.parse_args()
    results = json.loads((options.out / "results" / options.results / "results.json").read_text())
    (name, systems), *_ = results["systems"].items()
    corpus = open_corpus(options.corpus, CorpusOptions(**results["corpora"][name]["reading"])).for_training()
    by_model: dict[str, list[str]] = {}
    for system, scored in results["tables"][name]["systems"].items():
        cells = [f"{scored['metrics'][metric]['value']:.3f}" for metric in options.metrics]
        if system in systems:
            model = systems[system]["seeds"][0]["model"]
            if model not in by_model:
                by_model[model] = measures_of(options.out / "work" / model, corpus)
            cells += by_model[model]
        print("|", " | ".join([f"`{system}`", *cells]), "|", flush=True)
