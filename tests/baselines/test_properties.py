"""What each method's paper built it for, shown on a corpus where the right behaviour is known.

A context names one of four topics among random words, and each topic has three valid replies. For one topic they are
equally likely, so that a little noise tips greedy decoding from one to another. For the rest, only a latent can.
"""

import json
import math
import random
from functools import cache
from itertools import pairwise
from statistics import fmean

import pytest

import bodeb
from bodeb.baselines.daim import Daim
from bodeb.baselines.ragged import Texts
from bodeb.corpus import open_corpus
from bodeb.models.folder import read_card
from bodeb.models.methods import METHODS, SPREAD
from bodeb.models.pretrained import load_tokenizer
from bodeb.studies.blank import write_blank
from bodeb.studies.recipe import Blank
from bodeb.training.checkpoint import Checkpoint

TOPICS = ("tea", "rain", "jazz", "chess")
FORMS = ("i love {} a lot", "no {} for me", "is the {} good")
TOSS_UP = "chess"
SHARES = dict.fromkeys(TOPICS, (0.5, 0.3, 0.2)) | {TOSS_UP: (1 / 3,) * 3}
FILLERS = ("well", "so", "then", "now", "oh", "hey", "right", "look")


def valid(topic):
    return {form.format(topic) for form in FORMS}


def context_on(topic, chance):
    words = chance.choices(FILLERS, k=chance.randint(1, 4))
    words.insert(chance.randint(0, len(words)), topic)
    return " ".join(words)


def dialogues(each, seed):
    """So many on each topic, in exactly its shares."""
    chance = random.Random(seed)
    found = [
        [context_on(topic, chance), form.format(topic)]
        for topic in TOPICS
        for form, share in zip(FORMS, SHARES[topic], strict=True)
        for _ in range(round(share * each))
    ]
    return chance.sample(found, len(found))


CORPUS = {"train": dialogues(240, 0), "validation": dialogues(30, 1)}
ASKED = {topic: context_on(topic, random.Random(topic)) for topic in TOPICS}
LATENT = ("cvae", "ua-cvae", "gvt", "svt", "vhred")
RANKING = ("hredgan-u", "hredgan-w", "aboots-u", "aboots-w")


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    root = tmp_path_factory.mktemp("learned")
    write_blank(open_corpus(CORPUS), Blank(size="2x32", vocabulary=320), 0, root / "blank")

    @cache
    def folder(method):
        own = {"base": str(root / "blank"), "learning_rate": 3e-3, "batch_replies": 32, "dropout": 0}
        own = {"width": 32} if METHODS[method].from_scratch else own
        if method in RANKING:
            own["pretraining"] = 0.3  # so that the discriminator has time to learn
        steps = 500 if method in ("cvae", "ua-cvae", "daim") else 300
        return bodeb.train(CORPUS, root / method, method=method, max_steps=steps, validate_every=1000, **own)

    return folder


def last_validation(folder):
    return json.loads((folder / "log.jsonl").read_text().splitlines()[-1])


def drawn(folder, count=24, **settings):
    """Replies for each topic: by default greedy, each under a draw of its own."""
    model = bodeb.load(folder)
    settings = {"paper": True, "max_new_tokens": 10} | settings
    return {topic: [each.text for each in model.answers(ASKED[topic], count, **settings)] for topic in TOPICS}


def valid_share(replies):
    return fmean(text in valid(topic) for topic, texts in replies.items() for text in texts)


@pytest.mark.parametrize("method", [name for name in METHODS if name != SPREAD])
def test_replies_follow_the_context_and_the_loss_rises_with_another(learned, method):
    model = bodeb.load(learned(method))
    assert all(model.reply(ASKED[topic], mean=True) in valid(topic) for topic in TOPICS)
    for topic, other in pairwise(TOPICS):
        own, misled = (model.score(ASKED[each], FORMS[0].format(topic)).logprob for each in (topic, other))
        assert own - misled > math.log(len(TOPICS))
    if METHODS[method].baseline:
        assert last_validation(learned(method))["context_gain"] > math.log(len(TOPICS))


@pytest.mark.parametrize("method", ["finetune", "transformer", "hred"])
def test_likelihood_alone_learns_the_shares_and_always_gives_the_commonest(learned, method):
    model = bodeb.load(learned(method))
    contexts = [context_on("tea", random.Random(seed)) for seed in range(20)]  # their random words sway it
    found = [
        fmean(math.exp(model.score(each, form.format("tea")).logprob) for each in contexts) for form in FORMS
    ]
    assert found == pytest.approx(SHARES["tea"], abs=0.1)
    assert set(drawn(learned(method))["tea"]) == {FORMS[0].format("tea")}


