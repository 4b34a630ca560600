"""The default decoder as a logits processor, for the `generate` of a stock transformers model.

transformers runs the network. The engine's sampler reads each step's scores, and only the token that it chooses is
left, so greedy search and sampling give the same reply. Rows with the same prompt are siblings.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import dropwhile
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessor

from bodeb.engine.decoder import choose_decoder
from bodeb.engine.request import Row
from bodeb.engine.settings import DecodingSettings
from bodeb.models.protocol import Line
from bodeb.models.rendering import Conversation, Renderer
from bodeb.replying.loading import replier_beside
from bodeb.replying.messages import Prompt
from bodeb.support.errors import BodebError

_MARK = "zqxj"


def _between(text: str, markup: list[str]) -> list[str] | None:
    """The contents that give `text` when set between the pieces of markup."""
    if not (text.startswith(markup[0]) and text.endswith(markup[-1])):
        return None
    rest, contents = text.removeprefix(markup[0]).removesuffix(markup[-1]), []
    for piece in markup[1:-1]:
        content, found, rest = rest.partition(piece)
        if not found:
            return None
        contents.append(content)
    return [*contents, rest]


def read_prompt(renderer: Renderer, ids: list[int]) -> Prompt:
    """The conversation that renders to these ids, as the decoder treats each speaker's words differently."""
    text, ends = "".join(renderer.pieces(ids)), sum(token in renderer.separators for token in ids)
    for turns in range(2 * ends + 1, 0, -1):  # some templates close only the assistant's turns
        for system in ("", _MARK):
            (shape,) = renderer.render([Conversation([_MARK] * turns, system, awaits_reply=True)])
            if contents := _between(text, "".join(renderer.pieces(shape.ids.tolist())).split(_MARK)):
                found = Conversation(contents[bool(system) :], system and contents[0], awaits_reply=True)
                if renderer.render([found])[0].ids.tolist() == ids:
                    return Prompt(found.turns, found.system)
    return Prompt([renderer.decode(ids)], raw=ids)


class VariedDecoding(LogitsProcessor):
    """It can be used for one `generate` after another, in one thread."""

    def __init__(self, model: Any, tokenizer: Any, variety: float, seed: int | None) -> None:
        self._replier = replier = replier_beside(model, tokenizer)
        self._settings = DecodingSettings(
            confidence=False, variety=variety, seed=seed or 0, max_new_tokens=replier.context_limit
        )
        self._decoder = replace(choose_decoder(self._settings, replier.card), noise=0.0, candidates=1)
        self._is_seeded, self._pad = seed is not None, tokenizer.pad_token_id
        declared = model.generation_config.eos_token_id
        declared = tokenizer.eos_token_id if declared is None else declared
        self._ends: list[int] = declared if isinstance(declared, list) else [declared]
        self._rows: list[Row] = []
        self._expected: list[list[int]] = []
        """What transformers will send next, if it is still in the same call."""

    @torch.inference_mode()
    def _next_tokens(self, ids: list[list[int]], scores: Tensor) -> list[int]:
        if not self._goes_on(ids):
            self._begin(ids)
        running = {row: own for row, own in zip(self._rows, scores, strict=True) if not row.finish_reason}
        logits = self._without_context([row.bare for row in running if row.bare])
        sampler = self._replier.scheduler.sampler
        logits |= {row.line: own.to(sampler.vocabulary.visible.device) for row, own in running.items()}
        sampler.extend(list(running), logits)
        ends = scores[:, self._ends].argmax(1).tolist()
        return [
            row.tokens[-1] if row in running and row.finish_reason != "stop" else self._ends[end]
            for row, end in zip(self._rows, ends, strict=True)
        ]

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        ids = input_ids.tolist()
        tokens = self._next_tokens(ids, scores)
        self._expected = [[*before, token] for before, token in zip(ids, tokens, strict=True)]
        chosen = torch.tensor(tokens, device=scores.device)[:, None]
        return torch.full_like(scores, -torch.inf).scatter_(1, chosen, 0.0)

    def _goes_on(self, ids: list[list[int]]) -> bool:
        """A row that transformers has stopped gets padding in place of our token, so one match is enough."""
        return [row[:-1] for row in ids] == [row[:-1] for row in self._expected] and any(
            sent == expected and row.finish_reason != "stop"
            for sent, expected, row in zip(ids, self._expected, self._rows, strict=True)
        )

    def _begin(self, ids: list[list[int]]) -> None:
        replier, scheduler = self._replier, self._replier.scheduler
        for row in self._rows:
            scheduler.sampler.forget(row)
            if row.bare:
                scheduler.runner.release(row.bare)
        self._rows, self._expected = [], []
        places: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for at, sent in enumerate(ids):
            places[tuple(dropwhile(lambda token: token == self._pad, sent))].append(at)
        seed = {} if self._is_seeded else {"seed": int(torch.randint(1 << 31, ()))}
        settings, rows = self._settings.model_copy(update=seed), dict[int, Row]()
        for prompt, own in places.items():
            siblings = replace(read_prompt(replier.renderer, list(prompt)), draws=range(len(own)))
            request = replier.submit(siblings, settings, self._decoder).request
            rows |= {at: row for at, (row,) in zip(own, request.siblings, strict=True)}
            scheduler.waiting.clear()  # transformers runs these rows
            replier.tickets.clear()
        if not scheduler.runner.admit([row.bare for row in rows.values() if row.bare]):
            raise BodebError("there is too little memory for so many replies at once. Send fewer.")
        self._rows = [rows[at] for at in range(len(ids))]

    def _without_context(self, lines: list[Line]) -> dict[Line, Tensor]:
        """Contrast needs these logits too."""
        found: dict[Line, Tensor] = {}
        while len(found) < len(lines):
            found = self._replier.scheduler.runner.advance(lines)
        return found
