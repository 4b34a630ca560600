"""The one place where a file's bytes become text."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

import chardet

from bodeb.corpus.limits import RECORD_CHARACTERS, too_long
from bodeb.corpus.options import CorpusOptions
from bodeb.support.errors import BodebError


class UnknownFormat(BodebError):
    """A file that holds no conversations that we recognise. In a folder it is left out, with a warning."""


class Document:
    """A file, or an archive's member, that can be read any number of times, and the flags to read it with."""

    def __init__(self, content: Path | bytes, name: str = "", options: CorpusOptions | None = None) -> None:
        self.name = name or str(content)
        # A pipe can be read only once.
        self.content = content.read_bytes() if isinstance(content, Path) and content.is_fifo() else content
        self.options = options or CorpusOptions()

    def open(self) -> IO[bytes]:
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)

    @property
    def size(self) -> int:
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)

    @cached_property
    def first_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read(4096)

    @cached_property
    def encoding(self) -> str:
        if self.options.encoding:
            return self.options.encoding
        with self.open() as stream:
            # ASCII says nothing about the encoding, and a corpus may open with megabytes of it.
            blocks = iter(lambda: stream.read(2**16), b"")
            sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
            sample += stream.read(2**17)
        era = chardet.EncodingEra.MODERN_WEB
        found = chardet.detect(sample, encoding_era=era, prefer_superset=True)["encoding"]
        if found is None:
            raise UnknownFormat(f"{self.name} is not text. Save it as CSV, xlsx, JSON or plain text.")
        return found.lower()

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """The decoded stream, with every kind of line end as a newline."""
        try:
            with io.TextIOWrapper(self.open(), self.encoding) as stream:
                yield stream
        except UnicodeError as error:
            raise BodebError(
                f"{self.name} is not valid {self.encoding} ({getattr(error, 'reason', error)}). "
                "Save it as UTF-8, or name its encoding with --encoding."
            ) from None

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line's number, from 1, and its text without the line end."""
        with self.text() as stream:
            number = 0
            while line := stream.readline(RECORD_CHARACTERS + 1):
                number += 1
                if len(line) > RECORD_CHARACTERS:
                    raise too_long(f"{self.name}, line {number}")
                # Files joined with `cat` keep a mark at the start of each part; DOS ended files with ^Z.
                yield number, line.lstrip("\ufeff").rstrip("\n\x1a")

    @cached_property
    def head(self) -> list[str]:
        """The first lines that are not blank: enough to tell the format from."""
        lines: list[str] = []
        size = 0
        with self.text() as stream:
            while len(lines) < 200 and size < 2**17 and (line := stream.readline(2**22)):
                if (line := line.lstrip("\ufeff").rstrip("\n\x1a")).strip():
                    lines.append(line)
                    size += len(line)
        return lines

    @cached_property
    def opening(self) -> str:
        with self.text() as stream:
            return stream.read(2**22)
