"""Writes that a crash cannot leave half done, and the place for what can be recomputed."""

import glob
import hashlib
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from bodeb.support.errors import BodebError

PARTIAL = ".partial-"
_LOCK = ".bodeb-lock"
_HOLD_TEXT = ("corpora", "tokens", "vocabularies")
_NEVER_READ = (".png", ".svg", ".pdf")


def cache_dir(topic: str) -> Path:
    """A folder under `$BODEB_CACHE`, or else under the user's cache folder. Theirs alone, and safe to delete."""
    chosen = os.environ.get("BODEB_CACHE")
    root = Path(chosen) if chosen else user_cache_path("bodeb", appauthor=False)
    with writing(root / topic):
        root.mkdir(0o700, parents=True, exist_ok=True)
        (root / topic).mkdir(0o700, parents=True, exist_ok=True)
        # A folder that the user chose may hold things that are not ours to close.
        for folder in [root / name for name in (topic, *_HOLD_TEXT)] if chosen else [root]:
            if folder.is_dir() and folder.stat().st_mode & 0o077:
                folder.chmod(0o700)
    return root / topic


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


def _receipt(file: Path) -> Path:
    with file.open("rb") as content:
        return cache_dir("written") / hashlib.file_digest(content, "sha256").hexdigest()


def _has_receipt(file: Path) -> bool:
    return _receipt(file).exists()


def check_output(
    target: Path, reads: Iterable[str | Path] = (), is_own: Callable[[Path], bool] = _has_receipt
) -> None:
    """Refuse to write over an input, or over a file that bodeb did not make.

    `reads` are the command's inputs: files, folders, or names that are neither. `is_own` tells an earlier output by
    its content.
    """
    with writing(target):
        if target.exists() and not target.is_file():
            raise BodebError(f"{target} is a folder or a device. Give the name of a file to write.")
        folder = next(parent for parent in target.absolute().parents if parent.exists())
        if not target.exists():
            if folder.is_dir() and os.access(folder, os.W_OK):
                return
            raise BodebError(
                f"{target} cannot be written, since {folder} is not a writable folder. Choose another."
            )
        for source in (Path(path) for path in map(os.path.expanduser, reads) if os.path.exists(path)):  # noqa: PTH110
            is_within = target.resolve().is_relative_to(source.resolve()) and target.suffix not in _NEVER_READ
            if is_within or target.samefile(source):
                raise BodebError(f"{target} is one of the files being read. Write to another path.")
        if not target.stat().st_size or is_own(target):
            return
    raise BodebError(
        f"{target}: bodeb did not write this file as it now is. Write to another path, or delete it first."
    )


@contextmanager
def outputs(*targets: Path | None, reads: Iterable[str | Path] = ()) -> Iterator[None]:
    """Around a command's work: check its output files first, and leave receipts that let a rerun replace them."""
    files, reads = [target for target in targets if target], list(reads)
    for at, target in enumerate(files):
        if target.resolve() in map(Path.resolve, files[:at]):
            raise BodebError(f"{target}: this is named for two outputs. Give each a file of its own.")
        check_output(target, reads)
    try:
        yield
    finally:
        for target in filter(Path.is_file, files):
            with suppress(OSError):
                _receipt(target).touch()


def write_text(target: Path, text: str) -> None:
    with atomic_path(target) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
