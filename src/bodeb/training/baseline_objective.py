"""A baseline's objective: its own losses, on dialogues read as turns."""

from collections.abc import Iterator
from pathlib import Path

import torch

from bodeb.models.baselines.base import Baseline, Losses
from bodeb.models.baselines.batch import Batch, History
from bodeb.models.baselines.bound import bound
from bodeb.support.seeds import derive_seed
from bodeb.training.batches import micro_batches, single_replies
from bodeb.training.hardware import Hardware
from bodeb.training.objective import Measures, Objective, Stage
from bodeb.training.progress import PRETRAINING
from bodeb.training.tokens import Sequence, reply_starts

# Burda et al.'s threshold on the variance of a unit's posterior mean.
_ACTIVE_UNIT = 0.01


class BaselineObjective(Objective):
    module: Baseline

    def __init__(self, network: Baseline, hardware: Hardware) -> None:
        self.module, self._hardware = network.to(hardware.device), hardware
        preset = network.presets[network.settings.size]
        self.optimiser, self.largest_gradient = preset.optimiser, preset.largest_gradient

    def _histories(self, sequences: list[Sequence]) -> list[History]:
        end = self.module.end
        each = (
            History.of(s.ids.tolist(), end, reply_starts(s.scored, s.ids, {end}).tolist()) for s in sequences
        )
        return [history for history in each if history.cuts]

    def passes(self, sequences: list[Sequence], rank: int = 0, processes: int = 1) -> list[Batch]:
        if not self.module.shares_contexts:
            sequences = [one for whole in sequences for one in single_replies(whole, {self.module.end})]
        update = self._histories(sequences)
        parts = micro_batches(sequences, self._hardware.micro_batch_tokens, rank, processes)
        return [Batch(part, self._hardware.device, update) for part in map(self._histories, parts) if part]

    def _annealed(self, stage: Stage) -> float:
        share, steps = self.module.settings.annealing, self.module.annealing_steps
        if not (share and steps):
            return 1.0
        return min(1.0, max(stage.share_of_phase / share, stage.steps_in_phase / steps))

    def losses(self, sequences: list[Sequence], stage: Stage) -> Iterator[Losses]:
        network = self.module.train()
        network.pretraining = stage.phase == PRETRAINING
        for batch in self.passes(sequences, self._hardware.rank, self._hardware.count):
            with self._hardware.arithmetic():
                losses = network.losses(batch, self._annealed(stage))
            yield losses

    def rate_factor(self, side: str) -> float:
        return self.module.rate_factor(side)

    def validate(self, sequences: list[Sequence], phase: str | None) -> Measures:
        """With a latent: the importance-weighted bound, the KL of one reply, and the units in use."""
        network = self.module.eval()
        network.pretraining = phase == PRETRAINING
        torch.manual_seed(derive_seed("validation"))
        passes = self.passes(sequences)
        with self._hardware.arithmetic():
            bounds = [bound(network, batch, network.settings.importance_samples) for batch in passes]
        measures = {"nll": passes[0].per_token(torch.cat([one.nll for one in bounds])).item()}
        if kls := [one.kl for one in bounds if one.kl is not None]:
            shifts = torch.cat([one.shifts for one in bounds if one.shifts is not None])
            measures["kl"] = torch.cat(kls).mean().item()
            measures["active_units"] = (shifts.var(0, correction=0) > _ACTIVE_UNIT).sum().item()
        # Every process must act on the very same numbers.
        agreed = self._hardware.summed(*(value * self._hardware.is_main for value in measures.values()))
        return dict(zip(measures, agreed, strict=True))

    def save(self, folder: Path) -> None:
        if self._hardware.is_main:
            self.module.save(folder)
