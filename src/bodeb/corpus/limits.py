"""How much input is accepted. Each limit is far above real corpora; docs/corpora.md lists them."""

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
