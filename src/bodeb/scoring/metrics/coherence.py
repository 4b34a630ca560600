"""`coherence`: how well a reply follows its context, from 0 to 1, with no reference.

    coherence = originality * sigmoid(bias + sum over terms of weight * clip(signal, low, high))

A signal that a decoder can drive up earns nothing past where people's good replies lie, and going well past them
costs. `benchmarks/judge_agreement.py` chooses the signals and limits, and writes `coherence.json`.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from bodeb.scoring.exchange import JudgedReply, tidy
from bodeb.scoring.measurement import Measurement, Values, average
from bodeb.scoring.metrics.failures import likeness_to_context, repetition
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import words

VERSION = 2
"""Raise this with any change that moves the score, since signatures promise comparable numbers."""
_SIGNALS_VERSION = 1

LANGUAGE_MODEL = "distilbert/distilgpt2"
YES_NO_MODEL = "google/flan-t5-base"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

Signals = dict[str, Values]
Reader = Callable[[Sequence[JudgedReply], ScoreOptions], tuple[Signals, str]]
"""One network's signals, each with a value for every exchange, and the network's identity."""


def likelihoods(exchanges: Sequence[JudgedReply], options: ScoreOptions) -> tuple[Signals, str]:
    """From a language model, with the turns set as speech in a novel.

    `pmi` is (log p(reply | context) - log p(reply)) / sqrt(tokens). The plain sum favours long replies and the mean
    short ones; the root keeps its noise level at any length. `new_pmi` leaves out the words taken from the context.
    `surprise` is the mean of -log p(token | all before it), which broken grammar raises.
    """
    from bodeb.scoring.judges import LanguageModel

    model = LanguageModel(LANGUAGE_MODEL, options)
    prefixes = ["".join(f'"{turn}"\n\n' for turn in each.turns) + '"' for each in exchanges]
    replies = [each.reply + '"' for each in exchanges]
    in_context = model.log_likelihoods(list(zip(prefixes, replies, strict=True)))
    alone = model.log_likelihoods([('"', reply) for reply in replies])
    rows = []
    for exchange, reply, after, before in zip(exchanges, replies, in_context, alone, strict=True):
        reused = exchange.reused_letters()
        is_new = [end - 1 not in reused for end in model.token_ends(reply)]
        gains = (after - before) / math.sqrt(len(after))
        rows.append((gains.sum(), gains[is_new].sum(), -after.mean()))
    return dict(zip(("pmi", "new_pmi", "surprise"), np.reshape(rows, (-1, 3)).T, strict=True)), model.identity


def verdicts(exchanges: Sequence[JudgedReply], options: ScoreOptions) -> tuple[Signals, str]:
    """From an instruction-tuned model asked if the reply makes sense: its log-odds of yes, and its hidden states."""
    from bodeb.scoring.judges import YesNoModel

    def question(exchange: JudgedReply) -> str:
        last = len(exchange.turns) - 1
        turns = " ".join(f"{'AB'[(last - at) % 2]}: {turn}" for at, turn in enumerate(exchange.turns))
        return (
            f"Dialogue: {turns} Response: B: {exchange.reply} "
            "Does the response make sense as the next turn of the dialogue?"
        )

    model = YesNoModel(YES_NO_MODEL, options, max_tokens=511)
    odds, states = model.read([question(each) for each in exchanges])
    return {"sense": odds, "states": states}, model.identity


def cosines(exchanges: Sequence[JudgedReply], options: ScoreOptions) -> tuple[Signals, str]:
    """The mean of the reply's embedding cosines with the last turn and with the last few together."""
    from bodeb.scoring.networks import Encoder

    encoder = Encoder(ENCODER, options)
    vectors = encoder.embed([text for each in exchanges for text in (each.reply, each.turns[-1], each.topic)])
    return {"similarity": (vectors[::3] * (vectors[1::3] + vectors[2::3])).sum(axis=1) / 2}, encoder.identity


def originality_of(reply: Reply) -> float:
    """1 for an ordinary reply, falling to 0 for an empty one, a loop or an echo."""
    if not reply.context:
        return math.nan
    tokens = words(tidy(reply.response))
    not_a_loop = np.interp(repetition(tokens), (0.1, 0.5), (1, 0))
    not_an_echo = np.interp(likeness_to_context(tokens, list(map(tidy, reply.context))), (0.5, 0.9), (1, 0))
    return float(not_a_loop * not_an_echo) if tokens else 0.0


def signals_of(replies: Sequence[Reply], options: ScoreOptions) -> tuple[Signals, list[str]]:
    """Every signal, and the models behind them."""
    exchanges = [JudgedReply.of(reply) for reply in replies]
    found = [read(exchanges, options) for read in (likelihoods, verdicts, cosines)]
    signals = {name: values for each, _ in found for name, values in each.items()}
    for count in (JudgedReply.reuse, JudgedReply.recital, JudgedReply.repeats):
        signals[count.__name__] = np.array([count(each) for each in exchanges])
    return signals, [model for _, model in found]


@cache
def fitted() -> dict[str, Any]:
    """The `bias`; the `terms`, each a signal, weight, low and high; and the `probe`'s weight for each state."""
    return json.loads((files(__package__) / "coherence.json").read_text("utf-8"))


def relevance(signals: Signals, fit: Mapping[str, Any]) -> Values:
    states = signals["states"]
    inputs = signals | {
        "probe": states @ np.resize(fit["probe"], states.shape[1])
    }  # a stand-in may be narrower
    terms = (weight * np.clip(inputs[name], low, high) for name, weight, low, high in fit["terms"])
    return (1 + np.tanh((fit["bias"] + sum(terms)) / 2)) / 2  # the sigmoid, which cannot overflow this way


def coherence(sample: Sample) -> Measurement:
    values = np.array([originality_of(reply) for reply in sample.replies])
    undecided = np.flatnonzero(values > 0).tolist()
    signals, models = signals_of([sample.replies[row] for row in undecided], sample.options)
    values[undecided] *= relevance(signals, fitted())
    return average(values, f"v={VERSION},models={'+'.join(models)}")


def originality(sample: Sample) -> Measurement:
    return average([originality_of(reply) for reply in sample.replies], f"v={_SIGNALS_VERSION}")


def signal_alone(sample: Sample, read: Reader, name: str) -> Measurement:
    values = np.full(len(sample.replies), math.nan)
    rows = [row for row, reply in enumerate(sample.replies) if reply.context]
    signals, model = read([JudgedReply.of(sample.replies[row]) for row in rows], sample.options)
    values[rows] = signals[name]
    return average(values, f"v={_SIGNALS_VERSION},model={model}")
