"""What each method's paper built it for, shown on a corpus where the right behaviour is known.

A context names one of four topics among random words. Each topic has three valid replies, equally likely. So the
context is worth ln 4 nats, and what is left open is one choice of three.
"""

import json
import random
from functools import cache

import pytest

import bodeb
from bodeb.corpus import open_corpus
from bodeb.models.methods import METHODS
from bodeb.studies.blank import write_blank
from bodeb.studies.recipe import Blank

TOPICS = ("tea", "rain", "jazz", "chess")
FORMS = ("i love {} a lot", "no {} for me", "is the {} good")
FILLERS = ("well", "so", "then", "now", "oh", "hey", "right", "look")


def valid(topic):
    return {form.format(topic) for form in FORMS}


def context_on(topic, chance):
    words = chance.choices(FILLERS, k=chance.randint(1, 4))
    words.insert(chance.randint(0, len(words)), topic)
    return " ".join(words)


def dialogues(count, seed):
    chance = random.Random(seed)
    topics = chance.choices(TOPICS, k=count)
    return [[context_on(topic, chance), chance.choice(FORMS).format(topic)] for topic in topics]


CORPUS = {"train": dialogues(1000, 0), "validation": dialogues(64, 1)}
ASKED = {topic: context_on(topic, random.Random(topic)) for topic in TOPICS}
