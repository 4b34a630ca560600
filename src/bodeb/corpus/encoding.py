"""The one place where a file's bytes become text.

A byte-order mark decides; then UTF-16 without one; then UTF-8; then Windows-1252, which covers Latin-1.
Text in another legacy encoding is refused, since guessing between those garbles it silently.
"""

import codecs
import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

from bodeb.corpus.limits import RECORD_CHARACTERS
from bodeb.support.errors import BodebError

_BLOCK = 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_HIGH_BYTES = re.compile(rb"[\x80-\xff]+")
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19]")
_WINDOWS_1252 = [bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)]


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Files joined with `cat` mix UTF-8 with Windows-1252, which also leaves five bytes undefined."""
    assert isinstance(error, UnicodeDecodeError)
    return "".join(_WINDOWS_1252[byte] for byte in error.object[error.start : error.end]), error.end


codecs.register_error("bodeb-windows-1252", _as_windows_1252)


class UnknownFormat(BodebError):
    """A file that holds no conversations that we recognise. In a folder it is left out, with a warning."""


class Document:
    """A file, or an archive's member, that can be read any number of times."""

    def __init__(self, content: Path | bytes, name: str | None = None, encoding: str | None = None) -> None:
        self.name = name or str(content)
        # A pipe can be read only once.
        self.content = content.read_bytes() if isinstance(content, Path) and content.is_fifo() else content
        self.given_encoding = encoding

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
        if self.given_encoding:
            return self.given_encoding
        start = self.first_bytes
        for mark, encoding in _MARKS:
            if start.startswith(mark):
                return encoding
        # In UTF-16 every space and line end has a zero byte, always on the same side.
        even, odd = start[::2].count(0), start[1::2].count(0)
        if max(even, odd) > max(len(start) / 50, 8 * min(even, odd), 1):
            return "utf-16-be" if even > odd else "utf-16-le"
        if start.startswith(b"%PDF-") or len(_CONTROL_BYTES.findall(start)) > len(start) / 25:
            raise UnknownFormat(f"{self.name} is not text. Save it as CSV, xlsx, JSON or plain text.")
        return self._utf8_or_windows()

    def _utf8_or_windows(self) -> str:
        valid = invalid = runs = 0
        with self.open() as stream:
            while block := stream.read(_BLOCK) + stream.readline(_BLOCK):
                if block.isascii():
                    continue
                text = block.decode("utf-8", "surrogateescape")
                stray = len(_UNDECODED.findall(text))
                invalid += stray
                valid += len(text) - len(text.encode("ascii", "ignore")) - stray
                if stray:
                    runs += sum(len(run) for run in _HIGH_BYTES.findall(block) if len(run) > 3)
        if invalid <= valid:
            return "utf-8"
        # Western text has an accent here and there; other scripts are high bytes from end to end.
        if runs > invalid / 2:
            raise BodebError(
                f"{self.name} is neither UTF-8, UTF-16 nor Windows-1252. Save it as UTF-8, or name its "
                "encoding with --encoding, such as cp1251, gb18030 or shift_jis."
            )
        return "windows-1252"

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """The decoded stream, with every kind of line end as a newline."""
        forgiving = not self.given_encoding and self.encoding in ("utf-8", "windows-1252")
        try:
            with io.TextIOWrapper(
                self.open(), self.encoding, "bodeb-windows-1252" if forgiving else "strict"
            ) as stream:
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
                    raise too_long(self.name, number)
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


def sha256_of(stream: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := stream.read(_BLOCK):
        digest.update(block)
    return digest.hexdigest()


def too_long(name: str, line: int) -> BodebError:
    return BodebError(
        f"{name}, line {line}: a record is over the limit of {RECORD_CHARACTERS:,} characters. "
        "Divide it into shorter conversations."
    )
