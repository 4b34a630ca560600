"""What a corpus holds and what is wrong with it: the facts behind `bodeb data`, as plain JSON values."""

from collections import Counter
from itertools import combinations
from typing import Any

import numpy as np

from bodeb.corpus.corpus import Corpus
from bodeb.corpus.dialogue import Dialogue
from bodeb.corpus.splits import SPLITS
from bodeb.corpus.store import SCORED

SAMPLE_DIALOGUES = 20_000
"""Lengths and entropy are measured on at most this many dialogues of a split, evenly spaced."""


def evenly_spaced(corpus: Corpus, split: str, count: int) -> list[Dialogue]:
    rows = corpus.rows(split)
    chosen = rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)]
    return list(corpus.dialogues_at(split, chosen))


def _spread(values: Any) -> dict[str, float]:
    median, high = np.percentile(values, (50, 95))
    return {
        "mean": float(np.mean(values)),
        "median": float(median),
        "p95": float(high),
        "max": int(np.max(values)),
    }


def _sizes(corpus: Corpus, split: str) -> dict[str, Any]:
    index = corpus.store.index[corpus.rows(split)]
    sample = evenly_spaced(corpus, split, SAMPLE_DIALOGUES)
    return {
        "dialogues": len(index),
        "turns": int(index["turns"].sum()),
        "replies": int(corpus.reply_counts(split).sum()),
        "duplicates": len(index) - len(np.unique(index["key"])),
        "turns_per_dialogue": _spread(index["turns"]),
        "words_per_turn": _spread([len(turn.split()) for dialogue in sample for turn in dialogue.turns]),
        "origin": "corpus"
        if (corpus.declared[corpus.members(split)] == SPLITS.index(split)).all()
        else "drawn",
    }


def commonest_replies(corpus: Corpus, split: str, count: int = 10) -> list[dict[str, Any]]:
    """Replies that occur more than once, ignoring case and punctuation, each as it is first written."""
    store, members = corpus.store, corpus.members(split)
    keys = np.empty(int(store.index["replies"][members].sum()), np.uint64)
    filled = 0
    for rows, block, kinds in store.turn_blocks():
        scored = block[members[rows] & (kinds == SCORED)]
        keys[filled : filled + len(scored)] = scored
        filled += len(scored)
    keys.sort()
    repeated, extra = np.unique(keys[1:][keys[1:] == keys[:-1]], return_counts=True)
    top = np.argsort(-extra, kind="stable")[:count]
    counts = Counter(dict(zip(repeated[top].tolist(), (extra[top] + 1).tolist(), strict=True)))
    texts: dict[int, str] = {}
    for rows, block, kinds in store.turn_blocks():
        for key in counts.keys() - texts.keys():
            for at in np.flatnonzero((block == key) & members[rows] & (kinds == SCORED))[:1]:
                texts[key] = next(store.dialogues([rows[at]])).turns[at - np.searchsorted(rows, rows[at])]
    return [
        {"text": texts[key], "count": times, "share": times / len(keys)}
        for key, times in counts.most_common()
    ]


def audit(corpus: Corpus) -> dict[str, Any]:
    report = corpus.store.report
    overlaps = []
    for other, split in combinations([split for split in SPLITS if corpus.members(split).any()], 2):
        overlap = corpus.overlap(split, other)
        total = int(corpus.store.index["replies"][corpus.members(split)].sum())
        overlaps.append(
            {
                "split": split,
                "with": other,
                "dialogues": overlap.dialogues,
                "pairs": len(overlap.rows),
                "of_pairs": total,
            }
        )
    return {
        "splits": {split: _sizes(corpus, split) for split in corpus.splits},
        "name": corpus.name,
        "fingerprint": corpus.fingerprint,
        **{key: report[key] for key in ("formats", "encodings", "layouts", "speakers", "skipped", "notes")},
        "commonest_replies": commonest_replies(corpus, corpus.splits[0]),
        "overlap": overlaps,
        "private": report["private"],
        "private_masked": corpus.options.mask_private,
        "leaks_excluded": corpus.options.exclude_leaks,
    }
