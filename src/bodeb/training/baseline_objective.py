"""A baseline's objective: its own losses, on dialogues read as turns."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from bodeb.baselines.base import Baseline, Losses
from bodeb.baselines.batch import Batch, History
from bodeb.baselines.bound import Bound, bound
from bodeb.models.folder import ModelCard
from bodeb.support.seeds import derive_seed
from bodeb.training.batches import micro_batches, single_replies
from bodeb.training.hardware import Hardware
from bodeb.training.objective import Measures, Objective, Stage
from bodeb.training.progress import PRETRAINING, Validation
from bodeb.training.tokens import Sequence, reply_starts

# Burda et al.'s threshold on the variance of a unit's posterior mean.
_ACTIVE_UNIT = 0.01
# In nats a reply. A fair choice between two replies takes 0.69.
_COLLAPSED_KL, _UNUSED_CONTEXT = 0.1, 0.1


def with_other_contexts(sequences: list[Sequence], ends: set[int]) -> list[Sequence]:
    """Each reply after the context of the reply half the sample away, and no longer than the longest was."""
    singles = [one for whole in sequences for one in single_replies(whole, ends)]
    longest, half, swapped = max(len(one.ids) for one in singles), len(singles) // 2, []
    for own, other in zip(singles, singles[half:] + singles[:half], strict=True):
        reply = own.ids[own.scored]
        context = other.ids[~other.scored][len(reply) - longest :]
        ids = np.concatenate([context, reply])
        swapped.append(Sequence(ids, np.arange(len(ids)) >= len(context)))
    return swapped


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

    def rate_of(self, parameter: str, rate: float) -> float:
        return self.module.rate_of(parameter, rate)

    def _bounds(self, passes: list[Batch]) -> list[Bound]:
        torch.manual_seed(derive_seed("validation"))
        with self._hardware.arithmetic():
            return [bound(self.module, batch, self.module.settings.importance_samples) for batch in passes]

    def validate(self, sequences: list[Sequence], phase: str | None) -> Measures:
        """The NLL, and what the right context saves a reply. With a latent, the NLL is the importance-weighted
        bound, and there are also the KL of one reply and the units in use."""
        network = self.module.eval()
        network.pretraining = phase == PRETRAINING
        passes = self.passes(sequences)
        bounds = self._bounds(passes)
        nll = torch.cat([one.nll for one in bounds])
        measures = {"nll": passes[0].per_token(nll).item()}
        if len(sequences) > 1:  # else there is no other dialogue to take contexts from
            misled = self._bounds(self.passes(with_other_contexts(sequences, {network.end})))
            measures["context_gain"] = (torch.cat([one.nll for one in misled]).mean() - nll.mean()).item()
        if kls := [one.kl for one in bounds if one.kl is not None]:
            shifts = torch.cat([one.shifts for one in bounds if one.shifts is not None])
            measures["kl"] = torch.cat(kls).mean().item()
            measures["active_units"] = (shifts.var(0, correction=0) > _ACTIVE_UNIT).sum().item()
        # Every process must act on the very same numbers.
        agreed = self._hardware.summed(*(value * self._hardware.is_main for value in measures.values()))
        return dict(zip(measures, agreed, strict=True))

    def faults(self, kept: Validation) -> Iterator[str]:
        measures = kept.model_dump()
        if kept.kl is not None and (kept.kl < _COLLAPSED_KL or not measures["active_units"]):
            yield (
                f"the latent has collapsed (KL {kept.kl:.2g} nats a reply, {measures['active_units']:.0f} active "
                "units), so its draws hardly change a reply. Train for longer, or lower --latent-kl-weight."
            )
        if (gain := measures.get("context_gain", _UNUSED_CONTEXT)) < _UNUSED_CONTEXT:
            yield (
                f"the model hardly uses its context: another dialogue's costs a reply {gain:.2f} nats. "
                "Train for longer, or on more dialogues."
            )

    def stored_weights(self, folder: Path, card: ModelCard) -> dict[str, torch.Tensor]:
        return self.module.open(folder, card).state_dict()

    def save(self, folder: Path) -> None:
        if self._hardware.is_main:
            self.module.save(folder)
