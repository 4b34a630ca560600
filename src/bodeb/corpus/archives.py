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
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from bodeb.corpus.encoding import Document
from bodeb.corpus.limits import ARCHIVE_DEPTH, ARCHIVE_MEMBERS, check_expansion
from bodeb.corpus.spreadsheets import is_workbook, refusing_damage
from bodeb.support.errors import BodebError
from bodeb.support.files import cache_dir

_IN_MEMORY = 8 * 2**20
_COMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}

Members = Iterator[tuple[str, IO[bytes]]]
"""Each member's name (empty for a compressed file's content) and stream."""


def natural_order(name: str) -> list[str]:
    """`episode2` before `episode10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _zip_members(stream: IO[bytes]) -> Members:
    with zipfile.ZipFile(stream) as archive:
        for member in sorted(archive.infolist(), key=lambda member: natural_order(member.filename)):
            if not member.is_dir():
                with archive.open(member) as content:
                    yield member.filename.replace("\\", "/"), content


def _tar_members(stream: IO[bytes]) -> Members:
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep millions of headers.
            if member.isfile() and (content := archive.extractfile(member)):
                yield member.name, content


def _lister(document: Document) -> Callable[[IO[bytes]], Members] | None:
    start = document.first_bytes
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")) and not is_workbook(document):
        return _zip_members
    if start[257:263] in (b"ustar\0", b"ustar ") and b"\0" in start[:257]:
        return _tar_members
    for signature, decompress in _COMPRESSORS.items():
        if re.match(signature, start):
            return lambda stream: iter([("", decompress(stream))])
    return None


class Unpacker:
    """Walks one file, counting what it and the archives within it unpack against the limits."""

    def __init__(self, outermost: Document, is_wanted: Callable[[str, str], bool]) -> None:
        self.outermost, self.is_wanted = outermost, is_wanted
        self.unpacked = [0] * ARCHIVE_DEPTH
        self.members = 0

    def walk(self, document: Document, path: str, depth: int = 0) -> Iterator[tuple[str, Document]]:
        """The plain files within, with their paths. Each is readable until the next is asked for."""
        lister = _lister(document)
        if lister is None:
            yield path, document
            return
        if depth == ARCHIVE_DEPTH:
            raise BodebError(
                f"{document.name}: archives nest more than {ARCHIVE_DEPTH} deep. Unpack it first."
            )
        with refusing_damage(document.name, "an archive"), document.open() as stream:
            for name, member in lister(stream):
                self.members += 1
                if self.members > ARCHIVE_MEMBERS:
                    raise BodebError(
                        f"{document.name} has over {ARCHIVE_MEMBERS:,} members. Unpack it first."
                    )
                suffix = f"/{name}" if name else ""
                if not name or self.is_wanted(name, document.name + suffix):
                    with self._spooled(member, depth) as content:
                        inner = Document(content, document.name + suffix, document.options)
                        yield from self.walk(inner, path + suffix, depth + 1)

    def _read(self, member: IO[bytes], depth: int) -> bytes:
        block = member.read(_IN_MEMORY)
        self.unpacked[depth] += len(block)
        check_expansion(self.outermost.name, self.outermost.size, self.unpacked[depth])
        return block

    @contextmanager
    def _spooled(self, member: IO[bytes], depth: int) -> Iterator[Path | bytes]:
        block = self._read(member, depth)
        if len(block) < _IN_MEMORY:
            yield block
            return
        # Not the system's temporary folder, which is often held in memory.
        with tempfile.TemporaryDirectory(dir=cache_dir("corpora"), prefix=".partial-") as scratch:
            path = Path(scratch) / "member"
            with path.open("wb") as spool:
                while block:
                    spool.write(block)
                    block = self._read(member, depth)
            yield path
