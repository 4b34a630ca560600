"""Random dialogues survive every text format; random damage raises nothing but our own error."""

import csv
import gzip
import io
import json
import random
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from bodeb.corpus import open_corpus
from bodeb.corpus.audit import audit
from bodeb.support.errors import BodebError

PLAIN = ["yes", "well", "the", "tea", "is", "cold", "café", "Привет", "你好", "नमस्ते", "🙂", "NA", "null"]
AWKWARD = [
    "007",
    "a,b",
    "x;y",
    '"quoted"',
    'say"',
    "it's",
    "10:30",
    "[1]",
    "{}",
    "\\",
    "p|q",
    "=A1",
    "#",
    "a\u2028b",
]


def random_dialogues(pick, words):
    def turn():
        return " ".join(pick.choices(words, k=pick.randint(1, 8))) + pick.choice(["", ".", "?"])

    return [[turn() for _ in range(2 * pick.randint(1, 4))] for _ in range(pick.randint(3, 12))]


def table(rows, delimiter=",", quoting=csv.QUOTE_MINIMAL):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def turn_rows(dialogues):
    rows = [
        [str(at), ("Ann", "Bob")[n % 2], text]
        for at, one in enumerate(dialogues)
        for n, text in enumerate(one)
    ]
    return [["conversation", "speaker", "text"], *rows]


def messages(turns):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]


def labelled(turns):
    return "\n".join(f"{('Ann', 'Bob')[at % 2]}: {text}" for at, text in enumerate(turns))


def exchanges(turns):
    return enumerate(zip(turns[::2], turns[1::2], strict=True), 1)


def cornell(dialogues):
    lines = [
        f"L{100 * at + n} +++$+++ u{n % 2} +++$+++ m0 +++$+++ {'AB'[n % 2]} +++$+++ {text}"
        for at, one in enumerate(dialogues)
        for n, text in enumerate(one)
    ]
    ids = ([f"L{100 * at + n}" for n in range(len(one))] for at, one in enumerate(dialogues))
    return "\n".join(lines + [f"u0 +++$+++ u1 +++$+++ m0 +++$+++ {one}" for one in ids])


WRITERS = {
    "messages": lambda ds: "\n".join(json.dumps({"messages": messages(d)}, ensure_ascii=False) for d in ds),
    "keyed": lambda ds: json.dumps({f"d{at}": messages(d) for at, d in enumerate(ds)}, indent=1),
    "lists": json.dumps,
    "csv": lambda ds: table(turn_rows(ds)),
    "semicolons": lambda ds: table(turn_rows(ds), ";", csv.QUOTE_ALL),
    "tsv": lambda ds: table(turn_rows(ds), "\t"),
    "cells": lambda ds: table([["id", "dialogue"], *([at, labelled(d)] for at, d in enumerate(ds))]),
    "tabs": lambda ds: "\n".join(map("\t".join, ds)),
    "transcript": lambda ds: "\n\n".join(map(labelled, ds)),
    "dailydialog": lambda ds: "\n".join(" ".join(f"{text} __eou__" for text in d) for d in ds),
    "personachat": lambda ds: "\n".join(f"{n} {a}\t{b}" for d in ds for n, (a, b) in exchanges(d)),
    "parlai": lambda ds: "\n".join(
        f"text:{a}\tlabels:{b}\tepisode_done:{2 * n == len(d)}".replace("|", "__PIPE__")
        for d in ds
        for n, (a, b) in exchanges(d)
    ),
    "empathetic": lambda ds: (
        "conv_id,utterance_idx,utterance\n"
        + "\n".join(
            f"c{at},{n},{text.replace(',', '_comma_')}" for at, d in enumerate(ds) for n, text in enumerate(d)
        )
    ),
    "ubuntu": lambda ds: table(
        [["Context", "Utterance", "Label"]]
        + [["".join(f"{text} __eou__ __eot__ " for text in d[:-1]), f"{d[-1]} __eou__", 1] for d in ds]
    ),
    "cornell": cornell,
}
KEEPS_LINE_BREAKS = {"messages", "keyed", "lists", "csv", "semicolons", "tsv"}
FOLDS_SPACES = {"ubuntu", "cornell"}


@pytest.mark.parametrize("name", WRITERS)
def test_round_trip(name, save, turns):
    words = PLAIN + AWKWARD[: -1 if name in FOLDS_SPACES else None]
    words += ["two\nlines", "a\tb"] if name in KEEPS_LINE_BREAKS else []
    for seed in range(25):
        pick = random.Random(f"{name} {seed}")
        dialogues = random_dialogues(pick, words)
        text = WRITERS[name](dialogues).replace("\n", pick.choice(["\n", "\r\n"]))
        path = save(text.encode(pick.choice(["utf-8", "utf-8-sig", "utf-16"])))
        assert turns(path, detokenize=False) == dialogues, seed


def binary(name, dialogues):
    buffer = io.BytesIO()
    header, *rows = turn_rows(dialogues)
    if name == "xlsx":
        book = openpyxl.Workbook()
        for row in (header, *rows):
            book.active.append(row)
        book.save(buffer)
    elif name == "parquet":
        pyarrow.parquet.write_table(pyarrow.table(list(zip(*rows, strict=True)), header), buffer)
    elif name == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.csv", WRITERS["csv"](dialogues))
    else:
        buffer.write(gzip.compress(WRITERS["csv"](dialogues).encode(), mtime=0))
    return buffer.getvalue()


def damaged(pick, content):
    for _ in range(pick.randint(1, 4)):
        at = pick.randint(0, min(len(content), pick.choice([60, 10**6])))
        insert = pick.choice(
            [b"", pick.randbytes(2), content[:at][-40:], *(bytes([mark]) for mark in b'"\n\t,:[]{}\0')]
        )
        content = content[:at] + insert + content[at + pick.choice([0, 1, 1, 20, 20, 10**6]) :]
    return content


def survives(source):
    try:
        return bool(audit(open_corpus(source))["splits"])
    except BodebError:
        return False


@pytest.mark.parametrize("name", [*WRITERS, "xlsx", "parquet", "zip", "gzip"])
def test_damaged_files(name, save):
    pick = random.Random(name)
    dialogues = random_dialogues(pick, PLAIN)
    content = WRITERS[name](dialogues).encode() if name in WRITERS else binary(name, dialogues)
    assert survives(save(content))
    for _ in range(40):
        survives(save(damaged(pick, content)))


def random_value(pick, depth):
    keys = ["messages", "role", "content", "text", "prompt", "response", "context", "history", "id", "name",
            "conversation_id", "turn", "system", "speaker", "train", "candidates", "parent_id", "chosen"]  # fmt: skip
    kind = pick.random()
    if not depth or kind < 0.3:
        return pick.choice([None, True, 0, 1.5, "", "user", "Hi.", "A: x\nB: y", "['a', 1]", "a __eou__ b"])
    if kind < 0.55:
        return [random_value(pick, depth - 1) for _ in range(pick.randint(0, 3))]
    return {key: random_value(pick, depth - 1) for key in pick.sample(keys, pick.randint(0, 4))}


def test_json_of_any_shape(save):
    pick = random.Random(0)
    outcomes = set()
    for _ in range(200):
        records = [random_value(pick, 4) for _ in range(3)]
        outcomes |= {survives(records), survives(save(json.dumps(records)))}
    assert outcomes == {True, False}
