"""The results page's row for each method: its scores, what its log says, and two unpicked replies to one context."""

import argparse
import json
from pathlib import Path

import bodeb
from bodeb.models.folder import LOG, read_card

CONTEXT = "Would you like to go out for dinner tonight?"


def row(name: str, seed: dict, scores: dict, work: Path) -> list[str]:
    *_, maker, writing, _ = seed["steps"]
    folder = work / maker["key"]
    card, cells = read_card(folder), [f"`{name}`", *(f"{each['value']:.3f}" for each in scores.values())]
    log = [json.loads(line) for line in (work / seed["steps"][0]["key"] / LOG).read_text().splitlines()]
    kept = next(line for line in log if line["step"] == card.training.get("best", log[-1])["step"])
    cells.append(f"{kept['context_gain']:.1f}" if "context_gain" in kept else "")
    cells.append(f"{kept['kl']:.1f}, {kept['active_units']:.0f}" if "active_units" in kept else "")
    replies = bodeb.load(folder).answers(
        CONTEXT, 2, paper=True, max_new_tokens=writing["max_new_tokens"], confidence=False
    )
    return [*cells, " / ".join(dict.fromkeys(" ".join(each.text.split()) for each in replies))]


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("out", type=Path, help="a study's --out")
    flags.add_argument("results", help="such as bodeb-systems-cpu")
    flags.add_argument("metrics", nargs="+")
    options = flags.parse_args()
    results = json.loads((options.out / "results" / options.results / "results.json").read_text())
    (corpus, systems), *_ = results["systems"].items()
    for system, record in systems.items():
        found = results["tables"][corpus]["systems"][system]["metrics"]
        chosen = {metric: found[metric] for metric in options.metrics}
        print("|", " | ".join(row(system, record["seeds"][0], chosen, options.out / "work")), "|")
