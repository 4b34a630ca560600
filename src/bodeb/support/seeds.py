"""Seeds derived from names, so that nothing depends on global random state or on the order of work."""

import hashlib
import json


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that is the same for the same JSON-serialisable parts, on any machine."""
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1
