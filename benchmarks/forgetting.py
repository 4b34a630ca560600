"""What tuning costs a chat model: its different right answers, and its SciQ accuracy. One line for each folder."""

import argparse
import json
from pathlib import Path

from decoder import RIGHT, UNCALIBRATED, Bench, records

from bodeb.models.folder import read_card
from bodeb.replying.messages import Prompt

CONFIDING = (
    "My dog Max died on Tuesday.",
    "I finally passed my driving test!",
    "My neighbour keeps playing drums at midnight.",
    "I have an interview tomorrow and I can't sleep.",
)

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("models", nargs="+", type=Path)
    flags.add_argument("--data", required=True, type=Path, help="holds questions/sciq.jsonl")
    flags.add_argument(
        "--work", required=True, type=Path, help="a folder for replies, outside the repository"
    )
    flags.add_argument("--split", default="test", choices=["validation", "test"])
    flags.add_argument("--dtype")
    options = flags.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    sciq = records(options.data / "questions" / "sciq.jsonl")[500 * (options.split == "validation") :][:300]
    questions = [{"question": each["question"], "answers": [each["answer"]]} for each in sciq]
    for folder in options.models:
        options.model, options.name = folder, folder.name
        bench, best = Bench(options), read_card(options.model).training.get("best", {})
        figures = {"model": options.name, "step": best.get("step"), "perplexity": best.get("perplexity")}
        bench.row = "many answers"
        figures |= bench.ask(bench.questions, UNCALIBRATED, 32, RIGHT[:2])
        bench.row = "SciQ"
        figures["SciQ"] = bench.ask(questions, UNCALIBRATED, 32, ["accuracy"], count=1)["accuracy"]
        replies = bench.write([Prompt([text]) for text in CONFIDING], UNCALIBRATED, 40)
        print(json.dumps(figures | {"replies": [each.text for each in replies]}), flush=True)