def test_the_hierarchy_carries_a_topic_over_a_later_turn(tmp_path):
    apart = {split: [[first, "so", last] for first, last in own] for split, own in CORPUS.items()}
    model = bodeb.load(bodeb.train(apart, tmp_path, method="hred", width=32, max_steps=400))
    assert all(model.reply([ASKED[topic], "so"]) in valid(topic) for topic in TOPICS)


@pytest.mark.parametrize("method", LATENT)
def test_latents_give_the_several_valid_replies(learned, method):
    replies, last = drawn(learned(method)), last_validation(learned(method))
    assert valid_share(replies) > 0.9
    assert fmean(len(valid(topic) & set(replies[topic])) for topic in TOPICS) >= 2.5
    assert last["kl"] > 0.5
    assert last["active_units"]


@pytest.mark.parametrize(
    "method", ["bodeb-m", "bodeb-g", "moped", "rl-transformer", "hredgan-u", "hredgan-w"]
)
def test_noise_decides_a_toss_up_and_leaves_what_is_certain(learned, method):
    """Likelihood teaches a network to ignore its noise, so the draws are widened."""
    alone = {"candidates": 1} if method in RANKING else {}
    count, noise = {"hredgan-u": (200, 2), "hredgan-w": (24, 1)}.get(method, (24, 3))
    replies = drawn(learned(method), count, noise=noise, **alone)
    assert len(valid(TOSS_UP) & set(replies[TOSS_UP])) > 1
    assert valid_share(replies) > 0.8
    assert len(set(drawn(learned(method), paper=False, mean=True, **alone)[TOSS_UP])) == 1


@pytest.mark.parametrize("method", RANKING)
def test_the_discriminator_knows_generated_replies_and_its_ranking_helps(learned, method):
    assert last_validation(learned(method))["discriminator_accuracy"] > 0.6
    first, best = (drawn(learned(method), 100, temperature=2, candidates=count) for count in (1, 8))
    assert valid_share(best) > valid_share(first) + 0.03


def test_daims_backward_generator_recovers_the_topic_from_a_reply(learned):
    folder = learned("daim")
    network, tokenizer = Daim.open(folder, read_card(folder)).eval(), load_tokenizer(str(folder))

    def texts(*rows):
        return Texts([[*tokenizer.encode(row), network.end] for row in rows], network.device)

    sources = texts(*(f"oh {topic}" for topic in TOPICS))
    for at, topic in enumerate(TOPICS):
        replies = texts(*[FORMS[0].format(topic)] * len(TOPICS))
        assert network.direction(1, replies, sources).nll.argmin() == at


def test_a_collapsed_latent_and_an_ignored_context_are_warned_of(tmp_path, caplog):
    bodeb.train(CORPUS, tmp_path, method="vhred", width=16, max_steps=4, annealing=0)
    assert "the latent has collapsed" in caplog.text
    assert "hardly uses its context" in caplog.text


SUPERSEDED = {"pretraining": 0.5, "annealing": 0.5, "latent_kl_weight": 1}


def kl_weight_of_vhred(out, **settings):
    settings = {"method": "vhred", "width": 16, "max_steps": 4, "validate_every": 1} | settings
    return read_card(bodeb.train(CORPUS, out, **settings)).settings["latent_kl_weight"]


def test_a_run_that_began_with_superseded_defaults_keeps_them(tmp_path):
    kl_weight_of_vhred(tmp_path, **SUPERSEDED)
    assert kl_weight_of_vhred(tmp_path) == 1
    assert kl_weight_of_vhred(tmp_path, overwrite=True) == 0.3


@pytest.mark.parametrize(("changed", "weight"), [({}, 1), ({"seed": 1}, 0.3)])
def test_overwriting_keeps_superseded_defaults_only_if_it_resumes(tmp_path, monkeypatch, changed, weight):
    """Studies train with `overwrite`."""
    save = Checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_stop)
        kl_weight_of_vhred(tmp_path, **SUPERSEDED)
    assert kl_weight_of_vhred(tmp_path, overwrite=True, **changed) == weight


@pytest.mark.parametrize("method", ["hred", "hredgan-u", "daim"])
def test_a_model_from_before_the_shortcuts_trains_on_without_them(tmp_path, method):
    earlier = {"shortcuts": False, "weight_decay": 0, "batch_replies": 32}
    folder = bodeb.train(CORPUS, tmp_path / "old", method=method, width=16, max_steps=4, **earlier)
    card = json.loads((folder / "bodeb.json").read_text())
    del card["settings"]["shortcuts"]
    (folder / "bodeb.json").write_text(json.dumps(card))

    further = bodeb.train(CORPUS, tmp_path / "further", method=method, base=str(folder), max_steps=2)
    assert read_card(further).settings["shortcuts"] is False
    longer = read_card(bodeb.train(CORPUS, folder, method=method, width=16, max_steps=6))
    assert (longer.training["steps"], longer.settings | earlier) == (6, longer.settings)
