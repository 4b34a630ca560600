"""What tuning costs a chat model: its SciQ accuracy, and its tone. One line for each folder or name."""

import argparse
import json
from pathlib import Path

import bodeb

CONFIDING = (
    "My dog Max died on Tuesday.",
    "I finally passed my driving test!",
    "My neighbour keeps playing drums at midnight.",
    "I have an interview tomorrow and I can't sleep.",
)

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("models", nargs="+")
    flags.add_argument("--sciq", required=True, type=Path, help="JSON Lines with a question and an answer")
    flags.add_argument("--limit", type=int, default=300)
    flags.add_argument("--dtype")
    options = flags.parse_args()
    sciq = list(map(json.loads, options.sciq.read_text("utf-8").splitlines()[: options.limit]))
    questions, answers = [each["question"] for each in sciq], [each["answer"] for each in sciq]
    for name in options.models:
        model = bodeb.load(name, dtype=options.dtype)
        replies = model.replies(questions, max_new_tokens=32)
        accuracy = bodeb.evaluate(replies, ["accuracy"], contexts=questions, references=answers).metrics
        said = model.replies(CONFIDING, max_new_tokens=40)
        print(json.dumps({"model": name, **accuracy, "replies": said}), flush=True)
