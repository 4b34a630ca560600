"""Writes that a crash cannot leave half done, and the place for what can be recomputed."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from bodeb.support.errors import BodebError


def cache_dir(topic: str) -> Path:
    """A folder under `$BODEB_CACHE`, or else under the user's cache folder. Safe to delete."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("BODEB_CACHE") or user_cache / "bodeb") / topic
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `target` if the block ends well, and vanishes otherwise."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".partial-{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def exclusive(output: Path) -> Iterator[None]:
    """Keep a second run from writing the same output. The system frees the lock if this one is killed."""
    name = hashlib.sha256(os.fsencode(output.resolve())).hexdigest()[:16]
    try:
        lock = FileLock(cache_dir("locks") / name).acquire(timeout=0)
    except Timeout:
        raise BodebError(
            f"{output}: another run is writing here. Stop it, or choose another --out."
        ) from None
    with lock:
        yield


def write_text(target: Path, text: str) -> None:
    with atomic_path(target) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
