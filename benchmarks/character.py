"""Train a character from one speaker's lines in a CSV script, and test it on that speaker's held-out lines.

The script is written from a corpus that names its speakers, such as one film of the Cornell corpus.
"""

import argparse
import csv
import math
from pathlib import Path

import torch

import bodeb
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.models.network import Network
from bodeb.models.pretrained import load_network, load_tokenizer
from bodeb.models.rendering import Renderer
from bodeb.training.loss import nll_and_logits
from bodeb.training.tokens import tokenise


def write_script(source: str, path: Path) -> None:
    corpus = open_corpus(source)
    dialogues = [dialogue for split in corpus.splits for dialogue in corpus.dialogues(split)]
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["Conversation ID", "Character", "Line"])
        for number, dialogue in enumerate(dialogues):
            rows.writerows([number, *line] for line in zip(dialogue.speakers, dialogue.turns, strict=True))


@torch.no_grad()
def held_out_perplexity(model: str, script: Path, speaker: str, system: str) -> float:
    corpus = open_corpus(script, CorpusOptions(speaker=speaker))
    store = tokenise(corpus, "test", Renderer(load_tokenizer(model)), 1024, system)
    network = Network(load_network(model, torch.float32)).eval()
    nll = sum(
        nll_and_logits(network, [store[i]], [], torch.device("cpu"))[0].item() for i in range(len(store))
    )
    return math.exp(nll / store.scored_tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("speaker")
    parser.add_argument("out", type=Path)
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    script, system = given.out / "script.csv", f"You are {given.speaker.title()}."
    write_script(given.corpus, script)
    corpus = open_corpus(script, CorpusOptions(speaker=given.speaker))
    print("Lines:", {split: len(corpus.contexts(split)) for split in corpus.splits})

    settings = {"base": given.base, "system": system, "lora_rank": 8, "epochs": 1, "batch_tokens": 512}
    model = bodeb.train(script, given.out / "model", speaker=given.speaker, **settings)
    for name, source in (("Base", given.base), ("Character", str(model))):
        print(f"{name}: perplexity {held_out_perplexity(source, script, given.speaker, system):.1f}")
    replies = bodeb.generate(
        model, script, given.out / "replies.jsonl", speaker=given.speaker, draws=4, paper=True
    )
    print(bodeb.evaluate(replies, ["copied", "copied_span"], train_corpus=script).metrics)


if __name__ == "__main__":
    main()
