"""A corpus after its one full pass: dialogues on disk, and the arrays that splitting and the audit need.

    dialogues.jsonl   one `[id, system, turns, speakers, chosen, answers]` a line
    index.bin         an `INDEX` row for each dialogue
    pairs.bin         a `PAIR` row for each reply with the turn before it
    report.json       what the pass found

Keys are 64-bit hashes that ignore case, spacing and punctuation.
The folder is named for its content and appears by one rename, so it is whole or absent.
"""

import hashlib
import json
import os
import shutil
import string
import struct
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import regex

from bodeb.corpus.dialogue import Dialogue
from bodeb.corpus.privacy import Screen
from bodeb.corpus.splits import SPLITS, UNDECLARED, Placed
from bodeb.support.files import PARTIAL, cache_dir

INDEX = np.dtype(
    [("offset", "<u8"), ("key", "<u8"), ("id", "<u8"), ("turns", "<u4"), ("replies", "<u4"), ("split", "u1")]
)
PAIR = np.dtype([("row", "<u4"), ("position", "<u4"), ("key", "<u8"), ("reply", "<u8"), ("scored", "?")])
_INDEX_ROW, _PAIR_ROW = struct.Struct("<Q8s8sIIB"), struct.Struct("<IIQQ?")
_FILES = ("dialogues.jsonl", "index.bin", "pairs.bin")
_UNUSED_SECONDS = 30 * 24 * 3600
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_NOT_ALPHANUMERIC = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_NOT_OF_A_WORD = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
"""Combining marks are kept, since they are vowels in many scripts."""


def _hash(data: bytes) -> bytes:
    """The personalisation is the seed of every split and sample: changing it changes users' test sets."""
    return hashlib.blake2b(data, digest_size=8, person=b"bodeb-split-1").digest()


def _turn_key(text: str) -> bytes:
    if text.isascii():
        letters = text.encode().translate(_LOWER, _NOT_ALPHANUMERIC)
    else:
        letters = _NOT_OF_A_WORD.sub("", text.casefold()).encode()
    return _hash(letters or "".join(text.split()).encode())


def _write(folder: Path, dialogues: Iterable[Placed], shown: Callable[[Dialogue], Dialogue]) -> str:
    """Fill the data files, and return a digest of the dialogues."""
    digest, offset = hashlib.sha256(), 0
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    counts: Counter[str | None] = Counter()
    folder.mkdir(0o700)
    with ExitStack() as stack:
        lines, index, pairs = (stack.enter_context((folder / name).open("wb")) for name in _FILES)
        for row, (split, dialogue) in enumerate(dialogues):
            # Keys are of the unmasked text, so that masking moves nothing to another split.
            keys, replies = b"".join(map(_turn_key, dialogue.turns)), set(dialogue.replies)
            for at, ((before,), (reply,)) in enumerate(pairwise(struct.iter_unpack("<Q", keys)), 1):
                key = (before * 0x9E3779B97F4A7C15 + reply) % 2**64
                pairs.write(_PAIR_ROW.pack(row, at, key, reply, at in replies))
            counts[split] += 1
            name, dialogue = dialogue.id or str(counts[split]), shown(dialogue)
            sizes = len(dialogue.turns), len(replies), SPLITS.index(split) if split else UNDECLARED
            index.write(_INDEX_ROW.pack(offset, _hash(keys), _hash(name.encode()), *sizes))
            line = encode([name, dialogue.system, dialogue.turns, dialogue.speakers, dialogue.chosen])
            # Training sees no alternative answers, so they are no part of the fingerprint.
            digest.update(f"{line}\n".encode())
            offset += lines.write(f"{line[:-1]},{encode(dialogue.answers or [])}]\n".encode())
    return digest.hexdigest()


def _read(folder: Path, offsets: Iterable[int]) -> Iterator[Dialogue]:
    with (folder / "dialogues.jsonl").open("rb") as lines:
        for offset in offsets:
            lines.seek(offset)
            name, system, turns, speakers, chosen, answers = json.loads(lines.readline())
            chosen, answers = None if chosen is None else tuple(chosen), tuple(map(tuple, answers)) or None
            yield Dialogue(tuple(turns), system, name, speakers and tuple(speakers), chosen, answers)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.source: Any = None
        """What it was read from, to read again with other flags."""
        self.report: dict[str, Any] = json.loads((folder / "report.json").read_bytes())
        if self.report["sizes"] != [(folder / name).stat().st_size for name in _FILES]:
            raise ValueError(f"{folder} is damaged")
        self.index = np.fromfile(folder / "index.bin", INDEX)
        os.utime(folder)

    @property
    def pairs(self) -> np.ndarray:
        return np.memmap(self.folder / "pairs.bin", PAIR, "r")

    def dialogues(self, rows: Iterable[int]) -> Iterator[Dialogue]:
        return _read(self.folder, map(self.index["offset"].__getitem__, rows))


def _found(folder: Path) -> Store | None:
    if folder.exists():
        with suppress(FileNotFoundError, ValueError, KeyError):
            return Store(folder)
        shutil.rmtree(folder, ignore_errors=True)
    return None


@cache
def _forget_unused(root: Path) -> None:
    for entry in root.iterdir():
        with suppress(OSError):
            if entry.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def cached_store(key: str | None, read: Callable[[Any], Iterable[Placed]], mask: bool | None) -> Store:
    """If it is not there, `read` gives the dialogues and fills in a report. With no `key`, the result names it."""
    root, report = cache_dir("corpora"), dict[str, Any]()
    if key and (store := _found(root / key)):
        return store
    _forget_unused(root)
    with tempfile.TemporaryDirectory(dir=root, prefix=PARTIAL) as scratch:
        partial, screen = Path(scratch, "plain"), Screen(mask)
        report["digest"] = report["unmasked_digest"] = _write(partial, read(report), screen.surveyed)
        index = np.fromfile(partial / "index.bin", INDEX)
        if screen.has_work:
            splits = ((*SPLITS, None)[code] for code in index["split"])
            plain, partial = _read(partial, index["offset"]), Path(scratch, "masked")
            report["digest"] = _write(partial, zip(splits, plain, strict=True), screen.masked)
        report |= screen.report() | {"sizes": [(partial / name).stat().st_size for name in _FILES]}
        (partial / "report.json").write_bytes(summary := json.dumps(report).encode())
        folder = root / (key or hashlib.sha256(summary + index.tobytes()).hexdigest()[:32])
        if not _found(folder):
            with suppress(OSError):  # Another process has just finished the same pass.
                partial.rename(folder)
    return Store(folder)
