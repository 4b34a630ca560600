"""A baseline as the subject of a run: its preset under the user's flags, its vocabulary and its phases."""

from pathlib import Path
from typing import Any

import torch

from bodeb.corpus import Corpus
from bodeb.models import pretrained
from bodeb.models.baselines import class_of
from bodeb.models.baselines.base import Shape
from bodeb.models.baselines.settings import BaselineSettings
from bodeb.models.baselines.vocabulary import corpus_tokenizer
from bodeb.models.folder import ModelCard, read_card
from bodeb.models.methods import METHODS
from bodeb.models.processes import Processes
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed
from bodeb.support.settings import Settings
from bodeb.support.terminal import log
from bodeb.training.baseline_learner import PRETRAINING, BaselineLearner
from bodeb.training.hardware import Hardware
from bodeb.training.learner import set_dropout
from bodeb.training.progress import Phase
from bodeb.training.settings import TrainingSettings
from bodeb.training.subject import StartingModel
from bodeb.training.tokens import TokenStore
from bodeb.training.trainee import Trainee

# Once there are weights, these cannot change.
_BUILT_IN = ("size", "width", "vocabulary", "vocabulary_size", "variant")


def _given(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(exclude_unset=True, exclude_none=True)


def _inherited(card: ModelCard, base: str, given: dict[str, Any]) -> dict[str, Any]:
    kept = {key: card.settings[key] for key in _BUILT_IN if key in card.settings}
    for key in (key for key in kept if given.get(key, kept[key]) != kept[key]):
        raise BodebError(
            f"{base}: its --{key.replace('_', '-')} is {kept[key]}, and cannot become {given[key]}. "
            "Leave out that flag or --base."
        )
    return kept | {"pretraining": 0.0, "context_limit": card.context_limit}


class BaselineSubject:
    def __init__(self, settings: TrainingSettings, own: BaselineSettings) -> None:
        self._method, self._class = METHODS[settings.method], class_of(settings.method)
        given = _given(settings) | _given(own)
        card = read_card(Path(settings.base))
        self._earlier = card if card and card.method == settings.method else None
        chosen = (_inherited(self._earlier, settings.base, given) if self._earlier else {}) | given
        chosen = self._class.presets[chosen.get("size", own.size)].flags | chosen | {"rendering": "eos"}
        if "batch_tokens" in given and "batch_replies" not in given:
            del chosen["batch_replies"]
        if self._method.from_scratch:
            chosen = {"weight_decay": 0.0, "dtype": "float32"} | chosen
            if not self._earlier and chosen.pop("base", None):
                log.warning("%s starts from nothing, so --base is not used.", settings.method)
            chosen.setdefault("base", "")

        self._own = BaselineSettings(**{key: chosen[key] for key in self._method.takes if key in chosen})
        self.own_settings = self._own.model_dump(mode="json", include=set(self._method.takes))
        self.settings = TrainingSettings.taken_from(chosen).filled()
        self.phases = [Phase(name=self._class.phase, keeps_last=self._class.phase == "adversarial")]
        if self._own.pretraining:
            self.phases.insert(0, Phase(name=PRETRAINING, until=self._own.pretraining))
        self.decoding, self.shuffles_replies = self._class.decoding, not self._class.shares_contexts

    def open(self, corpus: Corpus, system: str | None) -> tuple[Any, int]:
        settings, own = self.settings, self._own
        if not self._method.from_scratch:
            self._base = StartingModel(settings)
            return self._base.tokenizer, self._base.limit
        assert own.vocabulary_size and settings.context_limit
        if self._earlier:
            tokenizer = pretrained.load_tokenizer(settings.base)
        else:
            tokenizer = corpus_tokenizer(corpus, own.vocabulary, own.vocabulary_size, system)
        self._vocabulary_size = len(tokenizer)
        return tokenizer, settings.context_limit

    def _preset_shape(self) -> Shape:
        shape, width = self._class.presets[self._own.size].shape, self._own.width
        if not width:
            return shape
        scale = width / shape.widths["embedding"]  # in fours, for the attention heads
        widths = {name: 4 * max(1, round(size * scale / 4)) for name, size in shape.widths.items()}
        return shape.model_copy(update={"widths": widths})

    def trainee(self, store: TokenStore, processes: Processes, hardware: Hardware) -> Trainee:
        settings = self.settings
        earlier = self._class.open(Path(settings.base), self._earlier) if self._earlier else None
        shape = earlier.shape if earlier else self._preset_shape()
        build: Any = self._class
        if self._method.from_scratch:
            dropout = shape.dropout if settings.dropout is None else settings.dropout
            torch.manual_seed(derive_seed("initial weights", settings.seed))
            network = build(
                shape.model_copy(update={"vocabulary": self._vocabulary_size, "dropout": dropout}), self._own
            )
            network.start_as_unigram_model(torch.from_numpy(store.counts(self._vocabulary_size)))
        else:
            stock = self._base.load(None, store, processes, hardware)
            if settings.dropout is not None:
                set_dropout(stock, settings.dropout)
            network = build(shape, self._own, stock, self._base.tokenizer.eos_token_id)
        if earlier:
            network.load_state_dict(earlier.state_dict())
        count = sum(parameter.numel() for parameter in network.parameters())
        log.info("%s at --size %s has %s parameters.", settings.method, self._own.size, f"{count:,}")
        return BaselineLearner(network, settings, processes, hardware)
