"""Does `confidence` tell right replies from wrong ones? Replies are kept in --work, and a run resumes.

ask       answer the --sets of a --split with --model, under its --name
defaults  print the unfitted weights, from every model's validation replies but trivia's
passes    what a further pass would add: asking again in other words, or asking whether the reply is right
report    write results/confidence.json, from every model's test replies
cost      time --model's replies with and without it
"""

import argparse
import json
import pickle
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from confidence_questions import LONGEST, SETS, Question, questions
from more_itertools import chunked, interleave_longest

from bodeb.engines.protocol import Generated
from bodeb.engines.settings import LoadingSettings
from bodeb.jobs.calibration.confidence import fit
from bodeb.replying.confidence import ALTERNATIVES, UNFITTED, ContextWords, ReplySignals, chance, signals_of
from bodeb.replying.prompting import Prompt
from bodeb.replying.replier import load_replier
from bodeb.replying.settings import DecodingSettings
from bodeb.scoring.metrics.answers import answer_given
from bodeb.scoring.metrics.confidence import area_under_roc, calibration_error
from bodeb.scoring.reply import Reply
from bodeb.variety.kinds import kind_of
from bodeb.variety.words import stems

RESULTS = Path(__file__).parents[1] / "results" / "confidence.json"
SETTINGS = DecodingSettings(max_new_tokens=LONGEST)

Answered = list[tuple[Question, Generated]]


def answered(options: argparse.Namespace, model: str, name: str, split: str) -> Answered:
    file = options.work / f"{model} {name} {split}.pickle"
    return pickle.loads(file.read_bytes()) if file.exists() else []


def waves(asked: list[Question]) -> list[list[Question]]:
    """A story's questions follow one another, so that the engine reads the story once."""
    groups = defaultdict(list)
    for each in asked:
        groups[each.group].append(each)
    found = []
    for some in chunked(groups.values(), 100 if len(groups) == len(asked) else 10):
        found += chunked(interleave_longest(*some), len(some))
    return found


def ask(options: argparse.Namespace) -> None:
    model = load_replier(options.model, LoadingSettings())
    for name in options.sets:
        done, seen = answered(options, options.name, name, options.split), 0
        for wave in waves(questions(name, options.split, options.data)):
            if (seen := seen + len(wave)) > len(done):
                prompts = [Prompt(each.turns, each.system, logprobs=ALTERNATIVES) for each in wave]
                done += zip(
                    wave, (replace(r, signals=None) for r in model.generate(prompts, SETTINGS)), strict=True
                )
                (options.work / f"{options.name} {name} {options.split}.pickle").write_bytes(
                    pickle.dumps(done)
                )
        print(options.name, name, len(done), flush=True)


def is_right(asked: Question, reply: Generated) -> bool:
    return bool(asked.answers and answer_given(Reply(tuple(asked.turns), reply.text, tuple(asked.answers))))


def signals(asked: Question, reply: Generated) -> ReplySignals:
    kind = kind_of(asked.turns[-1], [asked.system, *asked.turns[-3::-2]])
    return signals_of(reply, ContextWords(asked.turns, asked.system, kind)) or ReplySignals()


def marked(rows: Answered) -> tuple[np.ndarray, np.ndarray]:
    """The confidence by today's weights, and whether each reply is right."""
    return np.array([chance(signals(*row), None) for row in rows]), np.array(
        [is_right(*row) for row in rows], float
    )


def models(options: argparse.Namespace) -> list[str]:
    return sorted({file.name.split()[0] for file in options.work.glob("*.pickle")})


def defaults(options: argparse.Namespace) -> None:
    """The FAQs' few questions count twice. CoQA's all have answers, so they would reward a word that the passage
    lacks as much as one that it holds. Its weight is held at half."""
    sets = ("sciq", "coqa", "faq", "faq", "many-answers")
    rows = [
        row
        for model in models(options)
        for name in sets
        for row in answered(options, model, name, "validation")
    ]
    rows = [row for row in rows if not signals(*row).is_no_claim]
    found = [signals(*row) for row in rows]
    tied = [each._replace(supported=each.supported + each.unsupported / 2, unsupported=0) for each in found]
    weights = ReplySignals(
        *fit(np.array(tied), marked(rows)[1], [0.0] * len(UNFITTED), 0.5).round(2).tolist()
    )
    print(weights._replace(unsupported=round(weights.supported / 2, 2)))


