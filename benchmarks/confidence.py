"""Does `confidence` tell right replies from wrong ones? Replies are kept in --work, and a run resumes.

ask       answer the --sets of a --split, with the rivals' figures
meaning   add semantic entropy to the first 100 test questions of SciQ and CoQA
defaults  print the unfitted weights, from the validation replies
report    write results/confidence.json, from fits on validation replies and scores on test replies
draws     what the draws add on validation replies, to compare two posteriors
dial      the mean confidence on questions with many right answers, along the dial
cost      time replies with and without it
"""

import argparse
import json
import math
import statistics
import time
from collections import Counter
from pathlib import Path

import harness  # noqa: F401  (before torch)
import numpy as np
import torch
from confidence_passes import Reading, read_on, says_yes
from confidence_questions import LONGEST, SETS, Question, questions

from bodeb.engine.settings import DecodingSettings, LoadingSettings
from bodeb.replying.calibration.confidence import fit, fitted, left_out, wilson
from bodeb.replying.confidence import UNFITTED, ReplySignals
from bodeb.replying.loading import load_replier
from bodeb.replying.messages import Prompt
from bodeb.replying.replier import Replier, Ticket
from bodeb.scoring.metrics.answers import answer_given
from bodeb.scoring.metrics.confidence import area_under_roc, calibration_error
from bodeb.scoring.metrics.variety import answer_classes, pairs_among_draws
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample

RESULTS = Path(__file__).parents[1] / "results" / "confidence.json"
AT_ONCE, DRAWS, DRAWN_TOKENS, NATS = 50, 4, 12, 0.1
RIVALS = ("sequence probability", "token entropy", "asking itself")


class Lab:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.noise = options, 0.0

    def load(self) -> Replier:
        model = load_replier(self.options.model, LoadingSettings(dtype=self.options.dtype, cache_memory=4))
        model.scheduler.runner.cache.spare_tokens = 1 << 20
        return model

    def file(self, name: str, split: str) -> Path:
        return self.options.work / f"{self.options.model.name} {name} {split}.jsonl"

    def rows(self, name: str, split: str) -> list[dict]:
        file = self.file(name, split)
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def store(self, name: str, split: str, rows: list[dict]) -> None:
        self.file(name, split).write_text("".join(json.dumps(row) + "\n" for row in rows))


def is_right(question: Question, text: str) -> bool:
    return bool(
        question.answers and answer_given(Reply(tuple(question.turns), text, tuple(question.answers)))
    )


def under_draws(lab: Lab, model: Replier, tickets: list[Ticket]) -> list[list[float]]:
    """What the reply's start loses in log-probability under draws, and their mutual information with it."""
    texts = [(each.request.prompt, each.request.siblings[0][0].tokens[:DRAWN_TOKENS]) for each in tickets]

    def read(texts: list, noises: list[float]) -> list[torch.Tensor]:
        readings = [
            Reading(prompt[:-1], prompt[-1:] + reply[:-1], seed, noise)
            for prompt, reply in texts
            for seed, noise in enumerate(noises)
        ]
        found = read_on(model.scheduler.runner, readings)
        return [torch.stack(found[at : at + len(noises)]) for at in range(0, len(found), len(noises))]

    if not lab.noise:
        lab.noise = 1.0
        for _ in range(3):
            shifts = torch.cat([(p.exp() * (p - q)).sum(1) for p, q in read(texts[:12], [0.0, lab.noise])])
            lab.noise *= math.sqrt(NATS / shifts.mean())
    found = []
    for at in range(0, len(texts), 10):
        for ticket, log_p in zip(tickets[at:], read(texts[at : at + 10], [lab.noise] * DRAWS), strict=False):
            row, mean = ticket.request.siblings[0][0], log_p.logsumexp(0) - math.log(DRAWS)
            lost = sum(float(mean[n, row.tokens[n]]) - row.doubts[n].log_p for n in range(len(mean)))
            found.append([lost, float((log_p.exp() * (log_p - mean)).sum() / DRAWS)])
    return found


