"""The one trainer: an objective's gradients, the optimiser that follows them, and the state of both."""

import math

import torch
from torch import Tensor, nn

from bodeb.baselines.base import DISCRIMINATOR, GENERATOR, MEASURES
from bodeb.bayes.posterior import RHO_SUFFIX
from bodeb.models.processes import Processes, placed_like
from bodeb.support.networks import gather
from bodeb.support.seeds import derive_seed
from bodeb.training.objective import Measures, Objective, Stage
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import Sequence

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Trainer:
    """Every process makes every call, since the tensors may be sharded."""

    def __init__(self, objective: Objective, settings: TrainingSettings, processes: Processes) -> None:
        self.objective, self._seed, self._processes = objective, settings.seed, processes
        self.trained = {name: p for name, p in objective.module.named_parameters() if p.requires_grad}
        self._peak_rate = settings.learning_rate or 1.0
        self._sides: dict[str, list[nn.Parameter]] = {}
        groups: dict[tuple[str, float, float], list[tuple[str, nn.Parameter]]] = {}
        for name, parameter in self.trained.items():
            side = DISCRIMINATOR if name.startswith(f"{DISCRIMINATOR}.") else GENERATOR
            decays = parameter.ndim > 1 and not name.endswith(RHO_SUFFIX)
            self._sides.setdefault(side, []).append(parameter)
            kind = side, settings.weight_decay * decays, objective.rate_of(name, self._peak_rate)
            groups.setdefault(kind, []).append((name, parameter))
        alike = [{"params": own, "weight_decay": decay} for (_, decay, _), own in groups.items()]
        self.optimiser = objective.optimiser(alike, fused=True)

    def accumulate(self, sequences: list[Sequence], stage: Stage) -> Measures:
        """Leave each side's gradient on its parameters. Those of a side that rests have none."""
        self.optimiser.zero_grad()
        # Seeded afresh at every step, dropout needs no state in a checkpoint.
        torch.manual_seed(derive_seed("dropout", self._seed, stage.step, self._processes.rank))
        totals: dict[str, Tensor] = {}
        for losses in self.objective.losses(sequences, stage):
            for number, (side, loss) in enumerate(losses.by_side.items(), 1):
                own = self._sides[side] if len(self._sides) > 1 else None
                loss.backward(inputs=own, retain_graph=number < len(losses.by_side))
            totals |= {
                name: totals.get(name, 0.0) + value.detach().double()
                for name, value in losses.measures.items()
            }
        if not self.objective.shares_gradients:
            self._processes.sum_gradients(list(self.trained.values()))
        # A process with no share of a small update has no measures of its own.
        summed = self._processes.summed(*(float(totals.get(name, 0.0)) for name in MEASURES))
        return {name: value for name, value in zip(MEASURES, summed, strict=True) if name in {"nll", *totals}}

    def update(self, sequences: list[Sequence], stage: Stage) -> Measures:
        """If a loss or a gradient is not finite, `nll` is NaN and nothing changes."""
        measures = self.accumulate(sequences, stage)
        norms = [
            nn.utils.clip_grad_norm_(own, self.objective.largest_gradient) for own in self._sides.values()
        ]
        if not math.isfinite(sum(measures.values()) + sum(gather(norm).item() for norm in norms)):
            return {"nll": math.nan}
        for group in self.optimiser.param_groups:
            group["lr"] = stage.learning_rate * self.objective.rate_of(
                group["param_names"][0], self._peak_rate
            )
        self.optimiser.step()
        self.optimiser.zero_grad()
        return measures

    def weights(self) -> dict[str, Tensor]:
        return {name: gather(p.detach()).cpu() for name, p in self.trained.items()}

    def moments(self) -> dict[str, Tensor]:
        """With each parameter's own step count, since a side or a latent may start late or rest."""
        return {
            f"{name}/{key}": gather(value).cpu()
            for name, p in self.trained.items()
            for key, value in self.optimiser.state.get(p, {}).items()
        }

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor], step: int) -> None:
        """From `weights`, and from `moments` where they are given."""
        for name, p in self.trained.items():
            p.copy_(placed_like(tensors[name], p))
            if f"{name}/{_MOMENTS[0]}" in tensors:
                # The first release stored no count for a language model, whose parameters never rest.
                count = torch.tensor(float(tensors.get(f"{name}/step", step)), device=p.device)
                moments = {key: placed_like(tensors[f"{name}/{key}"], p).clone() for key in _MOMENTS}
                self.optimiser.state[p] = {"step": count, **moments}
