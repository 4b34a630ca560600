"""What a run trains: its settings, text and network. This file has the causal language models."""

from typing import Any, Protocol

import torch
from transformers import AutoModelForCausalLM

from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import Corpus
from bodeb.models import pretrained
from bodeb.models.processes import Processes
from bodeb.support.seeds import derive_seed
from bodeb.training import memory
from bodeb.training.hardware import Hardware
from bodeb.training.learner import Learner
from bodeb.training.progress import Phase
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import TokenStore
from bodeb.training.trainee import Trainee


class Subject(Protocol):
    settings: TrainingSettings
    """With the method's defaults filled in."""
    own_settings: dict[str, Any]
    """The method's other flags, for the card."""
    phases: list[Phase]
    decoding: dict[str, Any]
    shuffles_replies: bool
    """Whether `--batch-replies` draws replies one by one, and not dialogue by dialogue."""

    def open(self, corpus: Corpus, system: str | None) -> tuple[Any, int]:
        """The tokenizer and the context limit. It loads no weights."""

    def trainee(self, store: TokenStore, processes: Processes, hardware: Hardware) -> Trainee: ...


class StartingModel:
    """The causal language model that `--base` and `--scratch` describe."""

    def __init__(self, settings: TrainingSettings) -> None:
        self._settings = settings
        self.tokenizer = pretrained.load_tokenizer(settings.base)
        if settings.scratch:
            self.config = pretrained.scratch_config(settings.scratch, self.tokenizer, settings.context_limit)
        else:
            self.config = pretrained.load_config(settings.base)
        self.limit = pretrained.choose_context_limit(self.config, settings.context_limit)

    def load(
        self, bayes: BayesSettings | None, store: TokenStore, processes: Processes, hardware: Hardware
    ) -> Any:
        settings = self._settings
        longest = int(store.lengths.max()) if settings.regime == "dialogues" else self.limit
        shards = processes.count if processes.shards else 1
        memory.check_fit(self.config, settings, bayes, hardware, longest, shards)
        torch.manual_seed(derive_seed("initial weights", settings.seed))
        if settings.scratch:
            return AutoModelForCausalLM.from_config(self.config, dtype=torch.float32)
        # Only frozen weights may be held in half precision.
        return pretrained.load_network(settings.base, hardware.dtype if settings.lora_rank else torch.float32)


class LanguageModelSubject:
    def __init__(self, settings: TrainingSettings, bayes: BayesSettings | None) -> None:
        self.settings, self._bayes = settings.filled(), bayes
        self.own_settings = bayes.model_dump(mode="json") if bayes else {}
        self.phases, self.shuffles_replies = [Phase()], False
        self.decoding: dict[str, Any] = {}

    def open(self, corpus: Corpus, system: str | None) -> tuple[Any, int]:
        self._base = StartingModel(self.settings)
        return self._base.tokenizer, self._base.limit

    def trainee(self, store: TokenStore, processes: Processes, hardware: Hardware) -> Trainee:
        stock = self._base.load(self._bayes, store, processes, hardware)
        weight = kl_weight(self._bayes, self.settings, store)
        return Learner(stock, self.settings, self._bayes, processes, hardware, weight)


def kl_weight(bayes: BayesSettings | None, settings: TrainingSettings, store: TokenStore) -> float:
    """What multiplies the KL in a loss that holds the NLL of one token."""
    if bayes is None:
        return 0.0
    if bayes.kl_scaling == "elbo":  # equation 3, divided through by the number of scored tokens
        return bayes.kl_weight / (
            store.scored_tokens if settings.regime == "dialogues" else store.total_tokens
        )
    usual_replies = settings.batch_tokens * int(store.replies.sum()) / store.total_tokens
    return bayes.kl_weight / (settings.batch_replies or max(1.0, usual_replies))
