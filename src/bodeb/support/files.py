"""Writes that a crash cannot leave half done, and the place for what can be recomputed."""

import glob
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from bodeb.support.errors import BodebError

PARTIAL = ".partial-"
_LOCK = ".bodeb-lock"


def cache_dir(topic: str) -> Path:
    """A folder under `$BODEB_CACHE`, or else under the user's cache folder. Safe to delete."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("BODEB_CACHE") or user_cache / "bodeb") / topic
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class WriteError(BodebError, OSError):
    """Such as a full disk, or a folder that is another user's."""


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Report the system's refusal of a write under the name that the user gave."""
    try:
        yield
    except (BodebError, BrokenPipeError):
        raise
    except Exception as error:
        # safetensors and tokenizers have errors of their own, which give the number in Rust's words.
        in_rust = re.search(r"\(os error (\d+)\)", str(error))
        if not (in_rust or isinstance(error, OSError)):
            raise
        cause = os.strerror(int(in_rust[1])) if in_rust else getattr(error, "strerror", None) or error
        raise WriteError(
            f"{target}: cannot be written ({cause}). Check the path, its permissions and the free space."
        ) from None


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `target` if the block ends well, and vanishes otherwise."""
    scratch = target.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{target.name}")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            try:
                with scratch.open("r+b") as written:
                    os.fsync(written.fileno())
                scratch.replace(target)
            except FileNotFoundError:  # a writer of the same file finished meanwhile, and swept this one away
                if not target.exists():
                    raise
            for left in target.parent.glob(f"{PARTIAL}{'?' * 8}-{glob.escape(target.name)}"):
                with suppress(OSError):
                    left.unlink()
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def exclusive(output: Path) -> Iterator[None]:
    """Keep a second run from writing the same output. The system frees the lock if this one is killed.

    The lock lies in a folder and beside a file, where every user and machine that can write there finds it.
    """
    place = output.resolve()
    path = place / _LOCK if place.is_dir() else place.with_name(f".{place.name}{_LOCK}")
    busy = BodebError(f"{output}: another run is writing here. Stop it, or choose another --out.")
    with writing(output):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            # A finished output may be read-only, and a rerun should still be able to say that it is finished.
            lock = FileLock(path).acquire(timeout=0) if os.access(path.parent, os.W_OK) else None
        except Timeout:
            raise busy from None
    with lock or nullcontext():
        if lock and not path.exists():  # its holder removed it while this run was opening it
            raise busy
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def write_text(target: Path, text: str) -> None:
    with atomic_path(target) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
