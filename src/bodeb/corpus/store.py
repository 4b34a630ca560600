"""A corpus after its one full pass: dialogues on disk, and the arrays that splitting and the audit need.

    dialogues.jsonl   one `[id, system, turns, speakers, chosen]` a line, then `answers` if it has them
    index.bin         an `INDEX` row for each dialogue
    keys.bin          for each turn, a 64-bit hash of its text, ignoring case, spacing and punctuation
    kinds.bin         for each turn, OPENING, UNSCORED or SCORED
    report.json       what the pass found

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
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bodeb.corpus.assembly import Placed
from bodeb.corpus.dialogue import Dialogue
from bodeb.corpus.privacy import Screen
from bodeb.corpus.splits import SPLITS, UNDECLARED

OPENING, UNSCORED, SCORED = 0, 1, 2
INDEX = np.dtype(
    [("offset", "<u8"), ("key", "<u8"), ("id", "<u8"), ("turns", "<u4"), ("replies", "<u4"), ("split", "u1")]
)
_INDEX_ROW = struct.Struct("<Q8s8sIIB")
_FILES = ("dialogues.jsonl", "index.bin", "keys.bin", "kinds.bin")
_UNUSED_SECONDS = 30 * 24 * 3600
_SEEDED = hashlib.blake2b(digest_size=8, person=b"bodeb-split-1")
"""The personalisation is the seed of every split and sample: changing it changes users' test sets."""
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_NOT_ALPHANUMERIC = bytes(byte for byte in range(128) if not chr(byte).isalnum())


class _WordCharacters(dict[int, int | None]):
    """A `str.translate` table. Unlike `\\w` it keeps combining marks, which are vowels in many scripts."""

    def __missing__(self, code: int) -> int | None:
        self[code] = code if unicodedata.category(chr(code))[0] in "LMN" else None
        return self[code]


_WORD_CHARACTERS = _WordCharacters()


def _hash(data: bytes) -> bytes:
    hasher = _SEEDED.copy()
    hasher.update(data)
    return hasher.digest()


def _turn_key(text: str) -> bytes:
    if text.isascii():
        letters = text.encode().translate(_LOWER, _NOT_ALPHANUMERIC)
    else:
        letters = text.casefold().translate(_WORD_CHARACTERS).encode()
    return _hash(letters or "".join(text.split()).encode())


def _write(folder: Path, dialogues: Iterable[Placed], screen: Screen) -> str:
    """Fill the four data files, and return a digest of the dialogues."""
    digest = hashlib.sha256()
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    counts: Counter[str | None] = Counter()
    offset = 0
    with ExitStack() as stack:
        lines, index, keys, kinds = (stack.enter_context((folder / name).open("wb")) for name in _FILES)
        for split, dialogue in dialogues:
            # Keys are of the unmasked text, so that masking moves nothing to another split.
            turn_keys = b"".join(map(_turn_key, dialogue.turns))
            dialogue = screen.passed(dialogue)
            counts[split] += 1
            name = dialogue.id or str(counts[split])
            line = encode([name, dialogue.system, dialogue.turns, dialogue.speakers, dialogue.chosen])
            data = line.encode() + b"\n"
            turn_kinds = bytearray([OPENING] + [UNSCORED] * (len(dialogue.turns) - 1))
            replies = dialogue.replies
            for position in replies:
                turn_kinds[position] = SCORED
            code = SPLITS.index(split) if split else UNDECLARED
            sizes = len(dialogue.turns), len(replies)
            index.write(_INDEX_ROW.pack(offset, _hash(turn_keys), _hash(name.encode()), *sizes, code))
            keys.write(turn_keys)
            kinds.write(turn_kinds)
            # Training sees no alternative answers, so they are no part of the fingerprint.
            digest.update(data)
            if dialogue.answers:
                data = f"{line[:-1]},{encode(dialogue.answers)}]\n".encode()
            offset += lines.write(data)
    return digest.hexdigest()


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.report: dict[str, Any] = json.loads((folder / "report.json").read_bytes())
        if self.report["sizes"] != [(folder / name).stat().st_size for name in _FILES]:
            raise ValueError(f"{folder} is damaged")
        self.index = np.fromfile(folder / "index.bin", INDEX)

    @classmethod
    def find(cls, folder: Path) -> "Store | None":
        if not folder.exists():
            return None
        try:
            store = cls(folder)
        except (FileNotFoundError, ValueError, KeyError):
            shutil.rmtree(folder, ignore_errors=True)
            return None
        os.utime(folder)
        return store

    @classmethod
    def build(
        cls,
        root: Path,
        key: str | None,
        dialogues: Iterable[Placed],
        report: Callable[[], dict[str, Any]],
        mask: bool,
    ) -> "Store":
        """Run the pass. `report` is called after it; with no `key`, the result's own digest names it."""
        _forget_unused(root)
        with tempfile.TemporaryDirectory(dir=root, prefix=".partial-") as scratch:
            partial = Path(scratch) / "store"
            partial.mkdir()
            screen = Screen(mask)
            found = {"digest": _write(partial, dialogues, screen), "private": screen.found, **report()}
            found["sizes"] = [(partial / name).stat().st_size for name in _FILES]
            summary = json.dumps(found).encode()
            (partial / "report.json").write_bytes(summary)
            named_by = summary + (b"" if key else (partial / "index.bin").read_bytes())
            folder = root / (key or hashlib.sha256(named_by).hexdigest()[:32])
            try:
                partial.rename(folder)
            except OSError:
                # Another process has finished the same pass.
                if cls.find(folder) is None:
                    partial.rename(folder)
        return cls(folder)

    def dialogues(self, rows: Iterable[int]) -> Iterator[Dialogue]:
        offsets = self.index["offset"]
        with (self.folder / "dialogues.jsonl").open("rb") as lines:
            for row in rows:
                lines.seek(offsets[row])
                name, system, turns, speakers, chosen, *rest = json.loads(lines.readline())
                chosen = None if chosen is None else tuple(chosen)
                answers = tuple(map(tuple, rest[0])) if rest else None
                yield Dialogue(tuple(turns), system, name, speakers and tuple(speakers), chosen, answers)

    def turn_blocks(self, size: int = 2**16) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For `size` dialogues at a time: each turn's dialogue row, key and kind."""
        with (self.folder / "keys.bin").open("rb") as keys, (self.folder / "kinds.bin").open("rb") as kinds:
            for start in range(0, len(self.index), size):
                lengths = self.index["turns"][start : start + size]
                rows = np.repeat(np.arange(start, start + len(lengths)), lengths)
                yield rows, np.fromfile(keys, "<u8", len(rows)), np.fromfile(kinds, "u1", len(rows))


@cache
def _forget_unused(root: Path) -> None:
    for entry in root.iterdir():
        with suppress(OSError):
            if entry.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
