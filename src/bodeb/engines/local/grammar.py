"""JSON to a schema, by llguidance: at each step, the tokens that would break the schema are barred."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from bodeb.engines.local.request import Grammar
from bodeb.engines.local.vocabulary import Vocabulary
from bodeb.models.rendering import Renderer
from bodeb.support.errors import BodebError

# Given free whitespace, a small model may write nothing else.
_ONE_LINE: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammars:
    def __init__(self, renderer: Renderer, vocabulary: Vocabulary) -> None:
        size, end = len(vocabulary.visible), min(renderer.separators)
        self._tokenizer = LLTokenizer(renderer.tokenizer_json, n_vocab=size, eos_token=end)

    def of(self, schema: Mapping[str, Any]) -> Callable[[], Grammar]:
        source = LLMatcher.grammar_from_json_schema(json.dumps(schema), defaults=_ONE_LINE)
        if fault := LLMatcher.validate_grammar(source, self._tokenizer):
            raise BodebError(f"the schema cannot be used ({fault.splitlines()[0]}). Simplify it.")
        return lambda: _Matching(LLMatcher(self._tokenizer, source, log_level=0))


class _Matching:
    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher, self._read = matcher, 0

    def __call__(self, tokens: list[int], logits: Tensor) -> None:
        self._matcher.consume_tokens(tokens[self._read :])
        self._read = len(tokens)
        bits = np.unpackbits(np.frombuffer(self._matcher.compute_bitmask(), np.uint8), bitorder="little")
        logits.masked_fill_(torch.from_numpy(bits[: len(logits)] == 0).to(logits.device), -torch.inf)
