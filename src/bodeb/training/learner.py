"""A network, its posterior and its optimiser: one update, one validation, and what to save."""

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from bodeb.bayes.placement import find_sites
from bodeb.bayes.posterior import RHO_SUFFIX, AdapterPosterior, LearnedPosterior, Posterior
from bodeb.bayes.settings import BayesSettings
from bodeb.models.folder import SCALES
from bodeb.models.methods import METHODS
from bodeb.models.network import Network
from bodeb.models.processes import Processes, gather, placed_like
from bodeb.support.networks import quietly
from bodeb.support.seeds import derive_seed
from bodeb.training.adapters import Adapters
from bodeb.training.batches import micro_batches
from bodeb.training.hardware import Hardware
from bodeb.training.loss import summed_nll
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import Sequence
from bodeb.training.trainee import Measures, Stage

_MAX_GRADIENT_NORM = 1.0
_MOMENTS = ("exp_avg", "exp_avg_sq")


def scored_tokens(sequences: list[Sequence]) -> int:
    return sum(int(sequence.scored.sum()) for sequence in sequences)


def set_dropout(stock: Any, rate: float) -> None:
    for module in stock.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
        for name in ("attention_dropout", "hidden_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, rate)


class Learner:
    def __init__(
        self,
        stock: Any,
        settings: TrainingSettings,
        bayes: BayesSettings | None,
        processes: Processes,
        hardware: Hardware | None = None,
        kl_weight: float = 0.0,
    ) -> None:
        self._seed, self._processes, self._kl_weight = settings.seed, processes, kl_weight
        self._hardware = hardware or Hardware.of(settings, processes.device)
        if settings.dropout is not None:
            set_dropout(stock, settings.dropout)
        if settings.activation_checkpointing:
            stock.activation_checkpointing_enable()
        self.network = Network(stock.to(processes.device))
        sites = find_sites(stock, bayes, settings.seed) if bayes else []
        self._adapters = Adapters(stock, settings.lora_rank) if settings.lora_rank else None
        self.posterior: Posterior | None = None
        if bayes and (prior := METHODS[settings.method].prior):
            self.posterior = (
                AdapterPosterior(sites, prior, bayes, self._adapters.factors)
                if self._adapters
                else LearnedPosterior(sites, prior, bayes)
            )
        self._prepared = processes.prepare(self.network)
        self.trained = {name: p for name, p in stock.named_parameters() if p.requires_grad}
        decays = {name: p.ndim > 1 and not name.endswith(RHO_SUFFIX) for name, p in self.trained.items()}
        groups = [
            {
                "params": [p for name, p in self.trained.items() if decays[name] == decayed],
                "weight_decay": decay,
            }
            for decayed, decay in ((True, settings.weight_decay), (False, 0.0))
        ]
        self._optimiser = torch.optim.AdamW(groups, fused=True)

    def _passes(self, sequences: list[Sequence]) -> list[list[Sequence]]:
        return micro_batches(
            sequences, self._hardware.micro_batch_tokens, self._processes.rank, self._processes.count
        )

    def _nll(self, sequences: list[Sequence]) -> Tensor:
        with self._hardware.arithmetic():
            return summed_nll(self._prepared, sequences, self._processes.device)

    def accumulate(self, sequences: list[Sequence], step: int, kl_weight: float) -> float:
        """Leave the gradient of (NLL a token + kl_weight * KL) on the parameters, and return the NLL."""
        self.network.train()
        self._optimiser.zero_grad()
        # Seeded afresh at every step, dropout needs no state in a checkpoint.
        torch.manual_seed(derive_seed("dropout", self._seed, step, self._processes.rank))
        scored, passes, total = scored_tokens(sequences), self._passes(sequences), []
        for number, one in enumerate(passes, 1):
            last = number == len(passes)
            if self.posterior:  # the same draw in every pass and process, and the KL in one pass of each
                self.posterior.set_draw(derive_seed("draw", self._seed, step), kl_weight * last)
            with nullcontext() if last else self._processes.accumulating(self._prepared):
                nll = self._nll(one)
                loss = nll * (self._processes.count / scored)  # processes average their gradients
                (loss + self.posterior.explicit_kl(gather) if self.posterior else loss).backward()
            total.append(nll.detach())
        return self._processes.summed(torch.stack(total).sum().item())[0] / scored

    def update(self, sequences: list[Sequence], step: int, learning_rate: float, kl_weight: float) -> float:
        """The NLL a token. If it or the gradient is not finite: NaN, and nothing changes."""
        nll = self.accumulate(sequences, step, kl_weight)
        norm = gather(nn.utils.clip_grad_norm_(self.trained.values(), _MAX_GRADIENT_NORM)).item()
        if not math.isfinite(nll + norm):
            return math.nan
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate
        self._optimiser.step()
        self._optimiser.zero_grad()
        return nll

    def learn(self, sequences: list[Sequence], stage: Stage) -> Measures:
        return {"nll": self.update(sequences, stage.step, stage.learning_rate, self._kl_weight)}

    @torch.no_grad()
    def validate(self, sequences: list[Sequence], phase: str | None = None) -> Measures:
        """The NLL a token at the posterior mean, with dropout off, and the KL in nats."""
        self.network.eval()
        total = sum(self._nll(one).item() for one in self._passes(sequences))
        if self._processes.shards:  # with no backward pass to follow, the root would stay gathered
            self._prepared.reshard()  # type: ignore[operator]
        kl = {"kl": self.posterior.kl(gather)} if self.posterior else {}
        return {"nll": self._processes.summed(total)[0] / scored_tokens(sequences), **kl}

    def weights(self) -> dict[str, Tensor]:
        return {name: gather(p.detach()).cpu() for name, p in self.trained.items()}

    def moments(self) -> dict[str, Tensor]:
        held = {
            name: self._optimiser.state[p] for name, p in self.trained.items() if p in self._optimiser.state
        }
        return {f"{name}/{key}": gather(state[key]).cpu() for name, state in held.items() for key in _MOMENTS}

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor], step: int) -> None:
        for name, p in self.trained.items():
            p.copy_(placed_like(tensors[name], p))
            if f"{name}/{_MOMENTS[0]}" in tensors:
                moments = {key: placed_like(tensors[f"{name}/{key}"], p).clone() for key in _MOMENTS}
                self._optimiser.state[p] = {"step": torch.tensor(float(step), device=p.device), **moments}

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        """The mean as a plain Hugging Face model, and the scales beside it. Every process must call this."""
        stock = self.network.stock
        persistent = stock.state_dict().keys()
        tensors = [
            *stock.named_parameters(),
            *(item for item in stock.named_buffers() if item[0] in persistent),
        ]
        weights = {name: gather(t.detach()).cpu() for name, t in tensors if not name.endswith(RHO_SUFFIX)}
        if self._adapters:
            weights = self._adapters.merged(weights, gather)
        scales = self.posterior.stored_scales(gather) if self.posterior else None
        with quietly():
            stock.save_pretrained(folder, state_dict=weights, is_main_process=self._processes.is_main)
        if scales and self._processes.is_main:
            save_file({name: scale.detach() for name, scale in scales.items()}, folder / SCALES)
