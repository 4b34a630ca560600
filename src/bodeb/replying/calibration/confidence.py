"""Fit `confidence` to one model on questions with answers, and find the threshold that gives a wanted accuracy."""

import math
from collections.abc import Sequence
from time import monotonic
from typing import Any

import numpy as np

from bodeb.corpus import Context, Corpus
from bodeb.corpus.corpus import EVERYTHING
from bodeb.engine.settings import DecodingSettings
from bodeb.replying.calibration.settings import CalibrationSettings
from bodeb.replying.confidence import UNFITTED, ReplySignals
from bodeb.replying.messages import Prompt
from bodeb.replying.replier import Replier
from bodeb.scoring.measurement import Values
from bodeb.scoring.metrics.answers import answer_given
from bodeb.scoring.metrics.confidence import area_under_roc, calibration_error, reliability
from bodeb.scoring.reply import Reply
from bodeb.support.errors import BodebError
from bodeb.support.terminal import progress_bar

PULL = 4.0
"""The precision of a Gaussian prior around the unfitted weights, so that a few questions move them only a little."""
_PULL_ON_THE_BIAS = 0.1
_FOLDS = 5
_FEWEST, _FEWEST_OF_EACH, _FEWEST_ANSWERED, _MOST = 20, 3, 10, 5000
_Z = 1.96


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


def left_out(signals: Values, right: Values, groups: Sequence[str]) -> Values:
    """Each reply's confidence by a fit that saw nothing of its dialogue."""
    dialogue = np.unique(groups, return_inverse=True)[1]
    fold, found = (
        (dialogue if dialogue.max() >= _FOLDS else np.arange(len(right))) % _FOLDS,
        np.zeros(len(right)),
    )
    for own in (fold == number for number in range(_FOLDS)):
        found[own] = _chances(signals[own], fit(signals[~own], right[~own]))
    return found.round(3)


def wilson(right: float, count: int) -> list[float]:
    """The 95% interval of a share."""
    half = _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4)
    return [(right + _Z**2 / 2 + sign * half) / (count + _Z**2) for sign in (-1, 1)]


def thresholds(confidence: Values, right: Values) -> list[dict[str, Any]]:
    """What is answered at each threshold that leaves enough replies to judge by, the lowest threshold first."""
    kept = ((float(level), right[confidence >= level]) for level in np.unique(confidence))
    return [
        {
            "threshold": level,
            "answered": len(own),
            "accuracy": float(own.mean()),
            "interval": wilson(own.sum(), len(own)),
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
        "weights": dict(zip(ReplySignals._fields, fit(signals, right).round(4).tolist(), strict=True)),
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


def _questions(model: Replier, corpus: Corpus, limit: int | None) -> list[Context]:
    """A dialogue's questions stay together, and the dialogues are shuffled, in case time runs out."""
    split = EVERYTHING if corpus.unseen_by(model.card.corpus_fingerprint) == EVERYTHING else "validation"
    found = [each for each in corpus.contexts(split, limit or _MOST) if each.answers]
    if len(found) < _FEWEST:
        raise BodebError(
            f"{corpus.name}: fitting the confidence needs {_FEWEST} questions with their answers, and there are "
            f'{len(found)} to use. Add lines such as {{"question": "When do you open?", "answers": ["9", "nine"]}}.'
        )
    ids = dict.fromkeys(each.dialogue_id for each in found)
    place = dict(zip(ids, np.random.default_rng(0).permutation(len(ids)).tolist(), strict=True))
    return sorted(found, key=lambda each: place[each.dialogue_id])


def fit_confidence(model: Replier, corpus: Corpus, settings: CalibrationSettings) -> dict[str, Any]:
    questions, end = _questions(model, corpus, settings.limit), monotonic() + 60 * settings.minutes
    decoding = DecodingSettings(**settings.model_dump(include={"seed", "max_new_tokens", "batch_size"}))
    prompts = (
        Prompt(each.turns, (each.system or None) if settings.system is None else settings.system)
        for each in questions
    )
    signals, marks = [], []
    with progress_bar() as bar:
        for asked, reply in zip(
            bar.track(questions, description="Asking"), model.generate(prompts, decoding), strict=True
        ):
            signals.append(reply.signals or ReplySignals())
            marks.append(bool(answer_given(Reply(asked.turns, reply.text, asked.answers))))
            if not settings.limit and len(marks) >= _FEWEST and monotonic() > end:
                break
    if min(sum(marks), len(marks) - sum(marks)) < _FEWEST_OF_EACH:
        raise BodebError(
            f"{corpus.name}: the model answered {sum(marks)} of {len(marks)} questions rightly, and a fit needs "
            f"{_FEWEST_OF_EACH} right replies and {_FEWEST_OF_EACH} wrong ones. Add easier or harder questions."
        )
    groups = [each.dialogue_id for each in questions[: len(marks)]]
    return fitted(np.array(signals), np.array(marks, float), groups, settings.accuracy)
