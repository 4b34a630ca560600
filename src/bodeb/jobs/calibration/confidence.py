"""Fit `confidence` to one model on questions with answers, and find the threshold that gives a wanted accuracy."""

from collections.abc import Sequence
from time import monotonic
from typing import Any

import numpy as np
from scipy.stats import binomtest

from bodeb.corpus import Context, Corpus
from bodeb.engines.protocol import TooLongError
from bodeb.jobs.calibration.settings import CalibrationSettings
from bodeb.replying.confidence import UNFITTED, ReplySignals, chance
from bodeb.replying.prompting import Prompt
from bodeb.replying.replier import Replier
from bodeb.replying.settings import DecodingSettings
from bodeb.scoring.measurement import Values
from bodeb.scoring.metrics.answers import answer_given
from bodeb.scoring.metrics.confidence import area_under_roc, calibration_error, reliability
from bodeb.scoring.reply import Reply
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log, progress_bar

PULL = 4.0
"""The precision of a Gaussian prior around the unfitted weights, so that a few questions move them only a little."""
_PULL_ON_THE_BIAS = 0.1
_FOLDS = 5
_FEWEST, _FEWEST_OF_EACH, _FEWEST_ANSWERED, _MOST = 20, 3, 10, 5000


def _chances(signals: Values, weights: Values) -> Values:
    return 0.5 + np.tanh(signals @ weights / 2) / 2


def fit(signals: Values, right: Values, prior: Sequence[float] = UNFITTED, pull: float = PULL) -> Values:
    """The most probable weights of a logistic regression, by Böhning's bound on the curvature, which cannot diverge."""
    precision, weights = np.diag([_PULL_ON_THE_BIAS] + [pull] * (len(prior) - 1)), np.array(prior)
    step = np.linalg.inv(signals.T @ signals / 4 + precision)
    for _ in range(500):
        weights = weights - step @ (
            signals.T @ (_chances(signals, weights) - right) + precision @ (weights - prior)
        )
    return weights


def _named(weights: Values) -> dict[str, float]:
    return dict(zip(ReplySignals._fields, weights.round(4).tolist(), strict=True))


def left_out(signals: Values, right: Values, groups: Sequence[str]) -> Values:
    """Each reply's confidence, as a user would get it, from a fit that saw nothing of its dialogue."""
    dialogue = np.unique(groups, return_inverse=True)[1]
    fold = (dialogue if dialogue.max() >= _FOLDS else np.arange(len(right))) % _FOLDS
    found = np.zeros(len(right))
    for own in (fold == number for number in range(_FOLDS)):
        weights = _named(fit(signals[~own], right[~own]))
        found[own] = [chance(ReplySignals(*each), weights) for each in signals[own].tolist()]
    return found


def thresholds(confidence: Values, right: Values) -> list[dict[str, Any]]:
    """What is answered at each threshold that leaves enough replies to judge by, the lowest threshold first."""
    kept = ((float(level), right[confidence >= level]) for level in np.unique(confidence))
    return [
        {
            "threshold": level,
            "answered": len(own),
            "accuracy": float(own.mean()),
            "interval": list(map(float, binomtest(int(own.sum()), len(own)).proportion_ci(method="wilson"))),
        }
        for level, own in kept
        if len(own) >= _FEWEST_ANSWERED
    ]


def fitted(signals: Values, right: Values, groups: Sequence[str], accuracy: float | None) -> dict[str, Any]:
    """The record to store. It has a `threshold` only if `accuracy` can be had."""
    confidence = left_out(signals, right, groups)
    choices = thresholds(confidence, right)
    reached = next((each for each in choices if accuracy and each["accuracy"] >= accuracy), None)
    return {
        "weights": _named(fit(signals, right)),
        **({"threshold": reached["threshold"], "at_threshold": reached} if reached else {}),
        "wanted_accuracy": accuracy,
        "most_accurate": max(choices, key=lambda each: each["accuracy"]),
        "questions": len(right),
        "accuracy": float(right.mean()),
        "auroc": float(area_under_roc(confidence, right)),
        "ece": calibration_error(confidence, right),
        "reliability": reliability(confidence, right),
        "coverage": [(each["answered"], each["accuracy"]) for each in choices[:: 1 + len(choices) // 60]],
    }


def _questions(corpus: Corpus, split: str, limit: int | None) -> list[Context]:
    """A dialogue's questions stay together, and the dialogues are shuffled, in case time runs out."""
    found = [each for each in corpus.contexts(split, limit or _MOST) if each.answers]
    if len(found) < _FEWEST:
        raise BodebError(
            f"{corpus.name}: fitting the confidence needs {_FEWEST} questions with their answers, and there are "
            f'{len(found)} to use. Add lines such as {{"question": "When do you open?", "answers": ["9", "nine"]}}.'
        )
    ids = dict.fromkeys(each.dialogue_id for each in found)
    place = dict(zip(ids, np.random.default_rng(0).permutation(len(ids)).tolist(), strict=True))
    return sorted(found, key=lambda each: place[each.dialogue_id])


def fit_confidence(
    model: Replier, corpus: Corpus, split: str, settings: CalibrationSettings
) -> dict[str, Any]:
    questions, end = _questions(corpus, split, settings.limit), monotonic() + 60 * settings.minutes
    decoding = DecodingSettings(**settings.model_dump(include={"seed", "max_new_tokens", "batch_size"}))
    prompts = (
        Prompt(each.turns, (each.system or None) if settings.system is None else settings.system)
        for each in questions
    )
    signals, marks, groups, too_long = [], [], [], []
    with progress_bar() as bar:
        for asked, reply in zip(
            bar.track(questions, description="Asking"), model.answered(prompts, decoding), strict=True
        ):
            if isinstance(reply, TooLongError):
                too_long.append(reply)
                continue
            if reply.confidence_note:
                raise BodebError(
                    f"{reply.confidence_note}, so there is no confidence to fit. Use another engine."
                )
            signals.append(reply.signals or ReplySignals())
            marks.append(bool(answer_given(Reply(asked.turns, reply.text, asked.answers))))
            groups.append(asked.dialogue_id)
            if not settings.limit and len(marks) >= _FEWEST and monotonic() > end:
                break
    if too_long:
        log.warning(f"skipped {len(too_long):,} of the questions. In the first, {too_long[0]}")
    if len(marks) < _FEWEST and too_long:
        raise too_long[0]
    if min(sum(marks), len(marks) - sum(marks)) < _FEWEST_OF_EACH:
        raise BodebError(
            f"{corpus.name}: the model answered {sum(marks)} of {len(marks)} questions rightly, and a fit needs "
            f"{_FEWEST_OF_EACH} right replies and {_FEWEST_OF_EACH} wrong ones. Add easier or harder questions."
        )
    return fitted(np.array(signals), np.array(marks, float), groups, settings.accuracy)
