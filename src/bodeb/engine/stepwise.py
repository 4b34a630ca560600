"""The general runner: one token a row at a time, each row with a decoder of its own, for any method."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from bodeb.engine.decoder import Decoder
from bodeb.engine.guidance import Repeats, guided
from bodeb.engine.rows import Odds, Row
from bodeb.engine.sampling import Sampler, Vocabulary, table_offsets
from bodeb.models.protocol import Stepper


@dataclass
class _State:
    offsets: list[int]
    repeats: Repeats | None
    has_spoken: bool = False


class StepwiseRunner:
    prefill_tokens = 1024

    def __init__(self, stepper: Stepper, vocabulary: Vocabulary) -> None:
        self._stepper, self._vocabulary = stepper, vocabulary
        self._ends = self._tensor([end for end in sorted(vocabulary.ends) if end < len(vocabulary.visible)])
        self._states: dict[Row, _State] = {}

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._vocabulary.visible.device)

    def advance(self, running: list[Row], fresh: list[Row]) -> list[list[int]]:
        self._states = {row: self._states[row] for row in running} | {row: self._start(row) for row in fresh}
        lines = [[line for row in rows for line in (row.line, row.bare) if line] for rows in (running, fresh)]
        logits = self._stepper.logits(*lines)
        places = {line: place for place, line in enumerate(lines[0] + lines[1])}
        groups: defaultdict[tuple[Decoder, bool], list[Row]] = defaultdict(list)
        for row in self._states:
            groups[row.request.decoder, row.bare is None].append(row)
        chosen: dict[Row, int] = {}
        for (decoder, _), rows in groups.items():
            own = logits if len(rows) == len(logits) else logits[[places[row.line] for row in rows]]
            bare = [places[row.bare] for row in rows if row.bare]
            tokens = self._choose(rows, decoder, own.float(), logits[bare].float() if bare else None)
            chosen.update(zip(rows, tokens, strict=True))
        return [[chosen[row]] for row in self._states]

    def _start(self, row: Row) -> _State:
        request = row.request
        repeats = Repeats(request.prompt, self._vocabulary.ends) if request.decoder.repeat_penalty else None
        return _State(table_offsets(row.sampling_seed, request.max_new_tokens).tolist(), repeats)

    def _choose(self, rows: list[Row], decoder: Decoder, logits: Tensor, bare: Tensor | None) -> list[int]:
        states = [self._states[row] for row in rows]
        has_spoken = self._tensor([state.has_spoken for state in states]).bool()
        reported = any(row.request.alternatives is not None for row in rows)
        log_q = None if bare is None else bare.log_softmax(1)
        log_p = logits.log_softmax(1) if reported or decoder.is_guided or bare is not None else logits
        if decoder.is_guided:
            repeats = [state.repeats.sizes() if state.repeats else {} for state in states]
            # Barred first, or a barred token could be the only plausible one.
            allowed = self._vocabulary.barred(logits.copy_(log_p), has_spoken)
            logits = guided(allowed, log_q, repeats, self._ends, decoder)
        offsets = [state.offsets[len(row.line.tokens)] for row, state in zip(rows, states, strict=True)]
        tokens, has_spoken = Sampler(self._vocabulary, decoder)(logits, has_spoken, self._tensor(offsets))
        chosen = tokens.tolist()
        for state, token, spoken in zip(states, chosen, has_spoken.tolist(), strict=True):
            state.has_spoken = spoken
            if state.repeats:
                state.repeats.append(token)
        if log_q is not None:
            both = torch.cat([log_p.gather(1, tokens[:, None]), log_q.gather(1, tokens[:, None])], 1)
            for row, (p, q) in zip(rows, both.tolist(), strict=True):
                row.log_p, row.log_q = row.log_p + p, row.log_q + q
        for at, row in enumerate(rows if reported else ()):
            if row.request.alternatives is not None:
                values, ids = log_p[at].topk(min(row.request.alternatives, log_p.shape[1]))
                likeliest = list(zip(ids.tolist(), values.tolist(), strict=True))
                row.odds.append(Odds(float(log_p[at, chosen[at]]), likeliest))
        return chosen
