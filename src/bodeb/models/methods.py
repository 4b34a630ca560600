"""The training methods, and the Bayesian settings that each one implies."""

from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from bodeb.bayes.settings import ROLES, BayesSettings
from bodeb.errors import BodebError


@dataclass(frozen=True)
class Method:
    prior: str | None
    """A family of `bodeb.bayes.priors.make_prior`, or None for ordinary weights."""
    unused: tuple[str, ...] = ()
    defaults: dict[str, Any] = field(default_factory=dict)


METHODS = {
    "finetune": Method(None, tuple(BayesSettings.model_fields)),
    "bodeb-m": Method("mixture", ("delta",)),
    "bodeb-g": Method("gaussian", ("delta", "eta", "mixture")),
    "moped": Method(
        "unit",
        ("alpha", "schedule", "head_position", "eta", "mixture"),
        {"layers": ROLES, "kl_scaling": "tensor-mean", "schedule": "none"},
    ),
}


def settings_for(name: str, given: BayesSettings | None) -> BayesSettings | None:
    """The user's settings over the method's defaults. One that the method would ignore is an error."""
    if name not in METHODS:
        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, METHODS, 1))
        raise BodebError(f"there is no method {name!r}.{hint} Choose from: {', '.join(METHODS)}.")
    method = METHODS[name]
    chosen = given.model_dump(exclude_unset=True) if given else {}
    if ignored := [key for key in chosen if key in method.unused]:
        raise BodebError(
            f"{name} does not use --{ignored[0].replace('_', '-')}. Leave it out or change --method."
        )
    if method.prior is None:
        return None
    settings = BayesSettings(**{**method.defaults, **chosen})
    # MOPED is the schedule with no depth factor, with delta in alpha's place.
    return settings.model_copy(update={"alpha": settings.delta}) if name == "moped" else settings
