"""An exported model in a stock server, with nothing of bodeb's in front of it: each reply is a request of its own.

many   eight replies to each question with many right answers
sciq   one reply to each question with one answer
coqa   the same
open   one reply of up to 128 tokens to each open prompt, to be read

A sampler is `file`, which sends no setting, `greedy`, `temperature 0.7`, or `min-p 0.2` (at temperature 1).
On the test split, figures go to results/spread.json.
"""

import argparse
import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from itertools import count, groupby
from pathlib import Path

from confidence_questions import DATA, LONGEST, Question, questions
from variety import RESULTS, SIBLINGS, open_prompts, records, scored, store


def settings_of(sampler: str) -> dict:
    name, _, value = sampler.partition(" ")
    plain = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
    return {
        "file": {},
        "greedy": plain | {"temperature": 0.0},
        "temperature": plain | {"temperature": float(value or 0)},
        "min-p": plain | {"min_p": float(value or 0)},
    }[name]


def reply(server: str, question: Question, settings: dict, longest: int) -> dict:
    """`server` is llama.cpp's address, or Ollama's with #NAME."""
    address, _, name = server.partition("#")
    messages = [{"role": "system", "content": question.system}] * bool(question.system)
    messages += [
        {"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(question.turns)
    ]
    route, body = (
        ("/api/chat", {"model": name, "stream": False, "options": settings | {"num_predict": longest}})
        if name
        else ("/v1/chat/completions", settings | {"max_tokens": longest})
    )
    with urllib.request.urlopen(
        address + route, json.dumps(body | {"messages": messages}).encode()
    ) as response:
        answer = json.load(response)
    text = (answer if name else answer["choices"][0])["message"]["content"]
    return {"context": question.turns, "response": text, "reference": question.answers}


def measure(options: argparse.Namespace, row: str, sampler: str) -> dict:
    """A group's requests go in turn, so that the server's cache holds what they share."""
    if row == "many":
        items = records(DATA / "many-answers" / f"{options.split}.jsonl")
        groups = [[Question([each["question"]], each["answers"], "", "")] * SIBLINGS for each in items]
    elif row == "open":
        items = open_prompts(options.split, options.data)
        groups = [
            [Question([each["question"]], each["answers"], each.get("system", ""), "")] for each in items
        ]
    else:
        groups = [
            list(own)
            for _, own in groupby(questions(row, options.split, options.data), lambda each: each.group)
        ]

    def replies(first: int, group: list[Question]) -> list[dict]:
        return [
            reply(
                options.server,
                each,
                settings_of(sampler) | {"seed": first + at},
                128 if row == "open" else LONGEST,
            )
            for at, each in enumerate(group)
        ]

    with ThreadPoolExecutor(options.at_once) as pool:
        rows = [each for own in pool.map(replies, count(1, 100), groups) for each in own]
    (options.work / f"{options.name} {options.split} {row} {sampler}.json").write_text(
        json.dumps(rows, indent=0)
    )
    metrics = {"many": ["accuracy", "distinct_right"], "open": ["loops"]}.get(row, ["accuracy"])
    return scored(rows, "length", *metrics) | {"replies": len(rows)}


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("rows", nargs="+", choices=["many", "sciq", "coqa", "open"])
    flags.add_argument("--server", required=True, help="llama.cpp's address, or Ollama's with #NAME")
    flags.add_argument("--name", required=True, help="one word, for the model and its server")
    flags.add_argument("--samplers", nargs="+", default=["file"])
    flags.add_argument("--data", type=Path, help="holds questions/{sciq,coqa,noveltybench}.jsonl")
    flags.add_argument("--work", required=True, type=Path, help="a folder outside the repository")
    flags.add_argument("--split", default="test", choices=["validation", "test"])
    flags.add_argument("--at-once", type=int, default=16, help="as many as the server has slots")
    arguments = flags.parse_args()
    out = (RESULTS.parent if arguments.split == "test" else arguments.work) / "spread.json"
    for row_name in arguments.rows:
        for sampler_name in arguments.samplers:
            store(
                out,
                f"{row_name}: {arguments.name}, {sampler_name}",
                measure(arguments, row_name, sampler_name),
            )
