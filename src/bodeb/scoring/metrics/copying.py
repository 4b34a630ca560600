"""Replies taken from the training corpus: whole, or in a long run of words."""

from typing import NamedTuple

from bodeb.corpus import open_corpus
from bodeb.scoring.measurement import Measurement, average
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import ngrams, words
from bodeb.support.errors import BodebError

SPAN = 8


class _Found(NamedTuple):
    turns: set[tuple[str, ...]]
    spans: set[tuple[str, ...]]
    corpus: str


def copied(sample: Sample) -> Measurement:
    found = sample.once(_search)
    return average([tuple(tokens) in found.turns for tokens in sample.words], found.corpus)


def copied_span(sample: Sample) -> Measurement:
    found = sample.once(_search)
    flags = [not found.spans.isdisjoint(ngrams(tokens, SPAN)) for tokens in sample.words]
    return average(flags, f"words={SPAN},{found.corpus}")


def _search(sample: Sample) -> _Found:
    """Index the replies and pass over the corpus once, since the corpus is the larger by far."""
    source = sample.options.train_corpus
    if source is None:
        raise BodebError("The copying rates need a corpus to look in. Add --train-corpus CORPUS.")
    replies = {tuple(tokens) for tokens in sample.words if tokens}
    reply_spans = {span for tokens in replies for span in ngrams(tokens, SPAN)}
    turns: set[tuple[str, ...]] = set()
    spans: set[tuple[str, ...]] = set()
    turn_count = 0
    for dialogue in open_corpus(source).dialogues("train"):
        for turn in dialogue.turns:
            tokens = tuple(words(turn))
            turn_count += 1
            if tokens in replies:
                turns.add(tokens)
            spans.update(reply_spans.intersection(ngrams(tokens, SPAN)))
    return _Found(turns, spans, f"corpus={source.name},turns={turn_count}")
