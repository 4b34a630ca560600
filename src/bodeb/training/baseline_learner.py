"""A baseline's network, with an optimiser for each of its sides."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn

from bodeb.models.baselines.base import DISCRIMINATOR, GENERATOR, MEASURES, Baseline
from bodeb.models.baselines.batch import Batch, History
from bodeb.models.baselines.bound import bound
from bodeb.models.processes import Processes
from bodeb.support.seeds import derive_seed
from bodeb.training.batches import micro_batches, single_replies
from bodeb.training.hardware import Hardware
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import Sequence, reply_starts
from bodeb.training.trainee import Measures, Stage

PRETRAINING = "pretraining"
# Burda et al.'s threshold on the variance of a unit's posterior mean.
_ACTIVE_UNIT = 0.01


class BaselineLearner:
    def __init__(
        self, network: Baseline, settings: TrainingSettings, processes: Processes, hardware: Hardware
    ) -> None:
        self.network = network.to(processes.device)
        self._seed, self._processes, self._hardware = settings.seed, processes, hardware
        self._preset = network.presets[network.settings.size]
        self.trained = dict(network.named_parameters())
        self._sides: dict[str, list[nn.Parameter]] = {}
        for name, parameter in self.trained.items():
            self._sides.setdefault(_side_of(name), []).append(parameter)
        kind = torch.optim.AdamW if self._preset.optimiser == "adam" else torch.optim.SGD
        self._optimisers = {
            side: kind(
                [
                    {"params": [p for p in own if p.ndim > 1], "weight_decay": settings.weight_decay},
                    {"params": [p for p in own if p.ndim <= 1], "weight_decay": 0.0},
                ],
                fused=True,
            )
            for side, own in self._sides.items()
        }

    def _histories(self, sequences: list[Sequence]) -> list[History]:
        end = self.network.end
        each = (
            History.of(s.ids.tolist(), end, reply_starts(s.scored, s.ids, {end}).tolist()) for s in sequences
        )
        return [history for history in each if history.cuts]

    def _passes(self, sequences: list[Sequence], rank: int, processes: int) -> list[Batch]:
        if not self.network.shares_contexts:
            sequences = [one for whole in sequences for one in single_replies(whole, {self.network.end})]
        update = self._histories(sequences)
        parts = map(
            self._histories, micro_batches(sequences, self._hardware.micro_batch_tokens, rank, processes)
        )
        return [Batch(part, self._processes.device, update) for part in parts if part]

    def _annealed(self, stage: Stage) -> float:
        share, steps = self.network.settings.annealing, self.network.annealing_steps
        if not (share and steps):
            return 1.0
        return min(1.0, max(stage.share_of_phase / share, stage.steps_in_phase / steps))

    def accumulate(self, sequences: list[Sequence], stage: Stage) -> Measures:
        """Leave each side's gradient on its parameters. Those of a side that rests have none."""
        network, processes = self.network.train(), self._processes
        network.pretraining = stage.phase == PRETRAINING
        network.zero_grad()
        torch.manual_seed(derive_seed("dropout", self._seed, stage.step, processes.rank))
        totals: dict[str, float] = {}
        for batch in self._passes(sequences, processes.rank, processes.count):
            with self._hardware.arithmetic():
                losses = network.losses(batch, self._annealed(stage))
            for number, (side, loss) in enumerate(losses.by_side.items(), 1):
                loss.backward(inputs=self._sides[side], retain_graph=number < len(losses.by_side))
            totals = {name: totals.get(name, 0.0) + value.item() for name, value in losses.measures.items()}
        return self._shared(totals) if processes.count > 1 else totals

    def _shared(self, totals: Measures) -> Measures:
        """Add up the processes' gradients and measures. DDP cannot, since it allows one backward pass."""
        parameters = list(self.trained.values())
        held = self._processes.summed(*(p.grad is not None for p in parameters))
        for parameter in (p for p, somewhere in zip(parameters, held, strict=True) if somewhere):
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            torch.distributed.all_reduce(parameter.grad)
        # A process with no share of a small update has no measures of its own.
        summed = zip(MEASURES, self._processes.summed(*(totals.get(n, 0.0) for n in MEASURES)), strict=True)
        return {name: value for name, value in summed if name in totals or name == "nll"}

    def learn(self, sequences: list[Sequence], stage: Stage) -> Measures:
        measures = self.accumulate(sequences, stage)
        norms = [nn.utils.clip_grad_norm_(own, self._preset.largest_gradient) for own in self._sides.values()]
        if not math.isfinite(sum(measures.values()) + sum(norm.item() for norm in norms)):
            return {"nll": math.nan}
        for side, optimiser in self._optimisers.items():
            for group in optimiser.param_groups:
                group["lr"] = stage.learning_rate * self.network.rate_factor(side)
            optimiser.step()
        self.network.zero_grad()
        return measures

    def validate(self, sequences: list[Sequence], phase: str | None) -> Measures:
        """With a latent: the importance-weighted bound, the KL of one reply, and the units in use."""
        network = self.network.eval()
        network.pretraining = phase == PRETRAINING
        torch.manual_seed(derive_seed("validation"))
        passes = self._passes(sequences, 0, 1)
        with self._hardware.arithmetic():
            bounds = [bound(network, batch, network.settings.importance_samples) for batch in passes]
        measures = {"nll": passes[0].per_token(torch.cat([one.nll for one in bounds])).item()}
        if kls := [one.kl for one in bounds if one.kl is not None]:
            shifts = torch.cat([one.shifts for one in bounds if one.shifts is not None])
            measures["kl"] = torch.cat(kls).mean().item()
            measures["active_units"] = (shifts.var(0, correction=0) > _ACTIVE_UNIT).sum().item()
        # Every process must act on the very same numbers.
        agreed = self._processes.summed(*(value * self._processes.is_main for value in measures.values()))
        return dict(zip(measures, agreed, strict=True))

    def weights(self) -> dict[str, Tensor]:
        return {name: p.detach().cpu() for name, p in self.trained.items()}

    def moments(self) -> dict[str, Tensor]:
        """With each parameter's own step count, since a side or a latent may start late or rest."""
        return {
            f"{name}/{key}": value.cpu()
            for name, p in self.trained.items()
            for key, value in self._optimisers[_side_of(name)].state.get(p, {}).items()
        }

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor], step: int) -> None:
        for name, parameter in self.trained.items():
            parameter.copy_(tensors[name])
        for name, _, key in (stored.partition("/") for stored in tensors if "/" in stored):
            state = self._optimisers[_side_of(name)].state[self.trained[name]]
            state[key] = tensors[f"{name}/{key}"].to(self._processes.device, copy=True)

    def save(self, folder: Path) -> None:
        if self._processes.is_main:
            folder.mkdir(parents=True, exist_ok=True)
            self.network.save(folder)


def _side_of(parameter: str) -> str:
    return DISCRIMINATOR if parameter.startswith(f"{DISCRIMINATOR}.") else GENERATOR
