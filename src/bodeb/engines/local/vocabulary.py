"""What the engine knows of text."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Vocabulary:
    """The masks are (vocabulary,)."""

    ends: frozenset[int]
    visible: Tensor
    """Tokens that show something."""
    unfit_to_open: Tensor
    """Barred until a visible token has come, so that no reply is empty."""

    @staticmethod
    def of(token_texts: list[str], ends: set[int], size: int, device: torch.device) -> "Vocabulary":
        texts = (token_texts + [""] * size)[:size]  # heads are often padded past the tokenizer
        visible = torch.tensor([bool(text.strip()) for text in texts])
        # A lone space may open: some tokenizers need one before a digit.
        unfit = torch.tensor([not text or (text.isspace() and text != " ") for text in texts])
        unfit[[end for end in ends if end < size]] = True
        return Vocabulary(frozenset(ends), visible.to(device), unfit.to(device))
