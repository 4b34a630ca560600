"""From what was asked for (names, sets, fields and functions) to metrics, and why one of them has no value."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bodeb.scoring.catalog import ANY, METRICS, Metric
from bodeb.scoring.metrics import own
from bodeb.scoring.metrics.confidence import can_be_judged
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply
from bodeb.support.errors import BodebError, did_you_mean
from bodeb.support.terminal import log

Wish = str | Callable[..., Any]
Wishes = Wish | Iterable[Wish] | Mapping[str, Wish] | None

_SETS: dict[str, Callable[[Metric], bool]] = {
    "default": lambda metric: metric.by_default,
    "words": lambda metric: metric.by_default and not metric.uses_model,
    "all": lambda metric: True,
}
_REMEDIES = {
    "contexts": "each reply's context. Add a `context` field, or give --contexts",
    "references": "references. Add a `reference` field, or give --references",
    "draws": "several replies to each context, and for answers their references. Generate with --draws",
    "earlier replies": "earlier turns of the bot's in the contexts",
    "finish reasons": "a `finish_reason` field",
    "corpus": "the training corpus. Give --train-corpus",
    "confidences": "references and a `confidence` field, and for `auroc` both right and wrong replies",
    None: "more text",
}
_USERS_OF = {
    "normalize": ("dist1", "dist2", "dist3", "mattr", "mtld", "hdd"),
    **dict.fromkeys(("ue_form", "ue_model", "ue_order", "ue_aggregate"), ("ue",)),
    "embedding_model": ("vendi", "reference_similarity"),
    "train_corpus": ("copied", "copied_span"),
}


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _one_by_one(wishes: Wishes) -> list[tuple[str | None, Any]]:
    """Each with the name that a dict gives it."""
    if isinstance(wishes, Mapping):
        return list(wishes.items())
    wishes = "default" if wishes is None else wishes
    listed = [wishes] if isinstance(wishes, str) or not isinstance(wishes, Iterable) else wishes
    split = [each.split(",") if isinstance(each, str) else [each] for each in listed]
    return [(None, each) for parts in split for each in parts if not isinstance(each, str) or each.strip()]


def _function(name: str, score: Callable[..., Any]) -> Metric:
    if (best := getattr(score, "best", None)) not in ("high", "low", None):
        raise BodebError(f"The metric {name!r} has best = {best!r}. Set it to 'high' or 'low'.")
    meaning = next(iter((getattr(score, "__doc__", None) or "").strip().splitlines()), "a function of yours")
    return Metric(name, meaning, partial(own.function, name=name, score=score), best, bounds=ANY, is_own=True)


def choose_metrics(
    wishes: Wishes, replies: Sequence[Reply] = (), *, has_draws: bool = False, has_corpus: bool = False
) -> dict[str, Metric]:
    """A set leaves out what needs absent draws, an absent corpus or absent confidences."""
    absent = {"draws": not has_draws, "corpus": not has_corpus, "confidences": not can_be_judged(replies)}
    spellings, chosen = {_plain(name): name for name in METRICS}, dict[str, Metric]()

    def add_own(name: str, metric: Metric) -> None:
        if name in chosen or name in METRICS:
            raise BodebError(
                f"Two metrics are called {name!r}. Name yours in a dict, as in metrics={{'mine': function}}."
            )
        chosen[name] = replace(metric, label=name)

    def has_field(name: str) -> bool:
        return any(own.field_of(reply, name) is not None for reply in replies)

    for number, (label, wish) in enumerate(_one_by_one(wishes) or [(None, "")], 1):
        if callable(wish):
            name = label or getattr(wish, "__name__", "<lambda>").replace("<lambda>", f"metric{number}")
            add_own(name, _function(name, wish))
            continue
        if not isinstance(wish, str):
            raise BodebError(f"A metric is a name or a function, and not {wish!r:.60}.")
        for name in [wish.strip()] if has_field(wish.strip()) else wish.split() or [""]:
            if belongs := _SETS.get(_plain(name)):
                whole = {key: each for key, each in METRICS.items() if belongs(each)}
                chosen |= {
                    key: chosen.get(key, replace(each, is_named=False))
                    for key, each in whole.items()
                    if not absent.get(each.needs or "")
                }
            elif key := spellings.get(_plain(name)):
                chosen[key] = replace(METRICS[key], label=label or METRICS[key].label)
            elif has_field(name):
                measure = partial(own.field, name=name)
                add_own(label or name, Metric(name, "a field's mean", measure, None, bounds=ANY, is_own=True))
            else:
                raise BodebError(
                    f"There is no metric {name!r}.{did_you_mean(name, [*METRICS, *_SETS])} Choose among "
                    f"{', '.join(METRICS)}, the sets {', '.join(_SETS)}, or a numeric field of the replies."
                )
    return chosen


def why_undefined(metric: Metric) -> str:
    return "it gave no number for any reply" if metric.is_own else f"it needs {_REMEDIES[metric.needs]}"


def warn_of_idle_options(options: ScoreOptions, chosen: Iterable[str]) -> None:
    for option in options.model_dump(include=set(_USERS_OF), exclude_defaults=True):
        if set(chosen).isdisjoint(users := _USERS_OF[option]):
            log.warning(f"--{option.replace('_', '-')} changes nothing without {' or '.join(users)}.")
