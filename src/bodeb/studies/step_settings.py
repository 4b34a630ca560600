"""The settings that each step of a system takes, and which of them decide its result."""

from bodeb.bayes.settings import BayesSettings, ConversionSettings
from bodeb.engines.settings import LoadingSettings
from bodeb.jobs.calibration.settings import CalibrationSettings
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.methods import METHODS, baseline_settings_for, settings_for
from bodeb.replying.settings import DecodingSettings, ReplySelection
from bodeb.studies.recipe import Blank, Toml, grouped
from bodeb.support.settings import Settings
from bodeb.training.settings import TrainingSettings

# `bayes` is no step: it joins `convert` if there is one, and else `train`.
STEP_SETTINGS: dict[str, tuple[type[Settings], ...]] = {
    "blank": (Blank,),
    "train": (TrainingSettings, BaselineSettings),
    "convert": (ConversionSettings,),
    "bayes": (BayesSettings,),
    "generate": (ReplySelection, DecodingSettings, LoadingSettings),
    "calibrate": (CalibrationSettings, LoadingSettings),
}
ORDER = ("blank", "train", "convert", "calibrate", "generate")
_HARDWARE = {"device", "batch_size", "micro_batch_tokens", "activation_checkpointing", "shard"}


def effective_settings(step: str, values: Toml) -> Toml:
    """A default is left out, whether or not it was written, so that a new setting leaves old work valid."""
    if step in ("train", "convert"):
        return _of_a_model(step, values)
    return _changed(*grouped(values, step, *STEP_SETTINGS[step]))


def _of_a_model(step: str, values: Toml) -> Toml:
    own, *others, bayes = grouped(values, step, *STEP_SETTINGS[step], BayesSettings)
    effective = {**_changed(own, settings_for(own.method, bayes)), "method": own.method}
    if step == "convert":
        return effective
    if baseline := baseline_settings_for(own.method, *others):
        # A baseline's preset stands in for what is not written, so there a written default counts.
        effective |= own.model_dump(mode="json", exclude_unset=True, exclude=_HARDWARE) | _changed(baseline)
    effective.pop("base", None)
    return effective if METHODS[own.method].from_scratch else {**effective, "base": own.filled().base}


def _changed(*groups: Settings | None) -> Toml:
    dumps = (
        group.model_dump(mode="json", exclude_defaults=True, exclude=_HARDWARE) for group in groups if group
    )
    return {key: value for dump in dumps for key, value in dump.items()}
