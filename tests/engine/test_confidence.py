"""The confidence: its signals against stock transformers and worked examples, and what is done with it."""

import json
import math
from types import SimpleNamespace

import pytest
import regex
import tiny
import torch

import bodeb
from bodeb.engine.profile import Profile
from bodeb.engine.request import Doubt
from bodeb.engine.settings import DecodingSettings
from bodeb.replying.confidence import ContextWords, ReplySignals, chance, signals_of
from bodeb.replying.messages import Prompt
from bodeb.replying.model import replier_of

FAQ = "We open at nine . " + " ".join(f"item{n}" for n in range(30))
TEXTS = [
    "",
    *(f" {word}" for word in f"{FAQ} It is the capital of Peru Lima Li ten Yes When do you".split()),
    "ma",
]
FUNCTION = {"", " We", " at", " .", " It", " is", " the", " of", " Yes", " When", " do", " you"}
PROFILE = Profile(TEXTS, [text not in FUNCTION for text in TEXTS], [], torch.zeros(1))
WORDS = SimpleNamespace(
    encode=lambda text: [
        TEXTS.index(each if each == "ma" else f" {each}") for each in regex.findall(r"[\w.]+", text)
    ]
)


def signals(turns, reply, system=None, is_open=False, shown=None):
    """Token n has a log-probability of -n / 10, and every step an entropy of 2."""
    tokens = WORDS.encode(reply)
    doubts = [Doubt(-at / 10, 2.0) for at in range(len(tokens) + 1)]
    row = SimpleNamespace(tokens=tokens, doubts=doubts, is_open=is_open)
    return signals_of(row, shown or len(tokens), ContextWords(turns, system, WORDS, PROFILE, 1000), PROFILE)


def test_only_the_words_that_answer_are_weighed():
    found = signals(["the capital of Peru"], "the capital of Peru is Li|ma .")
    assert found == pytest.approx(ReplySignals(answer_log_p=-0.5 - 0.6, entropy=2, log_length=math.log(9)))


def test_a_reply_that_restates_the_question_or_an_earlier_turn_is_marked():
    assert signals(["the capital of Peru"], "It is the capital of Peru .").restates == 1
    assert signals(["the capital of Peru"], "Yes").restates == 0
    assert signals(["Peru", "Lima", "When"], "Lima at ten").repeats == 0.5


@pytest.mark.parametrize(
    ("turns", "system"), [(["When do you open"], FAQ), ([f"{FAQ}\n\nWhen do you open"], None)]
)
def test_an_answer_is_looked_for_in_a_passage(turns, system):
    right, invented = (signals(turns, f"We open at {hour}", system) for hour in ("nine", "ten"))
    assert (right.supported, right.unsupported, invented.supported, invented.unsupported) == (1, 0, 0, 1)
    assert chance(right, None) > chance(invented, None) + 0.2
    of_a_mere_persona = signals(["When do you open"], "We open at ten", "We open at nine")
    assert of_a_mere_persona.unsupported == 0


def test_one_of_many_right_answers_is_not_doubted_for_being_unlikely():
    early, late = (signals(["When"], reply, is_open=True) for reply in ("ten", "It is at the ten"))
    assert early == late == ReplySignals(is_open=1, open_entropy=2)


def test_what_follows_a_stop_string_does_not_count():
    assert signals(["When"], "at nine . Lima", shown=2).answer_log_p == pytest.approx(-0.1)


def test_the_chance_is_the_logistic_function_of_the_stored_weights():
    assert chance(ReplySignals(entropy=2), {"bias": math.log(3) + 1, "entropy": -0.5}) == 0.75
    assert chance(ReplySignals(), {"bias": -1e6}) == 0


@pytest.mark.parametrize("settings", [{"mean": True}, {"mean": True, "temperature": 1.5}, {"variety": 0.5}])
def test_doubts_are_the_stock_models_own(trained, settings):
    replier = replier_of(bodeb.load(trained("llama")))
    ticket = replier.submit(Prompt(["Any plans?"]), DecodingSettings(max_new_tokens=6, **settings))
    while not ticket.finished:
        replier.step()
    ((row,),), prompt = ticket.request.siblings, ticket.request.prompt
    logits = tiny.plain(trained("llama"))(torch.tensor([prompt + row.tokens])).logits[0, len(prompt) - 1 : -1]
    stock = torch.distributions.Categorical(logits=logits)
    expected = torch.stack([stock.log_prob(torch.tensor(row.tokens)), stock.entropy()], 1)
    torch.testing.assert_close(torch.tensor(row.doubts[: len(row.tokens)]), expected, atol=1e-4, rtol=0)


def test_it_changes_no_reply_and_a_threshold_withholds_just_those_below_it(trained):
    model, settings = (
        bodeb.load(trained("gpt2")),
        {"temperature": 1, "max_new_tokens": 5, "uncertainty": False},
    )
    rated, plain = (model.answers("Any plans?", 12, confidence=each, **settings) for each in (True, False))
    assert [each.text for each in rated] == [each.text for each in plain]
    assert {each.confidence for each in plain} == {None}
    assert not any(each.calibrated for each in rated)
    least = max(each.confidence for each in rated)
    kept = model.answers("Any plans?", 12, min_confidence=least, fallback="Ask a person.", **settings)
    assert [each.text for each in kept] == [
        each.text if each.confidence == least else "Ask a person." for each in rated
    ]
    assert 0 < sum(each.abstained for each in kept) < 12
    assert "".join(model.stream("Any plans?", min_confidence=1, fallback="No idea.")) == "No idea."
    with pytest.raises(bodeb.BodebError, match="only one of --min-confidence"):
        model.answers("Any plans?", min_confidence=0.5, confidence=False)


def test_the_replies_file_has_it_unless_it_is_switched_off(trained, sample, tmp_path):
    def first(**settings):
        out = bodeb.generate(trained("gpt2"), sample, tmp_path / "out", limit=1, overwrite=True, **settings)
        return json.loads(out.read_text())

    line = first()
    (reply,) = bodeb.load(trained("gpt2")).answers(line["context"])
    assert (line["confidence"], line["calibrated"]) == (reply.confidence, False)
    assert "confidence" not in first(confidence=False)
    assert first(min_confidence=1)["abstained"] is True
