"""Members of zip, tar, gzip, bzip2 and xz files, nested or not, one at a time.

A member is held in memory or in one scratch file of our own naming, and links are not followed, so
nothing that an archive says can place a file anywhere.
"""

import bz2
import gzip
import lzma
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

from bodeb.corpus.sources.document import Document, check_expansion, refusing_damage
from bodeb.support.errors import BodebError
from bodeb.support.files import PARTIAL, cache_dir

_DEPTH = 4
"""Archives within archives. A `.tar.gz` counts as two."""
_IN_MEMORY = 8 * 2**20


def natural_order(name: str) -> list[str]:
    """`episode2` before `episode10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _zip_members(stream: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    archive = zipfile.ZipFile(stream)
    for member in sorted(archive.infolist(), key=lambda member: natural_order(member.filename)):
        if not member.is_dir():
            yield member.filename.replace("\\", "/"), archive.open(member)


def _tar_members(stream: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep millions of headers.
            if member.isfile() and (content := archive.extractfile(member)):
                yield member.name, content


_MEMBERS: dict[bytes, Callable[[IO[bytes]], Iterable[tuple[str, Any]]]] = {
    rb"PK\x03\x04|PK\x05\x06": _zip_members,
    rb"(?s)(?=.{0,256}\0).{257}ustar[\0 ]": _tar_members,
    rb"\x1f\x8b": lambda stream: [("", gzip.open(stream))],  # noqa: SIM115
    rb"BZh\d1AY&SY": lambda stream: [("", bz2.open(stream))],  # noqa: SIM115
    rb"\xfd7zXZ\x00": lambda stream: [("", lzma.open(stream))],  # noqa: SIM115
}
"""By a file's first bytes, its members' names and streams. A compressed file's content has no name."""


@contextmanager
def _held(blocks: Iterator[bytes]) -> Iterator[Path | bytes]:
    if len(first := next(blocks, b"")) < _IN_MEMORY:
        yield first
        return
    # Not the system's temporary folder, which is often held in memory.
    with tempfile.TemporaryDirectory(dir=cache_dir("corpora"), prefix=PARTIAL) as scratch:
        with Path(scratch, "member").open("wb") as spool:
            spool.writelines(chain([first], blocks))
        yield Path(scratch, "member")


def unpacked(
    outermost: Document, path: str, is_wanted: Callable[[str, str], bool]
) -> Iterator[tuple[str, Document]]:
    """The plain files within, with their paths. Each is readable until the next is asked for."""
    sizes = [0] * _DEPTH

    def blocks(member: IO[bytes], depth: int) -> Iterator[bytes]:
        while block := member.read(_IN_MEMORY):
            sizes[depth] += len(block)
            check_expansion(outermost, sizes[depth])
            yield block

    def walk(packed: Document, path: str, depth: int) -> Iterator[tuple[str, Document]]:
        signature = next((each for each in _MEMBERS if re.match(each, packed.first_bytes)), None)
        if signature is None or packed.is_workbook:
            yield path, packed
            return
        if depth == _DEPTH:
            raise BodebError(f"{packed.name}: archives nest more than {_DEPTH} deep. Unpack it first.")
        with refusing_damage(packed.name, "an archive"), packed.open() as stream:
            for name, member in _MEMBERS[signature](stream):
                suffix = name and f"/{name}"
                if not name or is_wanted(name, packed.name + suffix):
                    with _held(blocks(member, depth)) as content:
                        inner = Document(content, packed.name + suffix, packed.options)
                        yield from walk(inner, path + suffix, depth + 1)

    return walk(outermost, path, 0)
