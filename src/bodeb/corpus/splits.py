"""Which split each dialogue is in: the corpus's own where it has them, else a fixed 90/5/5."""

import re

import numpy as np

from bodeb.corpus.dialogue import Dialogue

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST, UNDECLARED = range(4)
HELD_OUT_SHARE = 0.05
Placed = tuple[str | None, Dialogue]
"""The split that the corpus itself declares, if any, and the dialogue."""

_NAMES = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "development", "eval", "valset"), "validation"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}


def split_called(word: object) -> str | None:
    return _NAMES.get(str(word).strip().lower())


def split_in_path(path: str) -> str | None:
    """The split named by the innermost part of a path that names exactly one."""
    for part in reversed(path.split("/")):
        named = {split_called(word) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)} - {None}
        if len(named) == 1:
            return named.pop()
    return None


def carve(splits: np.ndarray, keys: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Take validation from train if there is none, and test too if there is neither.

    The dialogues with the lowest keys are held out. A key hashes the normalised text, so duplicates stay
    together, the order of the file does not matter, and adding dialogues moves few of the others.
    """
    if (splits == VALIDATION).any():
        return splits
    wanted = [VALIDATION] if (splits == TEST).any() else [TEST, VALIDATION]
    in_train = splits == TRAIN
    distinct = np.unique(keys[in_train & eligible])
    wanted = wanted[max(0, len(wanted) + 1 - len(distinct)) :]
    share = max(1, round(HELD_OUT_SHARE * len(distinct)))
    carved = splits.copy()
    for place, split in enumerate(wanted):
        lowest, highest = distinct[place * share], distinct[(place + 1) * share - 1]
        carved[in_train & (keys >= lowest) & (keys <= highest)] = split
    return carved


def assign_splits(declared: np.ndarray, keys: np.ndarray, has_reply: np.ndarray) -> tuple[np.ndarray, bool]:
    """Each dialogue's split, and whether it had to be drawn among the chosen speaker's dialogues alone.

    The split ignores `--speaker` where it can, so that runs with and without it hold out the same text.
    """
    # Dialogues with no split are training data, unless the corpus has both its own train and held-out data.
    # Then they are not used: DailyDialog's archive has the whole corpus beside its splits.
    is_divided = (declared == TRAIN).any() and np.isin(declared, (VALIDATION, TEST)).any()
    own = np.where((declared == UNDECLARED) & ~is_divided, np.uint8(TRAIN), declared)
    splits = carve(own, keys, np.ones_like(has_reply))
    answered = len(np.unique(splits[has_reply]))
    narrowed = carve(own, keys, has_reply) if answered < len(np.unique(splits)) else splits
    return (narrowed, True) if len(np.unique(narrowed[has_reply])) > answered else (splits, False)
