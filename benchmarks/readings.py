"""Each open reading of the BODEB paper, and what its draws add to Dist-2. It resumes, and ends with one figure.

Training is that of the `cpu` scale. Replies are to validation contexts, since a reading might be chosen by them.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import harness  # noqa: F401  (before torch)
import torch
from head_noise import measured
from matplotlib.figure import Figure

import bodeb
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.engines.settings import LoadingSettings
from bodeb.models.folder import CARD, read_card
from bodeb.models.pretrained import load_network, load_tokenizer
from bodeb.models.stored_scales import open_scales
from bodeb.replying.prompting import Prompt
from bodeb.replying.replier import load_replier

ROOT = Path(__file__).parents[1]
RESULTS, FIGURE = ROOT / "results" / "readings.json", ROOT / "docs" / "images" / "readings.png"
BASE, LONGEST, PAPERS_GAIN = "distilbert/distilgpt2", 24, 0.07
SCHEDULE = {
    "base": BASE,
    "epochs": 3,
    "learning_rate": 2e-5,
    "batch_replies": 16,
    "cooldown": 0,
    "dtype": "float32",
}
PLAIN, OURS, LONGER = "Plain fine-tuning", "Our reading", "Five times the dialogues"
EACH_TOKEN, ADDED, UNTIED = "A draw for each token", "Noise added afterwards", "The head untied"
READINGS = {
    PLAIN: {"method": "finetune"},
    OURS: {},
    EACH_TOKEN: None,
    ADDED: None,
    "Five times the learning rate": {"learning_rate": 1e-4},
    UNTIED: {},
    "MOPED's KL scaling": {"kl_scaling": "tensor-mean"},
    "bfloat16": {"dtype": "bfloat16"},
    LONGER: {},
}


def untied(folder: Path) -> str:
    stock = load_network(BASE, torch.float32)
    stock.config.tie_word_embeddings = False
    stock.lm_head.weight = torch.nn.Parameter(stock.lm_head.weight.detach().clone())
    stock.save_pretrained(folder)
    load_tokenizer(BASE).save_pretrained(folder)
    return str(folder)


def model_for(name: str, corpus, work: Path) -> Path:
    if name == EACH_TOKEN:
        return model_for(OURS, corpus, work)
    folder = work / name
    if not (folder / CARD).exists():
        if name == ADDED:
            return bodeb.convert(model_for(PLAIN, corpus, work), folder)
        settings = SCHEDULE | {"validate_every": 500, "validation_tokens": 1024} | READINGS[name]
        if name == UNTIED:
            settings["base"] = untied(work / "untied")
        bodeb.train(corpus.with_fewer(1000 if name == LONGER else 200), folder, **settings)
    return folder


@torch.inference_mode()
def under_a_draw_for_each_token(folder: Path, contexts: list[list[str]]) -> list[str]:
    """A layer's output at each position is Gaussian, with the variance x^2 sigma^2. So that is drawn."""
    stock, tokenizer = load_network(str(folder), torch.float32).eval(), load_tokenizer(str(folder))
    scales, replier = open_scales(folder, read_card(folder), stock), load_replier(folder, LoadingSettings())

    def shaken(variance, _, given, output):
        spread = variance.expand_as(output) if variance.ndim == 1 else given[0].square() @ variance
        return output + spread.sqrt() * torch.randn_like(output)

    for name in scales.parameter_names():
        layer = stock.get_submodule(name.rpartition(".")[0])
        variance = scales.sigma(name, stock.get_parameter(name)) ** 2
        layer.register_forward_hook(partial(shaken, variance.T if layer is stock.lm_head else variance))
    torch.manual_seed(0)
    tokenizer.pad_token, replies = tokenizer.eos_token, []
    for at in range(0, len(contexts), 50):
        prompts = [
            replier.engine.encode(Prompt(turns, most_tokens=LONGEST)).ids for turns in contexts[at : at + 50]
        ]
        batch = tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
        ids = stock.generate(
            **batch, max_new_tokens=LONGEST, min_new_tokens=1, pad_token_id=tokenizer.eos_token_id
        )
        replies += tokenizer.batch_decode(ids[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
    return replies


def figures_of(name: str, folder: Path, contexts: list) -> dict:
    model, turns = bodeb.load(folder), [list(each.turns) for each in contexts]
    write = partial(model.replies, turns, max_new_tokens=LONGEST, confidence=False)
    replies = {"mean": write(mean=True)}
    if name != PLAIN:
        replies["draws"] = (
            under_a_draw_for_each_token(folder, turns) if name == EACH_TOKEN else write(paper=True)
        )
    (folder.parent / f"{name}.json").write_text(json.dumps(replies))
    _, nats = measured(str(folder), [(*each.turns[-2:], each.reference) for each in contexts[:50]], 0.05)
    scores = {
        way: bodeb.evaluate(texts, ["dist2", "loops", "length"]).metrics for way, texts in replies.items()
    }
    return {"head noise": nats} | scores


def plot(found: dict) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    rows = {name: found[name] for name in READINGS if name != PLAIN}
    labels = [f"{name} ({each['head noise']:.2f} nats)" for name, each in rows.items()]
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    for axes, metric, title in ((left, "dist2", "Dist-2"), (right, "loops", "Share of replies that loop")):
        mean, draws = ([each[way][metric] for each in rows.values()] for way in ("mean", "draws"))
        axes.hlines(labels, mean, draws, color="0.75")
        axes.plot(mean, labels, "o", color="0.45", markerfacecolor="white", label="At the mean")
        axes.plot(draws, labels, "o", color="tab:blue", label="Under draws")
        axes.axvline(found[PLAIN]["mean"][metric], color="0.45", linewidth=1, label=PLAIN)
        axes.set_xlabel(title)
        axes.spines[["top", "right"]].set_visible(False)
    gained = found[PLAIN]["mean"]["dist2"] + PAPERS_GAIN
    left.axvline(gained, color="tab:orange", linestyle="--", linewidth=1, label="With the paper's gain")
    left.invert_yaxis()
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper right", ncols=4, frameon=False)
    figure.savefig(FIGURE, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("corpus", help="DailyDialog")
    flags.add_argument("--work", required=True, type=Path, help="a folder for models, outside the repository")
    options = flags.parse_args()
    reading = CorpusOptions(speaker="second", scene_turns=4, exclude_leaks=True)
    corpus = open_corpus(options.corpus, reading).for_training()
    held_out = corpus.with_fewer(200).contexts("validation", 300)
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for title in READINGS:
        if title not in stored:
            stored[title] = figures_of(title, model_for(title, corpus, options.work), held_out)
            rounded = json.loads(json.dumps(stored), parse_float=lambda text: round(float(text), 3))
            RESULTS.write_text(json.dumps(rounded, indent=1) + "\n")
            print(title, rounded[title], flush=True)
    plot(stored)