def passes(options: argparse.Namespace) -> None:
    """Each is joined to the confidence by a fit on these very replies, which flatters it."""
    model, rows = (
        load_replier(options.model, LoadingSettings()),
        answered(options, options.name, "sciq", "validation")[:160],
    )
    plain = DecodingSettings(mean=True, confidence=False, max_new_tokens=1)
    checks = (
        Prompt([*q.turns, reply.text, "Is that correct? Answer yes or no."], q.system, logprobs=10)
        for q, reply in rows
    )
    again = (Prompt([f"Here is a quiz question: {q.turns[-1]}"], q.system) for q, _ in rows)

    def odds(reply: Generated) -> float:
        p = Counter()
        for text, log_p in reply.tokens[0].top_logprobs:
            p[text.strip().lower()] += np.exp(log_p)
        return np.log((p["yes"] + 1e-4) / (p["no"] + 1e-4))

    def agree(asked: Question, one: Generated, other: Generated) -> float:
        first, second = (stems(each.text) - stems(asked.turns[-1]) for each in (one, other))
        return len(first & second) / max(min(len(first), len(second)), 1)

    seconds = model.generate(again, plain.model_copy(update={"max_new_tokens": 16}))
    extra = {
        "a second wording": [agree(*row, other) for row, other in zip(rows, seconds, strict=True)],
        "its own verdict": list(map(odds, model.generate(checks, plain))),
    }
    ours, right = marked(rows)
    found = {"neither": area_under_roc(ours, right)}
    for name, values in extra.items():
        both = np.column_stack([np.ones(len(rows)), np.log(ours / (1 - ours)), values])
        found[name] = area_under_roc(both @ fit(both, right, [0, 1, 0], 0.1), right)
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    stored.setdefault(options.name, {})["AUROC with a further pass, on SciQ's validation"] = found
    save(stored, options)


def of_questions(rows: Answered) -> dict:
    ours, right = marked(rows)
    sequence = np.array([sum(token.logprob or 0 for token in reply.tokens) for _, reply in rows])
    entropy = np.array([signals(*row).entropy for row in rows])
    resamples = np.random.default_rng(0).integers(len(rows), size=(1000, len(rows)))
    return {
        "questions": len(rows),
        "right": right.mean(),
        "auroc": area_under_roc(ours, right),
        "95%": np.quantile(
            [area_under_roc(ours[at], right[at]) for at in resamples], [0.025, 0.975]
        ).tolist(),
        "by token entropy": area_under_roc(-entropy, right),
        "by sequence probability": area_under_roc(sequence, right),
        "ece": calibration_error(ours, right),
    }


def handed_over(rows: Answered, threshold: float) -> dict:
    """Each is a count, and what it is out of."""
    (ours, right), known = marked(rows), np.array([bool(asked.answers) for asked, _ in rows])
    is_talk = np.array([asked.group.startswith("talk") for asked, _ in rows])
    kinds = {
        "not in the FAQ": ~known & ~is_talk,
        "right": right == 1,
        "wrong": known & (right == 0),
        "small talk": is_talk,
    }
    return {name: [int((ours[own] < threshold).sum()), int(own.sum())] for name, own in kinds.items()}


def report(options: argparse.Namespace) -> None:
    found: dict = json.loads(RESULTS.read_text()) if RESULTS.exists() and options.split == "test" else {}
    for model in models(options):
        own = found.setdefault(model, {})
        for name in ("sciq", "coqa", "trivia"):
            own |= (
                {name: of_questions(rows)} if (rows := answered(options, model, name, options.split)) else {}
            )
        if rows := answered(options, model, "faq", options.split):
            seen = answered(options, model, "faq", "validation")

            def spare(threshold: float, seen: Answered = seen) -> float:
                counts = handed_over(seen, threshold)
                return min(np.divide(*counts["not in the FAQ"]) - 0.9, 0.1 - np.divide(*counts["right"]))

            threshold = max((step / 20 for step in range(1, 17)), key=spare)
            rows = rows + answered(options, model, "small-talk", options.split)
            own["FAQ, handed over"] = {"threshold": threshold} | handed_over(rows, threshold)
    save(found, options)


def cost(options: argparse.Namespace) -> None:
    model, totals = load_replier(options.model, LoadingSettings()), Counter()
    for at, each in enumerate(questions("sciq", "test", options.data)[:12]):
        prompt = Prompt(each.turns, each.system)
        for confidence in (True, False) if at % 2 else (False, True):
            began = time.perf_counter()
            list(model.generate([prompt], SETTINGS.model_copy(update={"confidence": confidence})))
            totals[confidence] += time.perf_counter() - began
    found = json.loads(RESULTS.read_text())
    found[options.name]["time, against no confidence"] = totals[True] / totals[False]
    save(found, options)


def save(figures: dict, options: argparse.Namespace) -> None:
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 3))
    if options.split == "test":
        RESULTS.write_text(json.dumps(rounded, indent=1) + "\n")
    print(
        "\n".join(f"{model} {name}: {own}" for model, rows in rounded.items() for name, own in rows.items())
    )


STEPS = {step.__name__: step for step in (ask, defaults, passes, report, cost)}

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("steps", nargs="+", choices=STEPS)
    flags.add_argument("--model", help="such as a llama-server's address")
    flags.add_argument("--name", help="one word")
    flags.add_argument("--data", required=True, type=Path, help="holds questions/{sciq,coqa}.jsonl")
    flags.add_argument("--work", required=True, type=Path, help="a folder outside the repository")
    flags.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    flags.add_argument("--split", default="test", choices=["validation", "test"])
    arguments = flags.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for step_name in arguments.steps:
        STEPS[step_name](arguments)
