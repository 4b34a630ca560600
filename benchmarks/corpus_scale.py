"""Time and peak memory of reading and tokenising a generated corpus as large as Ubuntu's, and a tenth of it.

    python benchmarks/corpus_scale.py SCRATCH_FOLDER [--dialogues 1850000] [--format tabs|messages|rows]
    python benchmarks/corpus_scale.py SCRATCH_FOLDER --exports

Each figure is a fresh process that does what `bodeb train` does before it loads a model: open the corpus, split
it, check it for leaks, tokenise it for GPT-2 and read a batch. `--exports` runs `bodeb data` instead, on one
chat of a million messages in each of three messengers' formats.
The folder needs about 3 GB for `tabs` and 5 GB for the others; nothing is left in it.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OPEN = """
import sys
from bodeb.corpus import open_corpus
corpus = open_corpus(sys.argv[1])
assert corpus.fingerprint and sum(len(corpus.rows(split)) for split in corpus.splits) == int(sys.argv[2])
corpus.overlap("validation", corpus.training_pairs)

from bodeb.models.pretrained import load_tokenizer
from bodeb.models.rendering import Renderer
from bodeb.training.batches import by_tokens
from bodeb.training.tokens import tokenise
renderer = Renderer(load_tokenizer("openai-community/gpt2"))
for split in ("train", "validation"):
    assert next(by_tokens(tokenise(corpus, split, renderer, 1024, None), 1024, 0)).read()
"""
AUDIT = """
import contextlib, io, json, sys
from bodeb.cli.main import main
with contextlib.redirect_stdout(io.StringIO()) as shown:
    main(["data", sys.argv[1], "--json"])
assert sum(split["turns"] for split in json.loads(shown.getvalue())["splits"].values()) == int(sys.argv[2])
"""
MESSAGES = 1_000_000


def generate_export(path: Path, messenger: str) -> None:
    """Two people, who talk for twenty messages at a time and then sleep."""
    pick = random.Random(0)
    words = ["".join(pick.choices("etaoinshrdlucmé", k=pick.randint(2, 7))) for _ in range(20_000)]
    with path.open("w", encoding="utf-8") as file:
        file.write("" if messenger == "WhatsApp" else '{"id": 1, "messages": [\n')
        for at in range(MESSAGES):
            name, text = ("Ida", "Tom")[at % 2], " ".join(pick.choices(words, k=10))
            second = 60 * at + 8 * 3600 * (at // 20)
            if messenger == "WhatsApp":
                file.write(
                    f"{time.strftime('%d/%m/%Y, %H:%M', time.gmtime(second + 10**9))} - {name}: {text}\n"
                )
                continue
            if messenger == "Telegram":
                message = {
                    "id": at,
                    "type": "message",
                    "date_unixtime": str(second),
                    "from": name,
                    "text": text,
                }
                message["text_entities"] = [{"type": "plain", "text": text}]
            else:
                message = {"sender_name": name, "timestamp_ms": 1000 * (2 * 10**9 - second), "content": text}
            file.write(json.dumps(message) + (",\n" if at + 1 < MESSAGES else "]}"))


def generate(path: Path, dialogues: int, shape: str) -> None:
    """About Ubuntu's proportions: 7.5 turns a dialogue and 10 words a turn. Nearly every turn is distinct."""
    pick = random.Random(0)
    words = ["".join(pick.choices("etaoinshrdlucm", k=pick.randint(2, 7))) for _ in range(20_000)]
    phrases = [" ".join(pick.choices(words, k=pick.randint(1, 9))) for _ in range(50_000)]
    roles = ("user", "assistant")
    with path.open("w", encoding="utf-8") as file:
        file.write("conversation_id,speaker,text\n" if shape == "rows" else "")
        for number in range(dialogues):
            halves = pick.choices(phrases, k=2 * pick.randint(3, 12))
            turns = [f"{first} {second}." for first, second in zip(halves[::2], halves[1::2], strict=True)]
            if shape == "tabs":
                file.write("\t".join(turns) + "\n")
            elif shape == "rows":
                file.writelines(f"{number},{roles[at % 2]},{text}\n" for at, text in enumerate(turns))
            else:
                messages = [{"role": roles[at % 2], "content": text} for at, text in enumerate(turns)]
                file.write(json.dumps({"messages": messages}) + "\n")


def measure(path: Path, count: int, program: str = OPEN) -> str:
    environment = {**os.environ, "BODEB_CACHE": str(path.parent / "cache")}
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", program, path, str(count)], env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("Reading the corpus failed.")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return f"{time.perf_counter() - start:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s CPU), {megabytes:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--dialogues", type=int, default=1_850_000)
    parser.add_argument("--format", choices=("tabs", "messages", "rows"), default="tabs")
    parser.add_argument("--exports", action="store_true")
    arguments = parser.parse_args()
    if arguments.exports:
        for messenger in ("WhatsApp", "Telegram", "Messenger"):
            with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
                generate_export(path := Path(folder) / "export", messenger)
                print(
                    f"| {messenger} | {path.stat().st_size / 1e6:.0f} MB | {measure(path, MESSAGES, AUDIT)} |"
                )
        return
    print("| Dialogues | File | First open | Second open |\n|---|---|---|---|")
    for dialogues in (arguments.dialogues // 10, arguments.dialogues):
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
            path = Path(folder) / "corpus.txt"
            generate(path, dialogues, arguments.format)
            first, second = measure(path, dialogues), measure(path, dialogues)
            print(f"| {dialogues:,} | {path.stat().st_size / 1e6:.0f} MB | {first} | {second} |", flush=True)


if __name__ == "__main__":
    main()
