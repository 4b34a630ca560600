"""How much input is accepted. Each limit is far above real corpora; docs/corpora.md lists them."""

from bodeb.support.errors import BodebError

RECORD_CHARACTERS = 16 * 2**20
"""One line, table row or JSON record."""

JSON_DEPTH = 32
ARCHIVE_DEPTH = 4
"""Archives within archives. A `.tar.gz` counts as two."""

ARCHIVE_MEMBERS = 5_000_000
EXPANSION_RATIO = 200
"""Unpacked bytes for each packed byte. Dialogue compresses 3 to 20 times."""

EXPANSION_ALLOWANCE = 256 * 2**20
"""Any archive may unpack to this many bytes, whatever its ratio."""

CONVERSATION_TURNS = 10_000
"""A script that runs on for longer with no boundary is continued as a new conversation."""


def too_long(place: str) -> BodebError:
    return BodebError(f"{place}: a record is over the limit of {RECORD_CHARACTERS:,} characters. Divide it.")


def too_deep(place: str) -> BodebError:
    return BodebError(f"{place}: nested more than {JSON_DEPTH} deep. Flatten it.")


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > (limit := max(EXPANSION_ALLOWANCE, EXPANSION_RATIO * packed)):
        raise BodebError(
            f"{name} unpacks to more than the limit of {limit:,} bytes for its size. "
            "If you trust it, unpack it yourself and pass the result."
        )
