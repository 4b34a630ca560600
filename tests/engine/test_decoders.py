"""Only `mean` and `paper` choose a decoder, and every other setting adjusts the chosen one."""

import random
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import torch

import bodeb
from bodeb.engines.protocol import Abilities, Sampling
from bodeb.models.folder import ModelCard
from bodeb.replying.calibration import read_calibration
from bodeb.replying.decoder import choose_decoder
from bodeb.replying.model import replier_of
from bodeb.replying.prompting import Prompt
from bodeb.replying.settings import DecodingSettings

OURS = Abilities("ours", "", 1024, 8, is_local=True)
ENGINES = [OURS, replace(OURS, follows_instructions=False), Abilities("a server", "", None, 8)]
SEARCHED = {"decoding": {"top_k": 7, "temperature": 1.0}}
CARDS = [
    ({}, "varied"),
    ({"method": "finetune"}, "varied"),
    ({"method": "moped"}, "varied"),
    ({"calibration": {"dial": 0.3}}, "varied"),
    ({"calibration": {"decoder": {"temperature": 0.3, "repeat_penalty": 2.0}}}, "varied"),
    ({"method": "vhred"}, "paper"),
    ({"method": "vhred", "calibration": {"dial": 0.3}}, "varied"),
    (SEARCHED, "paper"),
]
CHOICES = [({}, None), ({"mean": True}, "plain"), ({"paper": True}, "paper")]
# As llama.cpp, vLLM and OpenAI define them.
NEUTRAL = {
    "top_k": -1,
    "top_p": 1,
    "min_p": 0,
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
MOVED = {
    "variety": [0, 0.2, 1], "seed": [7], "temperature": [0, 0.7, 2], "top_k": [1, 40], "top_p": [0, 0.9],
    "min_p": [0.05], "repeat_penalty": [1.5], "presence_penalty": [1], "frequency_penalty": [-1], "noise": [0, 2],
    "contrast": [0.8], "phrase_penalty": [2], "length_bonus": [0.5], "candidates": [1, 3], "max_new_tokens": [9],
    "confidence": [False], "min_confidence": [0.5], "abstain": [True], "fallback": ["Pass."], "uncertainty": [True],
    "batch_size": [1], "fixed_draw": [0, 3], "independent": [True], "noise_seed": [4],
}  # fmt: skip
CONTEXTS = [turns[:1] for turns in tiny.dialogues("test")[:3]]


def chosen(settings, card=None, engine=OURS):
    card = ModelCard(
        **{"method": "bodeb-m", "base": "", "rendering": "eos", "context_limit": 9, **(card or {})}
    )
    return choose_decoder(DecodingSettings(**settings), card, read_calibration(Path(), card), engine)


def cases(count=600):
    """Settings that do not contradict each other, with a card, an engine and the decoder that they should get."""
    chance = random.Random(0)
    while count:
        (card, usual), (choice, name) = chance.choice(CARDS), chance.choice(CHOICES)
        moved = {each: chance.choice(MOVED[each]) for each in chance.sample(list(MOVED), chance.randrange(5))}
        try:
            DecodingSettings(**choice, **moved)
        except bodeb.BodebError:
            continue
        count -= 1
        yield choice | moved, card, chance.choice(ENGINES), name or usual


def test_no_setting_but_mean_and_paper_changes_the_decoder():
    assert {*MOVED, "mean", "paper"} == set(DecodingSettings.names())
    for settings, card, engine, name in cases():
        assert chosen(settings, card, engine).name == name, (settings, card)


def test_a_setting_at_its_default_or_neutral_value_changes_nothing():
    for settings, card, engine, _ in cases():
        expected = chosen(settings, card, engine)
        for restated in (DecodingSettings().model_dump(), NEUTRAL):
            assert chosen(restated | settings, card, engine) == expected, (settings, card)


def test_a_clients_usual_temperature_leaves_the_dial_where_it_was():
    for settings, card, engine, name in cases():
        if name == "varied":
            assert chosen({"temperature": 1} | settings, card, engine) == chosen(settings, card, engine)


def test_variety_0_never_samples():
    for settings, card, engine, _ in cases():
        assert chosen(settings | {"variety": 0}, card, engine).sampling.temperature == 0, (settings, card)


@pytest.mark.parametrize(
    ("card", "settings", "expected", "longest"),
    [
        ({}, {"paper": True}, {"noise": 1}, 64),
        ({}, {"mean": True}, {}, 512),
        ({}, {"mean": True, "paper": True}, {}, 64),
        ({}, {"mean": True, "temperature": 0.7}, {"temperature": 0.7}, 512),
        ({}, {"mean": True, "top_p": 0.5}, {"temperature": 1, "top_p": 0.5}, 512),
        ({}, {"paper": True, "fixed_draw": 3}, {"noise": 1, "fixed_draw": 3}, 64),
        ({"calibration": {"dial": 0.9}}, {"paper": True}, {"noise": 1}, 64),
        (SEARCHED, {}, {"noise": 1, "temperature": 1, "top_k": 7}, 64),
        (SEARCHED, {"top_k": 2}, {"noise": 1, "temperature": 1, "top_k": 2}, 64),
        (SEARCHED, {"mean": True}, {}, 512),
    ],
)
def test_the_plain_and_published_decoders_are_as_the_manual_says(card, settings, expected, longest):
    found = chosen(settings, card)
    assert (found.sampling, found.longest) == (Sampling(**expected, candidates=None), longest)


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_variety_0_is_transformers_greedy_text_at_the_mean(trained, architecture):
    model, stock = bodeb.load(trained(architecture), device="cpu"), tiny.plain(trained(architecture))
    engine = replier_of(model).engine
    unfit = engine.scheduler.sampler.vocabulary.unfit_to_open.nonzero().flatten().tolist()
    for turns in CONTEXTS:
        ids = torch.tensor([engine.encode(Prompt(turns)).ids])
        written = stock.generate(ids, max_new_tokens=6, begin_suppress_tokens=unfit, eos_token_id=[0, 2])
        greedy = engine.renderer.decode([at for at in written[0, ids.shape[1] :].tolist() if at > 2]).strip()
        for choice in ({}, {"paper": True}, {"mean": True, "temperature": 1}):
            siblings = model.answers(turns, 2, variety=0, max_new_tokens=6, **choice)
            assert [(each.text, each.repeat) for each in siblings] == [(greedy, False), (greedy, True)]


def test_a_model_with_no_card_is_varied_and_says_so(base):
    siblings = bodeb.load(base("gpt2")).answers("Name one fruit.", 4, max_new_tokens=8)
    assert {each.decoder for each in siblings} == {"varied"}
    assert len({each.text for each in siblings}) == 4


def test_answers_makes_no_pass_but_those_that_write_the_reply(trained):
    def read(**settings):
        model, passes = bodeb.load(trained("gpt2"), device="cpu"), []
        embedding = replier_of(model).engine.scheduler.runner.network.stock.get_input_embeddings()
        embedding.register_forward_pre_hook(lambda _, given: passes.append(given[0].numel()))
        return model.answers("Hello", mean=True, max_new_tokens=5, **settings)[0], passes

    answer, passes = read()
    assert passes == [answer.prompt_tokens, 1, 1, 1, 1]
    assert answer.confidence is not None
    assert answer.uncertainty is None
    answer, more = read(uncertainty=True)
    assert answer.uncertainty.epistemic > 0
    assert len(more) > len(passes)
