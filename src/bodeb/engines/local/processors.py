"""A user's logits processors, as transformers defines them: (input_ids, scores) -> scores.

They are called once for all the rows that have the same length. Padding would be seen by any processor that counts
tokens or looks for repeats, and a reply would then depend on its neighbours.
"""

from collections import defaultdict

import torch
from torch import Tensor

from bodeb.engines.local.request import Row
from bodeb.engines.protocol import Processor
from bodeb.support.errors import BodebError


def processed(rows: list[Row], logits: Tensor) -> Tensor:
    """A copy of `logits`, (rows, vocabulary), after the processors of each row's request."""
    alike: defaultdict[tuple[int, tuple[int, ...]], list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        if row.request.asked.processors:
            alike[row.line.length, tuple(map(id, row.request.asked.processors))].append(at)
    result = logits.clone()
    for (length, _), places in alike.items():
        ids = torch.tensor([rows[at].line.ids(0, length) for at in places], device=logits.device)
        scores = logits[places]
        for processor in rows[places[0]].request.asked.processors:
            scores = _applied(processor, ids, scores)
        result[places] = scores
    return result


def _applied(processor: Processor, ids: Tensor, scores: Tensor) -> Tensor:
    name, result = getattr(processor, "__name__", type(processor).__name__), processor(ids, scores)
    if not isinstance(result, Tensor) or result.shape != scores.shape:
        got = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise BodebError(
            f"logits_processor: {name} must return scores of shape {tuple(scores.shape)}, and gave {got}."
        )
    result = result.to(scores).clamp(max=1e30)  # +inf forces a token, and would make the softmax NaN
    if not result.amax(1).isfinite().all():
        raise BodebError(f"logits_processor: {name} gave NaN, or barred every token. Leave one finite score.")
    return result
