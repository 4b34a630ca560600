"""The one place where a file's bytes become text, and how much of it is accepted."""

import codecs
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO

import chardet

from bodeb.corpus.options import CorpusOptions
from bodeb.support.errors import BodebError

RECORD_CHARACTERS = 16 * 2**20
"""The most in one line, table row or JSON record."""
_EXPANSION_RATIO, _EXPANSION_ALLOWANCE = 200, 256 * 2**20
"""Dialogue compresses 3 to 20 times. Any file may unpack to the allowance, whatever its ratio."""
_MARKING, _UNDECODED = "bodeb-mark", "\ud800"
"""No valid bytes decode to half a character, so it marks those that are not."""
codecs.register_error(_MARKING, lambda error: (_UNDECODED, error.end))


class UnknownFormat(BodebError):
    """A file that holds no conversations that we recognise. In a folder it is left out, with a warning."""


class Document:
    """A file, or an archive's member, that can be read any number of times, and the flags to read it with."""

    def __init__(self, content: Path | bytes, name: str = "", options: CorpusOptions | None = None) -> None:
        self.name, self.options = name or str(content), options or CorpusOptions()
        # Telling its format opens a file several times, which a pipe forbids, and many small files make slow.
        is_small = isinstance(content, Path) and (content.is_fifo() or 0 < content.stat().st_size < 2**20)
        self.content = content.read_bytes() if isinstance(content, Path) and is_small else content
        self.is_workbook = False
        with self.open() as stream:
            self.first_bytes, self.size = stream.read(4096), stream.seek(0, io.SEEK_END)
            if self.first_bytes.startswith(b"PK"):
                with suppress(Exception):  # Unpacking a damaged zip says what is wrong.
                    self.is_workbook = "xl/workbook.xml" in zipfile.ZipFile(stream).namelist()
        self.is_parquet = self.first_bytes.startswith(b"PAR1\x15")
        self.is_spreadsheet = self.is_parquet or self.is_workbook

    def open(self) -> IO[bytes]:
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)

    @cached_property
    def encoding(self) -> str:
        if self.options.encoding:
            return self.options.encoding
        with self.open() as stream:
            # ASCII says nothing about the encoding, and a corpus may have megabytes of it.
            blocks = iter(lambda: stream.read(2**16), b"")
            telling = (block for block in blocks if not block.isascii() or b"\0" in block)
            sample = b"".join(islice(telling, 16))
        # One stray byte makes chardet rule UTF-8 out, and any other encoding would garble every accent.
        decoded = sample.decode("utf-8", _MARKING)
        faults = decoded.count(_UNDECODED)
        if len(decoded) - len(decoded.encode("ascii", "ignore")) - faults >= faults + decoded.count("\0"):
            return "utf-8"
        era = chardet.EncodingEra.MODERN_WEB
        found = chardet.detect(sample, encoding_era=era, prefer_superset=True)["encoding"]
        if found is None:
            raise UnknownFormat(f"{self.name} is not text. Save it as CSV, xlsx, JSON or plain text.")
        return found.lower()

    @contextmanager
    def text(self, newline: str | None = None) -> Iterator[IO[str]]:
        """The decoded stream, by default with every kind of line end as a newline."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with io.TextIOWrapper(self.open(), encoding, newline=newline) as stream:
                yield stream
        except UnicodeError:
            number = 1
            with io.TextIOWrapper(self.open(), self.encoding, _MARKING) as stream, suppress(UnicodeError):
                number = next((at for at, line in enumerate(stream, 1) if _UNDECODED in line), 1)
            raise BodebError(
                f"{self.name}, line {number}: a byte is not valid {self.encoding}. Mend that line, or name the "
                "file's encoding with --encoding."
            ) from None

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line's number, from 1, and its text without the line end."""
        with self.text() as stream:
            for number, line in enumerate(iter(lambda: stream.readline(RECORD_CHARACTERS + 1), ""), 1):
                if len(line) > RECORD_CHARACTERS:
                    raise too_long(f"{self.name}, line {number}")
                # Files joined with `cat` keep a mark at the start of each part; DOS ended files with ^Z.
                yield number, line.lstrip("\ufeff").rstrip("\n\x1a")

    @cached_property
    def opening(self) -> str:
        """Enough of its text to tell the format from. A spreadsheet has none."""
        if self.is_spreadsheet:
            return ""
        with self.text() as stream:
            return stream.read(2**22)

    @cached_property
    def head(self) -> list[str]:
        """The first lines that are not blank."""
        [start] = re.findall(r"(?s)\A\s*.{0,131072}[^\n]*", self.opening)
        lines = (line.lstrip("\ufeff").rstrip("\x1a") for line in start.split("\n"))
        return list(islice(filter(str.strip, lines), 200))

    def has_keys(self, keys: Iterable[str]) -> bool:
        """Whether its opening has all these JSON keys: a quick test before any parsing."""
        return all(f'"{key}"' in self.opening for key in keys)


def too_long(place: str) -> BodebError:
    return BodebError(f"{place}: a record is over the limit of {RECORD_CHARACTERS:,} characters. Divide it.")


def check_expansion(packed: Document, size: int) -> None:
    if size > (limit := max(_EXPANSION_ALLOWANCE, _EXPANSION_RATIO * packed.size)):
        raise BodebError(
            f"{packed.name} unpacks to more than the limit of {limit:,} bytes for its size. "
            "If you trust it, unpack it yourself and pass the result."
        )


@contextmanager
def refusing_damage(name: str, kind: str) -> Iterator[None]:
    """Binary parsers report a damaged file with whichever exception their code happens to meet."""
    try:
        yield
    except Exception as error:
        if isinstance(error, BodebError) or getattr(error, "filename", None):
            raise
        detail = str(error) or type(error).__name__
        raise BodebError(f"{name} cannot be read as {kind} ({detail}). Save or download it again.") from None
