"""The confidence: its signals against stock transformers and worked examples, and what is done with it."""

import json
import math
import re

import pytest
import tiny
import torch

import bodeb
from bodeb.engines.protocol import Generated, Token
from bodeb.replying.confidence import ContextWords, ReplySignals, chance, signals_of
from bodeb.replying.model import replier_of
from bodeb.replying.prompting import Prompt
from bodeb.variety.kinds import kind_of

FAQ = """Answer from this FAQ.
Q: When do you open?
A: At 9.
Q: Do you deliver?
A: Yes, within ten miles.
Q: What does a tyre cost?
A: $30.
""" + " ".join(f"item{n}" for n in range(30))


def signals(turns, reply, system=None, kind=None):
    """Token n has a log-probability of -n / 10. `|` parts a word into tokens."""
    texts = re.findall(r" ?[^ |]+", reply)
    tokens = tuple(Token(text, -at / 10, ((text.encode(), -at / 10),)) for at, text in enumerate(texts))
    asked = ContextWords(turns, system, kind or kind_of(turns[-1], [system or ""]))
    return signals_of(Generated("".join(texts), "stop", tokens), asked)


def test_only_the_words_that_answer_are_weighed():
    found = signals(["What is the capital of Peru?"], "The capital of Peru is Li|ma|.")
    assert (found.answer_log_p, found.log_length) == pytest.approx((-0.5 - 0.6, math.log(9)))


def test_a_reply_that_restates_the_question_or_an_earlier_turn_is_marked():
    assert signals(["What is the capital of Peru?"], "It is the capital of Peru.").restates == 1
    assert signals(["Is Lima in Peru?"], "Yes").restates == 0
    assert signals(["Peru", "Lima", "When?"], "Lima at dawn", kind="exact").repeats == 0.5


def test_only_another_answer_is_a_rival():
    others = {" Lima": 0.4, " lima": 0.1, " Quito": 0.25, " the": 0.1, " Peru": 0.1}
    token = Token(" Lima", math.log(0.4), tuple((text.encode(), math.log(p)) for text, p in others.items()))
    found = signals_of(Generated("Lima", "stop", (token,)), ContextWords(["Capital of Peru?"], None, "exact"))
    assert found.rivalled == pytest.approx(0.25 / 0.75)
    assert found.entropy == pytest.approx(
        -sum(p * math.log(p) for p in others.values()) - 0.05 * math.log(0.025)
    )


@pytest.mark.parametrize(
    ("question", "right", "other_question", "invented"),
    [
        ("When do you open?", "We open at 9.", "When do you open?", "We open at 7 sharp."),
        ("Do you deliver?", "Yes, we deliver.", "Do you sell gloves?", "Yes, we sell gloves."),
        ("Do you deliver?", "Yes.", "Do you sell gloves?", "Yes."),
        (
            "What would a tyre cost me?",
            "A tyre costs $30.",
            "What would a bell weigh?",
            "A bell weighs 90 grams.",
        ),
    ],
)
def test_a_reply_is_checked_against_one_item_of_a_faq(question, right, other_question, invented):
    ours, theirs = (
        chance(signals([asked], text, FAQ), None)
        for asked, text in ((question, right), (other_question, invented))
    )
    assert ours > 0.5 > theirs


@pytest.mark.parametrize("message", ["hi, how are you?", "Thanks a lot!", "Tell me a joke.", "Name a fruit."])
def test_small_talk_and_a_free_choice_are_not_doubted_beside_a_faq(message):
    assert chance(signals([message], "Oh, gladly: kumquat", FAQ), None) > 0.7


def test_the_chance_is_the_logistic_function_of_the_stored_weights():
    assert chance(ReplySignals(entropy=2), {"bias": math.log(3) + 1, "entropy": -0.5}) == 0.75
    assert chance(ReplySignals(), {"bias": -1e6}) == 0


@pytest.mark.parametrize("settings", [{"mean": True}, {"mean": True, "temperature": 1.5}, {"variety": 0.5}])
def test_it_reads_the_stock_models_own_probabilities(trained, settings):
    model, folder = bodeb.load(trained("llama")), trained("llama")
    (reply,) = model.answers("Any plans?", max_new_tokens=6, logprobs=True, top_logprobs=5, **settings)
    prompt, ids = (
        replier_of(model).engine.encode(Prompt(["Any plans?"])).ids,
        [each.id for each in reply.tokens],
    )
    log_p = tiny.plain(folder)(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1].log_softmax(1)
    found = torch.tensor([[value for _, value in token.alternatives] for token in reply.tokens])
    torch.testing.assert_close(found, log_p.topk(5).values, atol=1e-4, rtol=0)
    assert reply.confidence == model.answers("Any plans?", max_new_tokens=6, **settings)[0].confidence


def test_it_changes_no_reply_and_a_threshold_withholds_just_those_below_it(trained):
    model, settings = (
        bodeb.load(trained("gpt2")),
        {"mean": True, "temperature": 1, "max_new_tokens": 5},
    )
    rated, plain = (
        model.answers("When did Rome fall?", 12, confidence=each, **settings) for each in (True, False)
    )
    assert [each.text for each in rated] == [each.text for each in plain]
    assert {each.confidence for each in plain} == {None}
    assert not any(each.calibrated for each in rated)
    least = max(each.confidence for each in rated)
    kept = model.answers(
        "When did Rome fall?", 12, min_confidence=least, fallback="Ask a person.", **settings
    )
    assert [each.text for each in kept] == [
        each.text if each.confidence == least else "Ask a person." for each in rated
    ]
    assert 0 < sum(each.abstained for each in kept) < 12
    assert "".join(model.stream("Any plans?", min_confidence=1, fallback="No idea.")) == "No idea."
    with pytest.raises(bodeb.BodebError, match="only one of --min-confidence"):
        model.answers("Any plans?", min_confidence=0.5, confidence=False)


def test_the_replies_file_has_it_unless_it_is_switched_off(trained, sample, tmp_path):
    def first(**settings):
        out = bodeb.generate(
            trained("gpt2"), sample, tmp_path / "out.jsonl", limit=1, overwrite=True, **settings
        )
        return json.loads(out.read_text())

    line = first()
    (reply,) = bodeb.load(trained("gpt2")).answers(line["context"])
    assert (line["confidence"], line["calibrated"]) == (reply.confidence, False)
    assert first(confidence=False)["confidence"] is None
    assert first(min_confidence=1)["abstained"] is True
