"""What a corpus holds and what is wrong with it: the facts behind `bodeb data`, as plain JSON values."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from bodeb.corpus.corpus import Corpus
from bodeb.corpus.dialogue import Dialogue
from bodeb.corpus.splits import SPLITS

_REPORTED = ("formats", "encodings", "layouts", "speakers", "skipped", "notes", "private", "masking")
SAMPLE_DIALOGUES = 20_000
"""Lengths and entropy are measured on at most this many dialogues of a split, evenly spaced."""


def evenly_spaced(corpus: Corpus, split: str, count: int) -> list[Dialogue]:
    rows = corpus.rows(split)
    chosen = rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)]
    return list(corpus.dialogues_at(split, chosen))


def _spread(values: Any) -> dict[str, float]:
    median, high = np.percentile(values, (50, 95)).tolist()
    return {"mean": float(np.mean(values)), "median": median, "p95": high, "max": int(np.max(values))}


def _sizes(corpus: Corpus, split: str) -> dict[str, Any]:
    index = corpus.store.index[corpus.rows(split)]
    sample = evenly_spaced(corpus, split, SAMPLE_DIALOGUES)
    is_own = (corpus.declared[corpus.members(split)] == SPLITS.index(split)).all()
    return {
        "dialogues": len(index),
        "turns": int(index["turns"].sum()),
        "replies": int(corpus.reply_counts(split).sum()),
        "duplicates": len(index) - len(np.unique(index["key"])),
        "turns_per_dialogue": _spread(index["turns"]),
        "words_per_turn": _spread([len(turn.split()) for dialogue in sample for turn in dialogue.turns]),
        "origin": "corpus" if is_own else "drawn",
    }


def _commonest_replies(corpus: Corpus, split: str) -> Iterator[dict[str, Any]]:
    """Replies that occur more than once, ignoring case and punctuation, each as it is first written."""
    replies = corpus.replies(split)
    _, first, counts = np.unique(replies["reply"], return_index=True, return_counts=True)
    for at in np.argsort(-counts, kind="stable")[: min(10, (counts > 1).sum())]:
        row, position, *_ = replies[first[at]]
        [dialogue] = corpus.store.dialogues([row])
        yield {"text": dialogue.turns[position], "count": int(counts[at]), "share": counts[at] / len(replies)}


def _overlap(corpus: Corpus, other: str, split: str) -> dict[str, Any]:
    index = corpus.store.index
    keys = index["key"][corpus.members(split) & (index["replies"] > 0)]
    return {
        "split": split,
        "with": other,
        "dialogues": int(np.isin(keys, index["key"][corpus.members(other)]).sum()),
        "pairs": len(corpus.overlap(split, corpus.pair_keys(other))),
        "of_pairs": corpus.replies_in(split),
    }


def audit(corpus: Corpus) -> dict[str, Any]:
    report, present = corpus.store.report, [split for split in SPLITS if corpus.members(split).any()]
    return {
        "splits": {split: _sizes(corpus, split) for split in corpus.splits},
        "name": corpus.name,
        "fingerprint": corpus.fingerprint,
        **{key: report[key] for key in _REPORTED},
        "commonest_replies": list(_commonest_replies(corpus, corpus.splits[0])),
        "overlap": [_overlap(corpus, *pair) for pair in combinations(present, 2)],
        "leaks_excluded": bool(corpus.options.exclude_leaks),
    }
