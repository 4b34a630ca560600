"""A causal language model's objective: the NLL of a token and, with Gaussian weights, the KL of equation 3."""

from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from bodeb.baselines.base import GENERATOR, Losses
from bodeb.bayes.placement import find_sites
from bodeb.bayes.posterior import RHO_SUFFIX, AdapterPosterior, LearnedPosterior, Posterior
from bodeb.bayes.settings import BayesSettings
from bodeb.models.folder import ADAPTER, SCALES, ModelCard
from bodeb.models.methods import METHODS
from bodeb.models.network import Network
from bodeb.models.pretrained import load_network
from bodeb.models.stored_scales import open_scales
from bodeb.support.networks import gather
from bodeb.support.seeds import derive_seed
from bodeb.training.adapters import Adapters
from bodeb.training.batches import micro_batches
from bodeb.training.hardware import Hardware
from bodeb.training.loss import nll_and_logits
from bodeb.training.objective import Measures, Objective, Stage
from bodeb.training.rehearsal import Recollection, drift, due
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import Sequence, TokenStore


def scored_tokens(sequences: list[Sequence]) -> int:
    return sum(int(sequence.scored.sum()) for sequence in sequences)


def kl_weight(bayes: BayesSettings, settings: TrainingSettings, store: TokenStore) -> float:
    """What multiplies the KL in a loss that holds the NLL of one token."""
    if bayes.kl_scaling == "elbo":  # equation 3, divided through by the number of scored tokens
        tokens = store.scored_tokens if settings.regime == "dialogues" else store.total_tokens
        return bayes.kl_weight / tokens
    usual_replies = settings.batch_tokens * int(store.replies.sum()) / store.total_tokens
    return bayes.kl_weight / (settings.batch_replies or max(1.0, usual_replies))


class LanguageObjective(Objective):
    shares_gradients = True
    as_tree = False

    def __init__(
        self,
        stock: Any,
        settings: TrainingSettings,
        bayes: BayesSettings | None,
        hardware: Hardware,
        kl_weight: float = 0.0,
        memories: list[Recollection] | None = None,
    ) -> None:
        self._memories, self._rehearsal = memories or [], settings.rehearsal or 1.0
        self.module, self.kl_weight = stock, kl_weight
        self._seed, self._hardware = settings.seed, hardware
        if settings.activation_checkpointing:
            stock.activation_checkpointing_enable()
        self.network = Network(stock.to(hardware.device), as_tree=self.as_tree)
        sites = find_sites(stock, bayes, settings.seed) if bayes else []
        self._adapters = Adapters(stock, settings.lora_rank) if settings.lora_rank else None
        self._start_adapters()
        self._posterior: Posterior | None = None
        if bayes and (prior := METHODS[settings.method].prior):
            self._posterior = (
                AdapterPosterior(sites, prior, bayes, self._adapters.factors)
                if self._adapters
                else LearnedPosterior(sites, prior, bayes)
            )
        self._prepared = hardware.prepare(self.network)

    def _start_adapters(self) -> None:
        """For a method that has its own way."""

    def _passes(self, sequences: list[Sequence]) -> list[list[Sequence]]:
        hardware = self._hardware
        return micro_batches(sequences, hardware.micro_batch_tokens, hardware.rank, hardware.count)

    def _nll_and_drift(
        self, sequences: list[Sequence], memories: list[Recollection]
    ) -> tuple[Tensor, Tensor | float]:
        """In one pass, as a pass under a draw has a large cost whatever its length."""
        beside = [each.sequence for each in memories]
        with self._hardware.arithmetic():
            nll, logits = nll_and_logits(self._prepared, sequences, beside, self._hardware.device)
        return nll, drift(logits, memories) if memories else 0.0

    def losses(self, sequences: list[Sequence], stage: Stage) -> Iterator[Losses]:
        self.network.train()
        scored, passes, posterior = scored_tokens(sequences), self._passes(sequences), self._posterior
        for number, one in enumerate(passes, 1):
            last = number == len(passes)
            if posterior:  # the same draw in every pass and process, and the KL in one pass of each
                posterior.set_draw(derive_seed("draw", self._seed, stage.step), self.kl_weight * last)
            with nullcontext() if last else self._hardware.accumulating(self._prepared):
                nll, drifted = self._nll_and_drift(one, due(self._memories, stage.step) * last)
                loss = nll * (self._hardware.count / scored)  # processes average their gradients
                kl = posterior.explicit_kl() if posterior else 0.0
                yield Losses({GENERATOR: loss + kl + self._rehearsal * drifted}, {"nll": nll / scored})

    @torch.no_grad()
    def validate(self, sequences: list[Sequence], phase: str | None) -> Measures:
        """The NLL a token at the posterior mean, with dropout off; and the KL and the head's noise, in nats."""
        self.network.eval()
        posterior, summed = self._posterior, self._hardware.summed
        head = self.network.stock.get_output_embeddings()
        with ExitStack() as hooks:
            noises = hooks.enter_context(posterior.noise_on_logits(head)) if posterior else []
            total = sum(self._nll_and_drift(one, [])[0].item() for one in self._passes(sequences))
        if self._hardware.shards:  # with no backward pass to follow, the root would stay gathered
            self._prepared.reshard()  # type: ignore[operator]
        measures = {"nll": summed(total)[0] / scored_tokens(sequences)}
        if posterior:
            measures["kl"] = posterior.kl()
        if noises:
            noise, positions = summed(torch.cat(noises).sum().item(), sum(map(len, noises)))
            measures["head_noise"] = noise / positions
        return measures

    def stored_weights(self, folder: Path, card: ModelCard) -> dict[str, Tensor]:
        if self._adapters:
            return self._adapters.from_stored(folder / ADAPTER)
        stock = load_network(str(folder), torch.float32)
        if not self._posterior:
            return stock.state_dict()
        scales = load_file(open_scales(folder, card, stock).path)
        return stock.state_dict() | {
            name.removesuffix(".rho") + RHO_SUFFIX: rho for name, rho in scales.items()
        }

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        """The mean as a plain Hugging Face model, and the scales beside it."""
        stock = self.network.stock
        persistent = stock.state_dict().keys()
        buffers = [(name, buffer) for name, buffer in stock.named_buffers() if name in persistent]
        weights = {
            name: gather(tensor.detach()).cpu()
            for name, tensor in [*stock.named_parameters(), *buffers]
            if not name.endswith(RHO_SUFFIX)
        }
        if self._adapters:
            weights, factors = self._adapters.merged(weights), self._adapters.stored()
            if self._hardware.is_main:
                save_file(factors, folder / ADAPTER)
        scales = self._posterior.stored_scales() if self._posterior else None
        stock.save_pretrained(folder, state_dict=weights, is_main_process=self._hardware.is_main)
        if scales and self._hardware.is_main:
            save_file({name: scale.detach() for name, scale in scales.items()}, folder / SCALES)
