"""A corpus, opened: its splits, dialogues and test contexts. The same few calls for every source."""

import hashlib
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bodeb.corpus.dialogue import Context, Dialogue
from bodeb.corpus.ingest import ingest
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import describe_entry
from bodeb.corpus.splits import SPLITS, TRAIN, UNDECLARED, assign_splits, split_called
from bodeb.corpus.store import PAIR, Store
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

EVERYTHING = "all"
_NO_PAIRS = np.empty(0, PAIR)


def _shuffled(count: int) -> np.ndarray:
    """0..count-1 in SplitMix64's order. NumPy does not promise that its own shuffles stay the same across versions."""
    keys = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.argsort(keys ^ (keys >> np.uint64(31)))


class Corpus:
    """Conversations divided into train, validation and test. Made by `open_corpus`."""

    def __init__(self, name: str, store: Store, options: CorpusOptions) -> None:
        self.name, self.store, self.options = name, store, options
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
        self.left_out: dict[str, np.ndarray] = {}
        """For a split, the `PAIR` rows that are not scored."""
        self.leaks = "kept"
        """Whether replies that a model was trained on are `kept`, `left-out` or `unknown`: for a score's signature."""

    def __repr__(self) -> str:
        sizes = ", ".join(f"{split}={len(self.rows(split))}" for split in self.splits)
        return f"Corpus({self.name!r}, {sizes})"

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the dialogues, their splits and their scored turns. Paths play no part."""
        return self.fingerprint_with(exclude_leaks=bool(self.options.exclude_leaks))

    def fingerprint_with(self, *, exclude_leaks: bool, masked: bool = True) -> str:
        text = self.store.report["digest" if masked else "unmasked_digest"]
        return hashlib.sha256(f"{text} {exclude_leaks}".encode() + self.assigned.tobytes()).hexdigest()

    @cached_property
    def training_pairs(self) -> np.ndarray:
        return self.pair_keys("train")

    def pair_keys(self, split: str) -> np.ndarray:
        """The sorted keys of a split's pairs, scored or not."""
        return np.unique(self.store.pairs["key"][self._in_pairs(split)])

    @property
    def reading(self) -> str:
        """What the source was taken for, in one line."""
        report = self.store.report
        taken_for = f"{', '.join(report['formats'])} ({', '.join(report['encodings'])})".removesuffix(" ()")
        notes = (f"{entry['reason']}: {entry['count']:,}" for entry in report["notes"])
        size = f"conversations: {len(self.assigned):,}"
        return "; ".join([taken_for, *report["layouts"][:1], size, *notes])

    @cached_property
    def splits(self) -> tuple[str, ...]:
        """Those of train, validation and test that have a reply to predict."""
        return tuple(split for split in SPLITS if len(self.rows(split)))

    def for_training(self) -> "Corpus":
        """This corpus; or, if its files are all named as held-out data, the same divided 90/5/5."""
        if (self.assigned == TRAIN).any():
            return self
        log.info(f"{self.name} has no train split, so it is divided 90/5/5.")
        return self.divided()

    def as_begun(self, fingerprint: str) -> "Corpus":
        """Unmasked, if a run with this fingerprint was begun so and no flag now says otherwise."""
        unmasked = self.fingerprint_with(exclude_leaks=bool(self.options.exclude_leaks), masked=False)
        if self.options.mask_private is not None or fingerprint != unmasked or unmasked == self.fingerprint:
            return self
        log.warning(f"This run began with {self.name} unmasked, and stays so. --overwrite starts it masked.")
        options = self.options.model_copy(update={"mask_private": False})
        return Corpus(self.name, ingest(self.store.source, options), options)

    def divided(self) -> "Corpus":
        return Corpus(self.name, self.store, self.options.model_copy(update={"resplit": True}))

    def with_fewer(self, dialogues: int) -> "Corpus":
        """With a fixed random sample of the training dialogues, which is part of any larger one."""
        fewer, rows = Corpus(self.name, self.store, self.options), self.rows("train")
        fewer.assigned[rows[_shuffled(len(rows))[dialogues:]]] = UNDECLARED
        return fewer

    def without(self, split: str, keys: np.ndarray, leaks: str) -> "Corpus":
        """With the replies of one split unscored whose pair has one of these keys."""
        fewer = copy(self)
        overlap = self.overlap(split, np.union1d(keys, self.left_out.get(split, _NO_PAIRS)["key"]))
        fewer.leaks, fewer.left_out = leaks, {**self.left_out, split: overlap}
        if not np.array_equal(fewer.reply_counts(split), self.reply_counts(split)):
            places = np.concatenate([overlap["row"], overlap["position"]]).astype(np.int64).tobytes()
            fewer.fingerprint = hashlib.sha256(self.fingerprint.encode() + places).hexdigest()
        return fewer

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
        split = self.split_to_answer(split)
        replies = self.replies(split)
        replies = replies[~np.isin(replies["key"], self._unscored(split)["key"])]
        if not len(replies):
            raise BodebError(f"{self.name}: every {split} reply is also in train. Pass --no-exclude-leaks.")
        replies = replies[np.sort(_shuffled(len(replies))[:limit])]
        rows = np.unique(replies["row"])
        dialogues = dict(zip(rows, self.dialogues_at(split, rows), strict=True))
        return [dialogues[row].context_at(position) for row, position, *_ in replies.tolist()]

    def replies(self, split: str) -> np.ndarray:
        """The `PAIR` rows of a split's replies to predict, before any is left out."""
        pairs = self.store.pairs
        return pairs[self._in_pairs(split) & pairs["scored"]]

    def overlap(self, split: str, keys: np.ndarray) -> np.ndarray:
        """Those of them whose pair has one of these keys."""
        replies = self.replies(split)
        return replies[np.isin(replies["key"], keys)]

    def _in_pairs(self, split: str) -> np.ndarray:
        return np.repeat(self.members(split), self.store.index["turns"] - 1)

    def members(self, split: str) -> np.ndarray:
        """A mask over the store's rows."""
        return self.assigned != UNDECLARED if split == EVERYTHING else self.assigned == SPLITS.index(split)

    def replies_in(self, split: str) -> int:
        """Before any is left out."""
        return int(self.store.index["replies"][self.members(split)].sum())

    def reply_counts(self, split: str) -> np.ndarray:
        """For each of the store's rows, the replies that it gives to this split."""
        counts = np.where(self.members(split), self.store.index["replies"], 0).astype(np.int64)
        return counts - np.bincount(self._unscored(split)["row"], minlength=len(counts))

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.reply_counts(split))

    def dialogues_at(self, split: str, rows: np.ndarray) -> Iterator[Dialogue]:
        """Some of a split's rows, with ids made unique and any excluded leaks unscored."""
        members = np.flatnonzero(self.members(split))
        repeats_an_id = self.members(split)
        repeats_an_id[members[np.unique(self.store.index["id"][members], return_index=True)[1]]] = False
        leaked = set(self._unscored(split)[["row", "position"]].tolist())
        for row, dialogue in zip(rows, self.store.dialogues(rows), strict=True):
            if repeats_an_id[row]:
                dialogue = replace(dialogue, id=f"{dialogue.id}#{row + 1}")
            kept = tuple(at for at in dialogue.replies if (row, at) not in leaked) if leaked else None
            yield dialogue if kept in (None, dialogue.replies) else replace(dialogue, chosen=kept)

    def _unscored(self, split: str) -> np.ndarray:
        if self.options.exclude_leaks and split not in ("train", EVERYTHING, *self.left_out):
            self.left_out[split] = self.overlap(split, self.training_pairs)
        return self.left_out.get(split, _NO_PAIRS)

    def split_to_answer(self, split: str) -> str:
        """The split that stands for the one that was asked for, under any of its names."""
        split = _split_name(split)
        if split == EVERYTHING or self.replies_in(split):
            return split
        if split == "test" and self.splits == ("validation",):
            return "validation"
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
    store = ingest(source, options)
    name = store.source.name
    for entry in store.report["skipped"]:
        log.warning(f"skipped {describe_entry(entry)}")
    corpus = Corpus(name, store, options)
    log.info(f"Read {name} as {corpus.reading}.")
    if store.report["masking"]:
        log.warning(store.report["masking"])
    if not options.encoding and any(not each.startswith("utf") for each in store.report["encodings"]):
        log.warning(f"{name} is not Unicode, so its encoding is a guess. --encoding corrects it.")
    if unused := int((corpus.assigned == UNDECLARED).sum()):
        log.warning(
            f"{name}: {unused:,} conversations outside its train, validation and test data are not used. "
            "Put `train` in their file's name, or pass --resplit to pool everything."
        )
    return corpus
