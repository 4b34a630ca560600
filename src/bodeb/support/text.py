"""Text that can be encoded and tokenised."""

import re

REASONING = {"<think>": "</think>", "[THINK]": "[/THINK]", "<|channel>": "<channel|>"}
"""The tags around a model's reasoning."""
_SURROGATE = re.compile("[\ud800-\udfff]")


def encodable(text: str) -> str:
    """Half of an emoji, as cutting a JSON string short leaves, becomes the replacement character."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