@torch.inference_mode()
def ask(lab: Lab) -> None:
    model, split = lab.load(), lab.options.split
    for name in lab.options.sets:
        asked, rows = questions(name, split, lab.options.data), lab.rows(name, split)
        siblings, is_scored = 4 if name == "many-answers" else 1, name in ("sciq", "coqa")
        for at in range(len(rows) // siblings, len(asked), AT_ONCE):
            own = asked[at : at + AT_ONCE]
            prompts = [Prompt(each.turns, each.system, range(siblings)) for each in own]
            tickets = [model.submit(prompt, DecodingSettings(max_new_tokens=LONGEST)) for prompt in prompts]
            while model.tickets:
                model.step()
            new = [
                {
                    "question": question.turns[-1][-200:],
                    "text": reply.text,
                    "right": is_right(question, reply.text),
                    "answerable": bool(question.answers),
                    "group": question.group,
                    "signals": reply.signals,
                    RIVALS[0]: sum(each.log_p for each in row.doubts),
                    RIVALS[1]: -statistics.fmean(each.entropy for each in row.doubts),
                }
                for question, ticket in zip(own, tickets, strict=True)
                for reply, (row,) in zip(ticket.replies, ticket.request.siblings, strict=True)
            ]
            if is_scored:
                new = [
                    row | {"draws": each}
                    for row, each in zip(new, under_draws(lab, model, tickets), strict=True)
                ]
            if is_scored and split == "test":
                odds = says_yes(model, prompts, [row["text"] for row in new])
                new = [row | {RIVALS[2]: each} for row, each in zip(new, odds, strict=True)]
            lab.store(name, split, rows := rows + new)
            print(name, split, len(rows), flush=True)


def meaning(lab: Lab) -> None:
    """The discrete semantic entropy of Farquhar et al. (2024), with the classes of `distinct_answers`."""
    model = lab.load()
    for name in ("sciq", "coqa"):
        asked, rows = questions(name, "test", lab.options.data)[:100], lab.rows(name, "test")
        began, settings = time.process_time(), DecodingSettings(max_new_tokens=LONGEST, confidence=False)
        list(model.generate([Prompt(each.turns, each.system) for each in asked], settings))
        one, began = time.process_time() - began, time.process_time()
        prompts = [Prompt(each.turns, each.system, range(10)) for each in asked]
        samples = list(
            model.generate(prompts, settings.model_copy(update={"temperature": 1.0, "mean": True}))
        )
        replies = [
            Reply((str(at // 10), asked[at // 10].turns[-1].split("\n\n")[-1]), each.text)
            for at, each in enumerate(samples)
        ]
        likeness = pairs_among_draws(Sample(replies, ScoreOptions(judge_dtype="auto", cache=False))).likeness
        cost = 1 + (time.process_time() - began) / one
        for row, first in zip(rows, sorted(likeness), strict=False):
            sizes = Counter(answer_classes(likeness[first]).tolist()).values()
            row |= {
                "semantic entropy": sum(size / 10 * math.log(size / 10) for size in sizes),
                "its cost": cost,
            }
        lab.store(name, "test", rows)


def column(rows: list[dict], name: str) -> np.ndarray:
    return np.array([row[name] for row in rows], float)


def chances(rows: list[dict], weights: np.ndarray) -> np.ndarray:
    return (1 / (1 + np.exp(-column(rows, "signals") @ weights))).round(3)


def defaults(lab: Lab) -> None:
    """The FAQ's few questions count four times."""
    rows = [row for name in SETS for row in lab.rows(name, "validation") * (4 if name == "faq" else 1)]
    weights = fit(column(rows, "signals"), column(rows, "right"), [0.0] * len(UNFITTED), 0.5)
    print(ReplySignals(*weights.round(2).tolist()))


def with_draws(rows: list[dict]) -> np.ndarray:
    return np.hstack([column(rows, "signals"), column(rows, "draws")])


def draws(lab: Lab) -> None:
    for name in lab.options.sets:
        rows = lab.rows(name, "validation")
        right, fold, found = column(rows, "right"), np.arange(len(rows)) // 10 % 5, np.zeros(len(rows))
        for own in (fold == number for number in range(5)):
            found[own] = with_draws(rows)[own] @ fit(with_draws(rows)[~own], right[~own], [*UNFITTED, 0, 0])
        without = left_out(column(rows, "signals"), right, list(map(str, fold)))
        scores = {"alone": -column(rows, "draws")[:, 1], "with": found, "without": without}
        print(name, {key: round(area_under_roc(each, right), 3) for key, each in scores.items()})


def of_questions(test: list[dict], own: list[dict], other: list[dict]) -> dict:
    right, seen = column(test, "right"), column(own, "right")
    record = fitted(column(own, "signals"), seen, [row["group"] for row in own], seen.mean() + 0.2)
    ours, unfitted = (chances(test, np.array(each)) for each in (list(record["weights"].values()), UNFITTED))
    # From zero, as the unfitted weights have seen both sets.
    afresh = [
        fit(column(rows, "signals"), column(rows, "right"), [0.0] * len(UNFITTED), 0.5)
        for rows in (own, other)
    ]
    scores = {"ours": ours, "unfitted": unfitted} | {name: column(test, name) for name in RIVALS}
    scores["with draws"] = with_draws(test) @ fit(with_draws(own), seen, [*UNFITTED, 0, 0])
    scores |= {
        "fitted from zero": chances(test, afresh[0]),
        "the same on the other set": chances(test, afresh[1]),
        "calibrated on the other set": chances(test, fit(column(other, "signals"), column(other, "right"))),
    }
    areas = {name: area_under_roc(each, right) for name, each in scores.items()}
    rival, resamples = (
        max(RIVALS, key=areas.get),
        np.random.default_rng(0).integers(len(test), size=(1000, len(test))),
    )
    leads = [
        area_under_roc(ours[at], right[at]) - area_under_roc(scores[rival][at], right[at]) for at in resamples
    ]
    kept, first = (
        right[ours >= record.get("threshold", 2)],
        [row for row in test if "semantic entropy" in row],
    )
    return {
        "accuracy": right.mean(),
        "auroc": areas,
        "lead over the best rival, 95%": np.quantile(leads, [0.025, 0.975]).tolist(),
        "ece": {"ours": calibration_error(ours, right), "unfitted": calibration_error(unfitted, right)},
        "first 100": first
        and {
            "ours": area_under_roc(ours[:100], right[:100]),
            "semantic entropy": area_under_roc(column(first, "semantic entropy"), right[:100]),
            "its cost, in replies": first[0]["its cost"],
        },
        "abstaining": {"wanted": record["wanted_accuracy"], "answered": len(kept) / len(test)}
        | ({"accuracy": kept.mean(), "interval": wilson(kept.sum(), len(kept))} if len(kept) else {}),
    }


def of_the_faq(rows: list[dict], threshold: float) -> dict:
    handed = chances(rows, np.array(UNFITTED)) < threshold
    right, lacking = column(rows, "right") == 1, column(rows, "answerable") == 0
    return {
        "threshold": threshold,
        "not in the FAQ": [int(handed[lacking].sum()), int(lacking.sum())],
        "answered rightly": [int(handed[right].sum()), int(right.sum())],
        "answered wrongly": [int(handed[~right & ~lacking].sum()), int((~right & ~lacking).sum())],
    }


def save(figures: dict) -> None:
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 3))
    RESULTS.write_text(json.dumps(stored | rounded, indent=1) + "\n")
    print(json.dumps(rounded))


def report(lab: Lab) -> None:
    seen = {name: lab.rows(name, "validation") for name in SETS}
    pairs = (("sciq", "coqa"), ("coqa", "sciq"))
    save({name: of_questions(lab.rows(name, "test"), seen[name], seen[other]) for name, other in pairs})

    def spare(figures: dict) -> float:
        return min(np.divide(*figures["not in the FAQ"]) - 0.8, 0.2 - np.divide(*figures["answered rightly"]))

    chosen = max((of_the_faq(seen["faq"], step / 20) for step in range(1, 20)), key=spare)
    save({"FAQ, handed over": of_the_faq(lab.rows("faq", "test"), chosen["threshold"])})


def dial(lab: Lab) -> None:
    model, asked, found = lab.load(), questions("many-answers", "test", lab.options.data), {}
    for variety in (0, 0.5, 1):
        count = 4 if variety else 1
        prompts = [Prompt(each.turns, each.system, range(count)) for each in asked]
        replies = list(model.generate(prompts, DecodingSettings(max_new_tokens=LONGEST, variety=variety)))
        found[variety] = {
            "confidence": statistics.fmean(each.confidence for each in replies),
            "accuracy": statistics.fmean(
                is_right(asked[at // count], each.text) for at, each in enumerate(replies)
            ),
        }
    save({"many answers, by variety": found})


def cost(lab: Lab) -> None:
    model, asked = lab.load(), questions("sciq", "test", lab.options.data)
    model.scheduler.runner.cache.spare_tokens = 0

    def seconds(some: list[Question], confidence: bool) -> float:
        began, settings = time.perf_counter(), DecodingSettings(max_new_tokens=LONGEST, confidence=confidence)
        list(model.generate([Prompt(each.turns, each.system) for each in some], settings))
        return time.perf_counter() - began

    def ratio(batches: list[list[Question]]) -> float:
        totals = Counter()
        for at, some in enumerate(batches):
            for confidence in (True, False) if at % 2 else (False, True):
                totals[confidence] += seconds(some, confidence)
        return totals[True] / totals[False]

    seconds(asked[-1:], True)
    save(
        {
            "cost": {
                "one reply": ratio([[each] for each in asked[:12]]),
                "32 at once": ratio([asked[:32], asked[32:64]]),
            }
        }
    )


ROWS = {row.__name__: row for row in (ask, meaning, defaults, report, draws, dial, cost)}

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("rows", nargs="+", choices=ROWS)
    flags.add_argument("--model", required=True, type=Path, help="a Bayesian model folder")
    flags.add_argument("--data", required=True, type=Path, help="holds questions/{sciq,coqa}.jsonl")
    flags.add_argument("--work", required=True, type=Path, help="a folder outside the repository")
    flags.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    flags.add_argument("--split", default="test", choices=["validation", "test"])
    flags.add_argument("--dtype")
    arguments = flags.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for row_name in arguments.rows:
        ROWS[row_name](Lab(arguments))
