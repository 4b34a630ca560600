"""The training methods, and the settings that each one takes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from bodeb.bayes.settings import ROLES, BayesSettings
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.folder import ModelCard
from bodeb.support.errors import BodebError, did_you_mean


@dataclass(frozen=True)
class Method:
    prior: str | None
    """A family of `bodeb.bayes.priors.make_prior`, or None for ordinary weights."""
    unused: tuple[str, ...] = ()
    defaults: dict[str, Any] = field(default_factory=dict)
    baseline: str = ""
    """For a baseline, its MODULE.CLASS in `bodeb.baselines`."""
    takes: tuple[str, ...] = ()
    """The fields of `BaselineSettings` that it uses."""

    @property
    def from_scratch(self) -> bool:
        """Whether it has a vocabulary and a network of its own, in place of a causal language model's."""
        return "vocabulary" in self.takes


def _baseline(network: str, *takes: str) -> Method:
    return Method(None, tuple(BayesSettings.model_fields), baseline=network, takes=("size", *takes))


_SCRATCH = ("vocabulary", "vocabulary_size", "width")
_RECURRENT = (*_SCRATCH, "shortcuts")
_LATENT = ("annealing", "latent_kl_weight", "importance_samples")

SPREAD = "spread"
TOP_K_OF_SPREAD = 12
"""Where such a model chooses, all its logits are nearly level. Only their order tells sense from nonsense."""

METHODS = {
    "finetune": Method(None, tuple(BayesSettings.model_fields)),
    SPREAD: Method(None, tuple(BayesSettings.model_fields)),
    "bodeb-m": Method("mixture", ("delta",)),
    "bodeb-g": Method("gaussian", ("delta", "eta", "mixture")),
    "moped": Method(
        "unit",
        ("alpha", "schedule", "head_position", "eta", "mixture"),
        {"layers": ROLES, "kl_scaling": "tensor-mean", "schedule": "none"},
    ),
    "cvae": _baseline("cvae.Cvae", *_LATENT, "shortcuts"),
    "ua-cvae": _baseline("ua_cvae.UaCvae", *_LATENT, "shortcuts", "variant"),
    "transformer": _baseline("transformer.Transformer", *_SCRATCH),
    "gvt": _baseline("gvt.Gvt", *_SCRATCH, *_LATENT, "pretraining"),
    "svt": _baseline("svt.Svt", *_SCRATCH, *_LATENT, "pretraining"),
    "rl-transformer": _baseline("rl_transformer.RlTransformer", *_SCRATCH),
    "hred": _baseline("hred.Hred", *_RECURRENT),
    "vhred": _baseline("vhred.Vhred", *_RECURRENT, *_LATENT, "pretraining"),
    "hredgan-u": _baseline("hredgan.HredGanU", *_RECURRENT, "pretraining"),
    "hredgan-w": _baseline("hredgan.HredGanW", *_RECURRENT, "pretraining"),
    "daim": _baseline("daim.Daim", *_RECURRENT, "pretraining"),
    "aboots-u": _baseline("aboots.ABootsU", *_RECURRENT, "pretraining"),
    "aboots-w": _baseline("aboots.ABootsW", *_RECURRENT, "pretraining"),
}


def _method(name: str) -> Method:
    if name not in METHODS:
        hint = did_you_mean(name, METHODS)
        raise BodebError(f"there is no method {name!r}.{hint} Choose from: {', '.join(METHODS)}.")
    return METHODS[name]


def method_of(card: ModelCard, source: object) -> Method:
    if card.method not in METHODS:
        raise BodebError(f"{source}: this bodeb does not know the method {card.method!r}. Upgrade bodeb.")
    return METHODS[card.method]


def refuse_ignored(name: str, settings: Iterable[str]) -> None:
    for key in settings:
        raise BodebError(f"{name} does not use --{key.replace('_', '-')}. Leave it out or change --method.")


def settings_for(name: str, given: BayesSettings | None) -> BayesSettings | None:
    """The user's settings over the method's defaults. One that the method would ignore is an error."""
    method = _method(name)
    chosen = given.model_dump(exclude_unset=True) if given else {}
    refuse_ignored(name, (key for key in chosen if key in method.unused))
    if method.prior is None:
        return None
    settings = BayesSettings(**{**method.defaults, **chosen})
    # MOPED is the schedule with no depth factor, with delta in alpha's place.
    return settings.model_copy(update={"alpha": settings.delta}) if name == "moped" else settings


def baseline_settings_for(name: str, given: BaselineSettings | None) -> BaselineSettings | None:
    """None unless the method is a baseline. A setting that it would ignore is an error."""
    method, given = _method(name), given or BaselineSettings()
    refuse_ignored(name, (key for key in given.model_dump(exclude_unset=True) if key not in method.takes))
    return given if method.baseline else None
