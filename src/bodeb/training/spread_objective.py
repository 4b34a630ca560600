"""The objective of `--method spread`: even odds where the replies of a set part, under a nearly greedy sampler.

A token at such a fork is scored at a low temperature, and among the likeliest alone. To give each reply its share
there, the model must turn its thermostat up. Everywhere else it is left as sharp as it was.
"""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from bodeb.baselines.base import Losses
from bodeb.training.language_objective import LanguageObjective
from bodeb.training.loss import laid_out
from bodeb.training.objective import Measures, Stage
from bodeb.training.rehearsal import Recollection, drift
from bodeb.training.thermostat import fit_thermostat
from bodeb.training.tokens import Sequence

COLDEST, WIDE_FORK = 0.15, 6
"""A narrower fork is scored less coldly. Two names often begin alike by chance, and heat within a name garbles it."""
_RIVALS = 24


def _choices(sequences: list[Sequence]) -> Iterator[tuple[bytes, int]]:
    """Each scored token, after all that precedes it."""
    for each in sequences:
        for at in each.scored.nonzero()[0]:
            yield each.ids[:at].tobytes(), int(each.ids[at])


def _temperatures(sequences: list[Sequence]) -> dict[bytes, float]:
    """For each beginning: 1 if it goes on in one way, and down to `COLDEST` with more."""
    following: defaultdict[bytes, set[int]] = defaultdict(set)
    for beginning, token in _choices(sequences):
        following[beginning].add(token)
    return {key: COLDEST ** min((len(ways) - 1) / (WIDE_FORK - 1), 1) for key, ways in following.items()}


class SpreadObjective(LanguageObjective):
    """Forks are found in a whole update, as its passes may divide a set."""

    as_tree = True

    def _start_adapters(self) -> None:
        fit_thermostat(self.network)

    def losses(self, sequences: list[Sequence], stage: Stage) -> Iterator[Losses]:
        self._temperatures = _temperatures(sequences)
        return super().losses(sequences, stage)

    def validate(self, sequences: list[Sequence], phase: str | None) -> Measures:
        self._temperatures = _temperatures(sequences)
        return super().validate(sequences, phase)

    def _nll_and_drift(
        self, sequences: list[Sequence], memories: list[Recollection]
    ) -> tuple[Tensor, Tensor | float]:
        inputs, lengths, _, scored = laid_out([*sequences, *(each.sequence for each in memories)])
        device = self._hardware.device
        with self._hardware.arithmetic():
            logits = self._prepared(inputs.to(device), lengths, scored.nonzero()[:, 0].to(device)).float()
        choices = list(_choices(sequences))
        logits, remembered = logits.tensor_split([len(choices)])
        targets = torch.tensor([[token] for _, token in choices], device=device)
        temperatures = logits.new_tensor([[self._temperatures[beginning]] for beginning, _ in choices])
        rivals = logits.detach().scatter(1, targets, -torch.inf).topk(_RIVALS).indices
        scores = logits.gather(1, torch.cat([targets, rivals], 1)) / temperatures
        return -scores.log_softmax(1)[:, 0].sum(), drift(remembered, memories) if memories else 0.0
