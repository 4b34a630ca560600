"""`coherence`: how well a reply follows its context, from 0 to 1, with no reference.

    coherence = originality * sigmoid(bias + weights . [asinh(pmi), sense, similarity])

Every model of relevance is fooled by a reply that repeats the context or itself, so `originality` overrules
them. `benchmarks/judge_agreement.py` fits the four coefficients and measures agreement with people.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bodeb.corpus.detokenize import detokenize
from bodeb.scoring.measurement import Measurement, Values, average
from bodeb.scoring.metrics.failures import likeness_to_context, repetition
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import words

VERSION = 1
"""Raise this with any change that moves the score, since signatures promise comparable numbers."""
BIAS = -1.90
WEIGHTS = (1.23, 0.56, 3.92)

LANGUAGE_MODEL = "distilbert/distilgpt2"
YES_NO_MODEL = "google/flan-t5-base"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TURNS = 2
TOPIC_TURNS = 4
"""The encoder is cheap enough to read further back than the two language models."""
WORDS_A_TEXT = 100


class Exchange(NamedTuple):
    """What the networks see: the last turns and the reply, tidied."""

    turns: tuple[str, ...]
    topic: str
    reply: str

    @classmethod
    def of(cls, reply: Reply) -> "Exchange":
        turns = [tidy(turn).split()[-WORDS_A_TEXT:] for turn in reply.context[-TOPIC_TURNS:]]
        return cls(
            turns=tuple(map(" ".join, turns[-TURNS:])),
            topic=" ".join([word for turn in turns for word in turn][-WORDS_A_TEXT:]),
            reply=" ".join(tidy(reply.response).split()[:WORDS_A_TEXT]),
        )


Signal = Callable[[Sequence[Exchange], ScoreOptions], tuple[Values, str]]
"""One value for each exchange, and the identity of the model that gave them."""


@lru_cache(maxsize=4096)
def tidy(text: str) -> str:
    """One spelling for cased, lower-cased and tokenised text: case is dropped, then put back by rule."""
    text = detokenize(" ".join(text.lower().replace("’", "'").split()))
    text = re.sub(r"(?<=\w) - (?=\w)", "-", text)
    text = re.sub(r"(?<=[a-z]{2}) ?([.?!,])(?=[a-z])", r"\1 ", text)
    text = re.sub(r"([.?!])(?: ?\1){3,}", r"\1\1\1", text)
    text = re.sub(r"\bi\b|(?:^|(?<=[.?!] ))\w", lambda found: found[0].upper(), text)
    return text + "." if text[-1:].isalnum() else text


def pmi(exchanges: Sequence[Exchange], options: ScoreOptions) -> tuple[Values, str]:
    """(log p(reply | context) - log p(reply)) / sqrt(tokens), with the turns set as speech in a novel.

    The plain sum favours long replies and the mean short ones; the root keeps its noise level at any length.
    """
    from bodeb.scoring.judges import LanguageModel

    model = LanguageModel(LANGUAGE_MODEL, options)
    prefixes = ["".join(f'"{turn}"\n\n' for turn in each.turns) + '"' for each in exchanges]
    replies = [each.reply + '"' for each in exchanges]
    in_context, tokens = model.log_likelihoods(list(zip(prefixes, replies, strict=True)))
    alone, _ = model.log_likelihoods([('"', reply) for reply in replies])
    return (in_context - alone) / np.sqrt(tokens), model.identity


def sense(exchanges: Sequence[Exchange], options: ScoreOptions) -> tuple[Values, str]:
    """The log-odds that an instruction-tuned model says the reply makes sense."""
    from bodeb.scoring.judges import YesNoModel

    def question(exchange: Exchange) -> str:
        last = len(exchange.turns) - 1
        turns = " ".join(f"{'AB'[(last - at) % 2]}: {turn}" for at, turn in enumerate(exchange.turns))
        return (
            f"Dialogue: {turns} Response: B: {exchange.reply} "
            "Does the response make sense as the next turn of the dialogue?"
        )

    model = YesNoModel(YES_NO_MODEL, options, max_tokens=511)
    return model.log_odds([question(each) for each in exchanges]), model.identity


def similarity(exchanges: Sequence[Exchange], options: ScoreOptions) -> tuple[Values, str]:
    """The mean of the reply's embedding cosines with the last turn and with the last few together."""
    from bodeb.scoring.networks import Encoder

    encoder = Encoder(ENCODER, options)
    vectors = encoder.embed([text for each in exchanges for text in (each.reply, each.turns[-1], each.topic)])
    return (vectors[::3] * (vectors[1::3] + vectors[2::3])).sum(axis=1) / 2, encoder.identity


def originality_of(reply: Reply) -> float:
    """1 for an ordinary reply, falling to 0 for an empty one, a loop or an echo."""
    if not reply.context:
        return math.nan
    tokens = words(tidy(reply.response))
    not_a_loop = np.interp(repetition(tokens), (0.1, 0.5), (1, 0))
    not_an_echo = np.interp(likeness_to_context(tokens, list(map(tidy, reply.context))), (0.5, 0.9), (1, 0))
    return float(not_a_loop * not_an_echo) if tokens else 0.0


def features(replies: Sequence[Reply], options: ScoreOptions) -> tuple[Values, list[str]]:
    """The (replies, 3) inputs of the weights, and the models behind them."""
    exchanges = [Exchange.of(reply) for reply in replies]
    columns, models = zip(*(signal(exchanges, options) for signal in (pmi, sense, similarity)), strict=True)
    # PMI has a long upper tail, from copied names and numbers.
    return np.column_stack([np.arcsinh(columns[0]), *columns[1:]]), list(models)


def relevance(inputs: Values, bias: float = BIAS, weights: Sequence[float] = WEIGHTS) -> Values:
    return 1 / (1 + np.exp(-(bias + inputs @ np.asarray(weights))))


def coherence(sample: Sample) -> Measurement:
    values = np.array([originality_of(reply) for reply in sample.replies])
    undecided = np.flatnonzero(values > 0).tolist()
    inputs, models = features([sample.replies[row] for row in undecided], sample.options)
    values[undecided] *= relevance(inputs)
    return average(values, f"v={VERSION},models={'+'.join(models)}")


def originality(sample: Sample) -> Measurement:
    return average([originality_of(reply) for reply in sample.replies], f"v={VERSION}")


def signal_alone(sample: Sample, signal: Signal) -> Measurement:
    values = np.full(len(sample.replies), math.nan)
    rows = [row for row, reply in enumerate(sample.replies) if reply.context]
    values[rows], model = signal([Exchange.of(sample.replies[row]) for row in rows], sample.options)
    return average(values, f"v={VERSION},model={model}")
