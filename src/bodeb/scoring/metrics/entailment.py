"""UE, the Utterance Entailment score (Lee et al. 2022), and its form in the BODEB paper's appendix A.2.2.

An NLI classifier rates the reply against each piece of the context: entailment +1, neutral 0,
contradiction -1. A reply whose context has no piece left to rate is undefined.
"""

import math
import re
from collections.abc import Sequence
from itertools import islice

from bodeb.scoring.measurement import Measurement, average
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import words
from bodeb.support.errors import BodebError

SHORTEST_SENTENCE = 4
ORIGINAL_TURNS = 4
MAX_TOKENS = 128

_RATINGS = {"entail": 1, "neutral": 0, "contradict": -1}
_SENTENCE_END = re.compile(
    r"(?:(?<=[.!?…])|(?<=[.!?…][\"”)]))(?<!\bMr\.)(?<!\bMs\.)(?<!\bDr\.)(?<!\bMrs\.)(?<!\b\w\.\w\.)\s+|\n",
    re.IGNORECASE,
)


def sentences(text: str) -> list[str]:
    return [piece.strip() for piece in _SENTENCE_END.split(text) if piece.strip()]


def ue(sample: Sample) -> Measurement:
    from bodeb.scoring.networks import PairClassifier

    options = sample.options
    aggregate = options.ue_aggregate or ("mean" if options.ue_form == "bodeb" else "sum")
    classifier = PairClassifier(options.ue_model, options, MAX_TOKENS)
    rating_of_label = _label_ratings(classifier.labels, options.ue_model)

    pieces = [_pieces(reply.context, options.ue_form) for reply in sample.replies]
    pairs = [
        (reply.response, piece) if options.ue_order == "response-first" else (piece, reply.response)
        for reply, its_pieces in zip(sample.replies, pieces, strict=True)
        for piece in its_pieces
    ]
    ratings = (rating_of_label[logits.argmax()] for logits in classifier.logits(pairs))
    values = [
        sum(islice(ratings, count)) / (count if aggregate == "mean" else 1) if count else math.nan
        for count in map(len, pieces)
    ]
    settings = f"form={options.ue_form},order={options.ue_order},agg={aggregate},model={classifier.identity}"
    return average(values, settings)


def _pieces(context: Sequence[str], form: str) -> Sequence[str]:
    if form == "original":
        return context[-ORIGINAL_TURNS:]
    return [each for turn in context for each in sentences(turn) if len(words(each)) >= SHORTEST_SENTENCE]


def _label_ratings(labels: Sequence[str], model: str) -> list[int]:
    ratings = [
        rating for label in labels for stem, rating in _RATINGS.items() if label.lower().startswith(stem)
    ]
    if len(labels) != 3 or sorted(ratings) != [-1, 0, 1]:
        raise BodebError(
            f"{model} has the labels {', '.join(labels)}, not entailment, neutral and contradiction. "
            "Give --ue-model a three-way NLI classifier, or name its labels in id2label in its config.json."
        )
    return ratings
