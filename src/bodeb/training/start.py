"""What a run starts from: first its tokenizer and window, which need no weights, and then its objective."""

import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from bodeb.baselines import class_of
from bodeb.baselines.vocabulary import corpus_tokenizer
from bodeb.corpus import Corpus
from bodeb.models import pretrained
from bodeb.models.methods import METHODS, SPREAD
from bodeb.models.rendering import Renderer
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log
from bodeb.training import memory
from bodeb.training.baseline_objective import BaselineObjective
from bodeb.training.hardware import Hardware
from bodeb.training.language_objective import LanguageObjective, kl_weight
from bodeb.training.objective import Objective
from bodeb.training.rehearsal import WITHOUT_CHOICES, remember
from bodeb.training.run_settings import RunSettings
from bodeb.training.settings import TrainingSettings
from bodeb.training.spread_objective import SpreadObjective
from bodeb.training.tokens import TokenStore


def tokenizer_and_limit(run: RunSettings, corpus: Corpus, system: str | None) -> tuple[Any, int]:
    settings, own = run.training, run.baseline
    if not METHODS[settings.method].from_scratch:
        tokenizer = pretrained.load_tokenizer(settings.base)
        return tokenizer, pretrained.choose_context_limit(
            _config(settings, tokenizer), settings.context_limit
        )
    assert own and own.vocabulary_size and settings.context_limit
    if run.continues:
        return pretrained.load_tokenizer(settings.base), settings.context_limit
    return corpus_tokenizer(corpus, own.vocabulary, own.vocabulary_size, system), settings.context_limit


def objective_of(
    run: RunSettings,
    tokenizer: Any,
    limit: int,
    store: TokenStore,
    hardware: Hardware,
    rehearsing: Renderer | None = None,
) -> Objective:
    settings, own = run.training, run.baseline
    if not own:
        stock = _language_model(run, tokenizer, limit, store, hardware)
        weight = kl_weight(run.bayes, settings, store) if run.bayes else 0.0
        memories, spreads = None, settings.method == SPREAD
        # If only the sets had the persona, the model would learn to choose at random whenever it sees it.
        asked = (WITHOUT_CHOICES, settings.system) if spreads else ()
        if rehearsing:
            with hardware.arithmetic():
                memories = remember(
                    stock.to(hardware.device), rehearsing, limit, _most_updates(settings, hardware), *asked
                )
        return (SpreadObjective if spreads else LanguageObjective)(
            stock, settings, run.bayes, hardware, weight, memories
        )
    kind: Any = class_of(settings.method)
    earlier = kind.open(Path(settings.base), run.continues) if run.continues else None
    shape = earlier.shape if earlier else kind.presets[own.size].shape.at_width(own.width)
    if METHODS[settings.method].from_scratch:
        dropout = shape.dropout if settings.dropout is None else settings.dropout
        torch.manual_seed(derive_seed("initial weights", settings.seed))
        network = kind(shape.model_copy(update={"vocabulary": len(tokenizer), "dropout": dropout}), own)
    else:
        stock = _language_model(run, tokenizer, limit, store, hardware)
        network = kind(shape, own, stock, tokenizer.eos_token_id)
    counts = torch.from_numpy(store.counts(network.shape.vocabulary)) + 1
    network.start_from_frequencies(counts / counts.sum())
    if earlier:
        network.load_state_dict(earlier.state_dict())
    count = sum(parameter.numel() for parameter in network.parameters())
    log.info("%s at --size %s has %s parameters.", settings.method, own.size, f"{count:,}")
    return BaselineObjective(network, hardware)


def _most_updates(settings: TrainingSettings, hardware: Hardware) -> float:
    """To rehearse in. On a CPU a short run goes through fewer requests more often, to spare its minutes."""
    in_time = settings.minutes and hardware.device.type == "cpu" and 4 * settings.minutes
    return min(settings.max_steps or math.inf, in_time or math.inf)


def _config(settings: TrainingSettings, tokenizer: Any) -> Any:
    if settings.scratch:
        return pretrained.scratch_config(settings.scratch, tokenizer, settings.context_limit)
    return pretrained.load_config(settings.base)


def _language_model(
    run: RunSettings, tokenizer: Any, limit: int, store: TokenStore, hardware: Hardware
) -> Any:
    settings, config = run.training, _config(run.training, tokenizer)
    longest = int(store.lengths.max()) if settings.regime == "dialogues" else limit
    memory.check_fit(config, settings, run.bayes, hardware, longest)
    torch.manual_seed(derive_seed("initial weights", settings.seed))
    if settings.scratch:
        stock = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    else:  # only frozen weights may be held in half precision
        stock = pretrained.load_network(
            settings.base, hardware.dtype if settings.lora_rank else torch.float32
        )
    if settings.dropout is not None:
        set_dropout(stock, settings.dropout)
    return stock


def set_dropout(stock: Any, rate: float) -> None:
    for module in stock.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = rate
        for name in ("attention_dropout", "hidden_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, rate)
