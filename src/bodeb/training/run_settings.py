"""The settings of a run: the user's, over those of the model that it continues, over the method's."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bodeb.baselines import class_of
from bodeb.bayes.settings import BayesSettings
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.folder import ModelCard, base_settings, read_card
from bodeb.models.methods import METHODS, baseline_settings_for, settings_for
from bodeb.models.migrations import EARLIER_DEFAULT_BASE
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log
from bodeb.training.progress import PRETRAINING, Phase
from bodeb.training.settings import TrainingSettings

# Once a baseline has weights, these cannot change.
_BUILT_IN = ("size", "width", "vocabulary", "vocabulary_size", "variant", "shortcuts")
_NOT_STORED_AT_FIRST = {"shortcuts": False}


@dataclass(frozen=True)
class RunSettings:
    training: TrainingSettings
    bayes: BayesSettings | None = None
    baseline: BaselineSettings | None = None
    continues: ModelCard | None = None
    """The card of `--base`, if that is a baseline of the same method."""
    superseded: dict[str, Any] = field(default_factory=dict)
    """An earlier release's defaults, for flags that were not given."""

    def as_begun(self, earlier: dict[str, Any]) -> "RunSettings":
        """With those of the superseded defaults that the `earlier` settings of this run hold."""
        earlier = _NOT_STORED_AT_FIRST | earlier
        kept = {key: value for key, value in self.superseded.items() if earlier.get(key) == value}

        def keeping(group: Any) -> Any:
            return group and group.model_copy(update={key: kept[key] for key in kept.keys() & dict(group)})

        return replace(self, training=keeping(self.training), baseline=keeping(self.baseline))

    def stored(self) -> dict[str, Any]:
        """Every setting that the method uses, as the checkpoint holds them."""
        takes = set(METHODS[self.training.method].takes)
        return {
            **self.training.model_dump(mode="json"),
            **(self.bayes.model_dump(mode="json") if self.bayes else {}),
            **(self.baseline.model_dump(mode="json", include=takes) if self.baseline else {}),
        }

    def published(self) -> dict[str, Any]:
        """The same for the card, which holds no local path."""
        return self.stored() | base_settings(self.training.base)

    def phases(self) -> list[Phase]:
        if not self.baseline:
            return [Phase()]
        name, share = class_of(self.training.method).phase, self.baseline.pretraining
        last = Phase(name=name, keeps_last=name == "adversarial")
        return [Phase(name=PRETRAINING, until=share), last] if share else [last]


def resolve(
    training: TrainingSettings, bayes: BayesSettings | None, baseline: BaselineSettings | None
) -> RunSettings:
    bayes, baseline = settings_for(training.method, bayes), baseline_settings_for(training.method, baseline)
    if not baseline:
        superseded = {} if "base" in training.model_fields_set else {"base": EARLIER_DEFAULT_BASE}
        return RunSettings(training.filled(), bayes, superseded=superseded)
    method, card = METHODS[training.method], read_card(Path(training.base))
    continues = card if card and card.method == training.method else None
    given = {
        key: value
        for group in (training, baseline)
        for key, value in group.model_dump(exclude_unset=True, exclude_none=True).items()
    }
    chosen = (_inherited(continues, training.base, given) if continues else {}) | given
    preset = class_of(training.method).presets[chosen.get("size", baseline.size)]
    superseded = {key: value for key, value in preset.superseded.items() if key not in chosen}
    chosen = preset.flags | chosen | {"rendering": "eos"}
    if "batch_tokens" in given and "batch_replies" not in given:
        del chosen["batch_replies"]
    if method.from_scratch:
        chosen = {"weight_decay": 0.0, "dtype": "float32"} | chosen
        if not continues and chosen.pop("base", None):
            log.warning("%s starts from nothing, so --base is not used.", training.method)
        chosen.setdefault("base", "")
    baseline = BaselineSettings(**{key: chosen[key] for key in method.takes if key in chosen})
    return RunSettings(TrainingSettings.taken_from(chosen).filled(), None, baseline, continues, superseded)


def _inherited(card: ModelCard, base: str, given: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in (_NOT_STORED_AT_FIRST | card.settings).items() if key in _BUILT_IN}
    for key in (key for key in kept if given.get(key, kept[key]) != kept[key]):
        raise BodebError(
            f"{base}: its --{key.replace('_', '-')} is {kept[key]}, and cannot become {given[key]}. "
            "Leave out that flag or --base."
        )
    return kept | {"pretraining": 0.0, "context_limit": card.context_limit}
