"""What BODEB adds to plain fine-tuning of GPT-2, at several points of training. Every step resumes.

It trains the two models of `bodeb study bodeb-systems --scale whole`, so run it first, with the same --out.
"""

import argparse
import json
from pathlib import Path
from unittest.mock import patch

import harness  # noqa: F401  (before torch)
from matplotlib.figure import Figure
from method_rows import validated

import bodeb
from bodeb.bayes.scales import widening
from bodeb.bayes.settings import BayesSettings
from bodeb.models.folder import CARD, ModelCard
from bodeb.models.pretrained import load_tokenizer
from bodeb.studies.evidence import Evidence
from bodeb.studies.plan import make_plans
from bodeb.studies.recipe_files import find_recipe
from bodeb.studies.runner import JobRunner
from bodeb.studies.workspace import Workspace
from bodeb.support.plots import COLOURS, GREY
from bodeb.training.progress import read_log
from bodeb.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
RESULTS, FIGURE = ROOT / "results" / "gain_curve.json", ROOT / "docs" / "images" / "gain.png"
METRICS = {"dist2": "Dist-2, less fine-tuning's", "ue": "UE, less fine-tuning's"}
PAPERS_GAINS = {"dist2": 0.070, "ue": 0.058}
UPDATES = (25, 50, 100, 300, 800)
SYSTEMS = {"finetune": "gpt2", "bodeb-m": "gpt2-bodeb-m"}


def train(job, workspace: Workspace, kept: Path) -> None:
    """The study's own job, with a copy of the model at each of `UPDATES`."""
    update, method, base = Trainer.update, job.flags["method"], job.flags["base"]

    def update_and_keep(trainer, sequences, stage):
        measures = update(trainer, sequences, stage)
        if stage.step + 1 in UPDATES:
            folder = kept / f"{method}-{stage.step + 1}"
            trainer.objective.save(folder)
            load_tokenizer(base).save_pretrained(folder)
            card = ModelCard(method=method, base=base, rendering="eos", context_limit=1024)
            (folder / CARD).write_text(card.model_dump_json())
        return measures

    with patch.object(Trainer, "update", update_and_keep):
        JobRunner(workspace, [job]).run({job})


def figures_at(updates: int, kept: Path, last_job, noise_at_first: float) -> dict:
    """On the study's test contexts, with its settings."""
    corpus, flags = last_job.corpus, last_job.latest("generate").flags
    folders = {method: kept / f"{method}-{updates}" for method in SYSTEMS}
    measures = validated(folders["bodeb-m"], corpus)
    factor = widening(BayesSettings().alpha, noise_at_first, measures["head_noise"])

    def replies(method: str, noise: float) -> Path:
        file = kept / f"{method}-{updates}-noise-{noise:g}.jsonl"
        return bodeb.generate(folders[method], corpus, file, **flags | {"noise": noise})

    files = {"finetune": replies("finetune", 0), "as trained": replies("bodeb-m", 1)}
    files["widened"] = replies("bodeb-m", factor)
    table = bodeb.compare(files, [*METRICS, "loops"], normalize="authors", judge_dtype="auto")
    evidence = Evidence("", "", [table])
    found = {"head noise": measures["head_noise"], "widening": factor}
    for name in files:
        found[name] = {metric: cell.value for metric, cell in table.systems[name].scores.items()}
        for metric in METRICS if name != "finetune" else ():
            gain = evidence.estimate(lambda score, m=metric, row=name: score(m, row) - score(m, "finetune"))
            found[name][f"{metric} gain"] = [gain.value, gain.margin]
    return found


def plot(found: dict) -> None:
    figure, points = Figure(figsize=(10, 3.2), layout="constrained"), [found[str(each)] for each in UPDATES]
    *panels, last = figure.subplots(1, 3, sharex=True)
    for axes, (metric, title) in zip(panels, METRICS.items(), strict=True):
        axes.axhline(0, color=GREY, linewidth=1)
        axes.axhline(PAPERS_GAINS[metric], color=GREY, linestyle="--", label="The paper's gain")
        for name, colour, shift in (("widened", COLOURS[1], 1.03), ("as trained", COLOURS[0], 0.97)):
            gains, margins = zip(*(point[name][f"{metric} gain"] for point in points), strict=True)
            at = [shift * each for each in UPDATES]
            axes.errorbar(at, gains, margins, color=colour, marker="o", label=f"BODEB-M, {name}")
        axes.set_title(title)
    last.plot(UPDATES, [point["head noise"] * point["widening"] for point in points], "o-", color=COLOURS[1])
    last.plot(UPDATES, [point["head noise"] for point in points], "o-", color=COLOURS[0])
    last.set(title="Noise on a logit, in nats", xscale="log", ylim=(0, None))
    for axes in figure.axes:
        axes.set_xticks(UPDATES, map(str, UPDATES))
        axes.set_xticks([], minor=True)
        axes.set_xlabel("Updates")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(FIGURE, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("corpus", help="DailyDialog")
    flags.add_argument("--out", required=True, type=Path, help="the study's")
    options = flags.parse_args()
    workspace, kept = Workspace(options.out), options.out / "curve"
    (plan,) = make_plans(
        [find_recipe("bodeb-systems")], "whole", {"dailydialog": options.corpus}, {}, workspace
    )
    plain, bayesian = (plan.cells["dailydialog"][name][0] for name in SYSTEMS.values())
    for last_job in (bayesian, plain):
        train(last_job.origin, workspace, kept)
    at_first = read_log(workspace.output(bayesian.origin))[0].noise
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for updates in UPDATES:
        if str(updates) not in stored:
            found = json.dumps(figures_at(updates, kept, bayesian, at_first))
            stored[str(updates)] = json.loads(found, parse_float=lambda text: round(float(text), 3))
            RESULTS.write_text(json.dumps(stored, indent=1) + "\n")
            print(updates, stored[str(updates)], flush=True)
    plot(stored)
