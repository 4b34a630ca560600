"""A corpus, opened: its splits, dialogues and test contexts. The same few calls for every source."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bodeb.corpus.dialogue import Context, Dialogue
from bodeb.corpus.ingest import ingest
from bodeb.corpus.leaks import Overlap, find_overlap
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import describe_entry
from bodeb.corpus.splits import SPLITS, TRAIN, UNDECLARED, assign_splits, split_called
from bodeb.corpus.store import Store
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

EVERYTHING = "all"


def _shuffle_keys(count: int) -> np.ndarray:
    """SplitMix64 of 1..count. NumPy does not promise that its own shuffles stay the same across versions."""
    keys = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


class Corpus:
    """Conversations divided into train, validation and test. Made by `open_corpus`."""

    def __init__(self, name: str, store: Store, options: CorpusOptions) -> None:
        self.name = name
        self.options = options
        self.store = store
        index = store.index
        self.declared = index["split"]
        if options.resplit or not store.report["splits_are_meant"]:
            self.declared = np.full(len(index), UNDECLARED, np.uint8)
        self.assigned, narrowed = assign_splits(self.declared, index["key"], index["replies"] > 0)
        if narrowed:
            log.warning(
                f"{name}: {options.speaker} is in few conversations, so the split was drawn among those "
                "alone. Pass the same --speaker to train and generate."
            )
        self._overlaps: dict[tuple[str, str], Overlap] = {}
        self._warned: set[str] = set()

    def __repr__(self) -> str:
        sizes = ", ".join(f"{split}={len(self.rows(split))}" for split in self.splits)
        return f"Corpus({self.name!r}, {sizes})"

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the dialogues, their splits and their scored turns. Paths play no part."""
        digest = hashlib.sha256(f"{self.store.report['digest']} {self.options.exclude_leaks}".encode())
        digest.update(self.assigned.tobytes())
        return digest.hexdigest()

    @property
    def reading(self) -> str:
        """What the source was taken for, in one line."""
        report = self.store.report
        taken_for = f"{', '.join(report['formats'])} ({', '.join(report['encodings'])})".removesuffix(" ()")
        notes = (f"{entry['reason']}: {entry['count']:,}" for entry in report["notes"])
        return "; ".join(
            [taken_for, *report["layouts"][:1], f"conversations: {len(self.assigned):,}", *notes]
        )

    @cached_property
    def splits(self) -> tuple[str, ...]:
        """Those of train, validation and test that have a reply to predict."""
        return tuple(split for split in SPLITS if len(self.rows(split)))

    def for_training(self) -> "Corpus":
        """This corpus; or, if its files are all named as held-out data, the same divided 90/5/5."""
        if (self.assigned == TRAIN).any():
            return self
        log.warning(
            f"{self.name} has no train split, so it is divided 90/5/5. "
            "Pass --resplit to generate, to reply to the held-out part alone."
        )
        return Corpus(self.name, self.store, self.options.model_copy(update={"resplit": True}))

    def with_fewer(self, dialogues: int) -> "Corpus":
        """With a fixed random sample of the training dialogues, which is part of any larger one."""
        fewer, rows = Corpus(self.name, self.store, self.options), self.rows("train")
        fewer.assigned[rows[np.argsort(_shuffle_keys(len(rows)))[dialogues:]]] = UNDECLARED
        return fewer

    def unseen_by(self, trained_on: str) -> str:
        """The split to answer by default, for a model whose training corpus has this fingerprint."""
        is_undivided = (self.declared == UNDECLARED).all() and not self.options.resplit
        if self.store.report["questions"] and is_undivided and trained_on != self.fingerprint:
            return EVERYTHING
        return "test"

    def dialogues(self, split: str) -> Iterator[Dialogue]:
        """Stream a split's dialogues that have a reply to predict. An absent split has none."""
        split = _split_name(split)
        return self.dialogues_at(split, self.rows(split))

    def contexts(self, split: str = "test", limit: int | None = None) -> list[Context]:
        """Every reply with the turns before it, in corpus order.

        `limit` takes a fixed random sample: the same for every model and seed, and part of any larger one.
        """
        if limit is not None and limit < 1:
            raise BodebError(f"--limit must be at least 1 (got {limit}).")
        split = self._split_to_answer(_split_name(split))
        rows = self.rows(split)
        counts = self.reply_counts(split)[rows]
        ends = np.cumsum(counts)
        wanted = np.ones(ends[-1], bool)
        if limit is not None:
            wanted[np.argsort(_shuffle_keys(len(wanted)))[limit:]] = False
        starts = ends - counts
        sampled = np.logical_or.reduceat(wanted, starts)
        return [
            dialogue.context_at(position)
            for start, dialogue in zip(starts[sampled], self.dialogues_at(split, rows[sampled]), strict=True)
            for number, position in enumerate(dialogue.replies, start)
            if wanted[number]
        ]

    def warn_of_leaks(self, split: str) -> None:
        """Warn, once, if some of a held-out split's replies are also in train and are not excluded."""
        split = _split_name(split)
        if split in ("train", EVERYTHING) or self.options.exclude_leaks or split in self._warned:
            return
        self._warned.add(split)
        if leaked := len(self.overlap(split).rows):
            total = int(self.reply_counts(split).sum())
            log.warning(
                f"{self.name}: {leaked:,} of {total:,} {split} replies ({leaked / total:.1%}) are also in "
                "train, after the same turn, which flatters scores. --exclude-leaks leaves them out."
            )

    def overlap(self, split: str, other: str = "train") -> Overlap:
        """What `split` shares with `other`, before any exclusion."""
        if (split, other) not in self._overlaps:
            self._overlaps[split, other] = find_overlap(self.store, self.members(split), self.members(other))
        return self._overlaps[split, other]

    def members(self, split: str) -> np.ndarray:
        """A mask over the store's rows."""
        return self.assigned != UNDECLARED if split == EVERYTHING else self.assigned == SPLITS.index(split)

    def reply_counts(self, split: str) -> np.ndarray:
        """For each of the store's rows, the replies that it gives to this split."""
        counts = np.where(self.members(split), self.store.index["replies"], 0).astype(np.int64)
        if self._excludes_leaks(split):
            counts -= np.bincount(self.overlap(split).rows, minlength=len(counts))
        return counts

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.reply_counts(split))

    def dialogues_at(self, split: str, rows: np.ndarray) -> Iterator[Dialogue]:
        """Some of a split's rows, with ids made unique and any excluded leaks unscored."""
        members = np.flatnonzero(self.members(split))
        repeats_an_id = self.members(split)
        repeats_an_id[members[np.unique(self.store.index["id"][members], return_index=True)[1]]] = False
        leaks = self.overlap(split) if self._excludes_leaks(split) else None
        for row, dialogue in zip(rows, self.store.dialogues(rows), strict=True):
            if repeats_an_id[row]:
                dialogue = replace(dialogue, id=f"{dialogue.id}#{row + 1}")
            if leaks:
                start, end = np.searchsorted(leaks.rows, (row, row + 1))
                if leaked := set(leaks.positions[start:end].tolist()):
                    dialogue = replace(dialogue, chosen=tuple(sorted(set(dialogue.replies) - leaked)))
            yield dialogue

    def _excludes_leaks(self, split: str) -> bool:
        return self.options.exclude_leaks and split not in ("train", EVERYTHING)

    def _split_to_answer(self, split: str) -> str:
        if split in (*self.splits, EVERYTHING):
            return split
        if split == "test" and self.splits == ("validation",):
            log.info(f"{self.name} holds validation data only, so that is used.")
            return "validation"
        if self._excludes_leaks(split) and len(self.overlap(split).rows):
            raise BodebError(f"{self.name}: every {split} reply is also in train. Drop --exclude-leaks.")
        whose = f" by {self.options.speaker}" if self.options.speaker else ""
        raise BodebError(
            f"{self.name} has no {split} replies{whose}; it has {' and '.join(self.splits) or 'none'}. "
            f"Choose one with --split, or add a file with `{split}` in its name. A corpus without splits "
            "of its own needs at least 3 different conversations."
        )


def _split_name(split: str) -> str:
    if name := split if split == EVERYTHING else split_called(split):
        return name
    raise BodebError(f"There is no split called {split!r}. Choose train, validation, test or all.")


def open_corpus(source: Any, options: CorpusOptions | None = None) -> Corpus:
    """Open a file, folder, archive, known name, Hub id, `datasets` object, list or dict of splits.

    The first opening reads everything once. Later ones start from the cache.
    """
    if isinstance(source, Corpus):
        return source
    options = options or CorpusOptions()
    name, store = ingest(source, options)
    for entry in store.report["skipped"]:
        log.warning(f"skipped {describe_entry(entry)}")
    corpus = Corpus(name, store, options)
    log.info(f"Read {name} as {corpus.reading}.")
    if not options.encoding and any(not each.startswith("utf") for each in store.report["encodings"]):
        log.warning(f"{name} is not Unicode, so its encoding is a guess. --encoding corrects it.")
    if unused := int((corpus.assigned == UNDECLARED).sum()):
        log.warning(
            f"{name}: {unused:,} conversations outside its train, validation and test data are not used. "
            "Put `train` in their file's name, or pass --resplit to pool everything."
        )
    return corpus
