"""What it takes to open the model folders and checkpoints that earlier releases stored."""

from itertools import product
from pathlib import Path
from typing import Any

from bodeb.corpus import Corpus
from bodeb.models.folder import ACCOUNT, public_name

EARLIER_DEFAULT_BASE = "openai-community/gpt2"


def comparable(stored: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """A card's settings, to be compared with a new run's. 0.1.0 gave a local base's path, and seldom its identity."""
    base = str(stored.get("base", ""))
    if stored.get("base_identity") or now["base_identity"] is None:
        return stored | {"base": public_name(base)}
    name = now["base"] if Path(base).name == now["base"] else public_name(base)
    return stored | {"base": name, "base_identity": now["base_identity"]}


def remove_account_from(folder: Path) -> None:
    """0.1.0 left this page, which quotes the corpus, in the model's folder."""
    if (page := folder / ACCOUNT).is_file() and b'<meta name="whole"' in page.read_bytes():
        page.unlink()


def corpus_as_trained_on(corpus: Corpus, fingerprint: str) -> Corpus | None:
    """0.1.0 kept no record of what a model saw, only a fingerprint, which flags that change no text also changed."""
    for reading in (corpus, corpus.divided()):
        flags = product((False, True), repeat=2)
        if fingerprint in (reading.fingerprint_with(exclude_leaks=one, masked=other) for one, other in flags):
            return reading
    return None
