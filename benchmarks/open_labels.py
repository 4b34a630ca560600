"""Blind labels for the sets that `variety.py open` wrote, and for rows that `data_sets.py hundreds` wrote.

sheet   write what is not labelled yet into WORK/sheet.json: shuffled, and with no word of which system wrote it
report  take in WORK/labels.json, which has {"SET'S ID": [a number for each reply]}, and print the figures

The reader gives 0 to a reply that is not usable: off the request, against its form or persona, incoherent, a refusal,
or talk about a reply in place of one. A cut at the limit of tokens is no fault. Usable replies get 1, 2, 3..., and
share a number if they have the same content in other words.
"""

import argparse
import hashlib
import json
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from variety import RESULTS, items_of, records

LABELS = RESULTS / "open-labels.jsonl"
ROWS_READ = 50


def sets_in(work: Path) -> list[dict]:
    found = []
    for file in sorted(work.glob("* test open *.done")):
        name, _, _, system = file.stem.split(" ", 3)
        rows, by_prompt = records(file.with_suffix(".jsonl")), defaultdict(list)
        for row in (each for own in rows for each in items_of(own)) if system == "list" else rows:
            by_prompt[row.get("system"), row["context"][0]].append(row["response"])
        found += [
            {"name": name, "system": system, "persona": persona, "prompt": prompt, "replies": replies}
            for (persona, prompt), replies in by_prompt.items()
        ]
    for file in sorted(work.glob("* test hundreds *.jsonl")):
        name, _, _, system = file.stem.split(" ", 3)
        for row in random.Random(0).sample(records(file), ROWS_READ):
            own = {
                "persona": None,
                "prompt": row["prompt"],
                "replies": [row["response"]],
                "draw": row["draw"],
            }
            found.append({"name": f"{name}, single rows", "system": system} | own)
    for each in found:
        random.Random(each["prompt"]).shuffle(each["replies"])
        each["id"] = hashlib.sha256(json.dumps(each).encode()).hexdigest()[:8]
        each["prompt digest"] = hashlib.sha256(each["prompt"].encode()).hexdigest()[:8]
    return found


def report(labelled: list[dict]) -> None:
    scores = defaultdict(list)
    for each in sorted(labelled, key=lambda each: (each["name"], each["system"], each["prompt digest"])):
        usable = list(filter(None, each["labels"]))
        is_one = len(set(each["replies"])) == 1 or (
            len(usable) == len(each["labels"]) and len(set(usable)) == 1
        )
        scores[each["name"], each["system"]].append(
            (len(set(usable)), len(usable) / len(each["labels"]), is_one)
        )
    for (name, system), own in scores.items():
        different, usable, is_one = np.array(own, float).T
        line = f"{name}, {system}: {usable.mean():.0%} usable"
        if "single rows" not in name:
            line += f", {different.mean():.2f} usable and different, {is_one.sum():.0f} of {len(own)} all one answer"
            if system != "ours" and (ours := scores.get((name, "ours"))):
                lead = np.array(ours, float)[:, 0] - different
                low, high = np.quantile(
                    np.random.default_rng(0).choice(lead, (2000, len(lead))).mean(1), [0.025, 0.975]
                )
                line += f"; ours leads by {lead.mean():.2f} ({low:.2f} to {high:.2f})"
        print(line)


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("step", choices=["sheet", "report"])
    flags.add_argument("--work", type=Path)
    options = flags.parse_args()
    done = {each["id"]: each for each in records(LABELS)} if LABELS.exists() else {}
    new = [each for each in sets_in(options.work) if each["id"] not in done] if options.work else []
    if options.step == "sheet":
        new.sort(key=lambda each: (each["prompt digest"], each["id"]))
        shown = [
            {name: each[name] for name in ("id", "persona", "prompt", "replies") if each[name]}
            for each in new
        ]
        (options.work / "sheet.json").write_text(json.dumps(shown, indent=1, ensure_ascii=False))
    else:
        given = json.loads((options.work / "labels.json").read_text()) if new else {}
        for each in new:
            assert len(given[each["id"]]) == len(each["replies"]), each["id"]
            kept = (
                "id",
                "name",
                "system",
                "prompt digest",
                "replies",
            )  # NoveltyBench's prompts are not ours to copy
            done[each["id"]] = {name: each[name] for name in kept} | {"labels": given[each["id"]]}
        LABELS.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in done.values()))
        report(list(done.values()))
