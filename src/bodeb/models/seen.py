"""The record of what a model was trained on: a hash of each reply with the turn before it.

With it, anyone could test whether a line was in the corpus, so it lies outside the folder that gets published.
The card names it by its digest. A second copy, in the cache, serves a folder that has been copied or moved.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from bodeb.corpus import Corpus
from bodeb.models.folder import ModelCard, account_folder, read_card
from bodeb.models.migrations import corpus_as_trained_on
from bodeb.support.files import atomic_path, cache_dir


@dataclass(frozen=True)
class Seen:
    pairs: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """Sorted, and each once."""
    is_whole: bool = True
    """False if some training of the model, or of one that it was made from, left no record."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.pairs.tobytes() + bytes([self.is_whole])).hexdigest()[:32]

    def after_training_on(self, corpus: Corpus) -> "Seen":
        return Seen(np.union1d(self.pairs, corpus.training_pairs), self.is_whole)


def _places(folder: Path, digest: str) -> list[Path]:
    return [place / f"seen-{digest}.npz" for place in (account_folder(folder), cache_dir("seen"))]


def seen_by(folder: Path, card: ModelCard, corpus: Corpus | None = None) -> Seen:
    """With no record, the card's fingerprint may still show that `corpus` is what the model was trained on."""
    if not card.corpus_fingerprint:
        return Seen()
    for path in _places(folder, card.seen):
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as stored:
            return Seen(stored["pairs"], bool(stored["is_whole"]))
    if corpus and (trained_on := corpus_as_trained_on(corpus, card.corpus_fingerprint)):
        return Seen(trained_on.training_pairs)
    return Seen(is_whole=False)


def seen_by_base(base: str, corpus: Corpus | None = None) -> Seen:
    card = read_card(Path(base)) if base else None
    return seen_by(Path(base), card, corpus) if card else Seen()


def inherit(base: str, folder: Path) -> str:
    """For a model made from `base` with no more training. Returns its card's `seen`."""
    if not len((seen := seen_by_base(base)).pairs):
        return ""
    keep(seen, folder)
    return seen.digest


def keep(seen: Seen, folder: Path) -> None:
    """Before the card that names it is written, so that no crash leaves a model without its record."""
    account_folder(folder, make=True)
    for path in _places(folder, seen.digest):
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            scratch.chmod(0o600)
            np.savez(file, pairs=seen.pairs, is_whole=seen.is_whole)
