"""Text that can be encoded and tokenised."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")


def encodable(text: str) -> str:
    """Half of an emoji, as cutting a JSON string short leaves, becomes the replacement character."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
