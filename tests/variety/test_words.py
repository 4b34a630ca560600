"""What is told from wording alone: a message's kind, repeats, and the traces of a plan."""

import random

import pytest

from bodeb.engines.protocol import Generated, Token
from bodeb.variety.faults import is_unfit_as_data, unwrapped
from bodeb.variety.kinds import is_a_faq, kind_of
from bodeb.variety.repeats import Repeats, Ruts
from bodeb.variety.words import voices_for


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("In which year did the Berlin Wall fall?", "exact"),
        ("Wie hoch ist die Zugspitze?", "exact"),
        ("Name a river in Asia.", "pick"),
        ("What is a deity from Norse mythology?", "pick"),
        ("Write a one-sentence customer complaint about a late delivery.", "write"),
        ("hi, how are you?", "talk"),
    ],
)
def test_a_message_is_taken_for_its_kind(message, kind):
    assert kind_of(message) == kind


@pytest.mark.parametrize(
    ("text", "is_repeat"),
    [
        ("my PARCEL arrived soaked, and torn!", True),
        ("Both parcels arrived torn and soaking wet.", True),
        ("My parcel went to a neighbour.", False),
        ("我的包裹湿透了", False),
    ],
)
def test_a_repeat_is_found_in_other_words(text, is_repeat):
    repeats = Repeats()
    repeats.add("My parcel arrived soaked and torn.")
    assert repeats.holds(text) == is_repeat


def test_a_reply_that_was_let_stream_never_turns_out_a_rut():
    chance, released = random.Random(0), 0
    words = "tulip anvil comet walrus pepper violin harbor cactus marble falcon the of".split()  # noqa: SIM905
    for _ in range(300):
        ruts = Ruts([" ".join(chance.sample(words, 5)) for _ in range(2)], "Go on.")
        reply = " ".join(chance.choices(words, k=chance.randint(1, 14)))
        if any(ruts.has_left(reply[:end]) for end in range(len(reply) + 1)):
            released += 1
            assert not ruts.holds(reply)
    assert 20 < released < 280


@pytest.mark.parametrize(
    ("text", "bare"),
    [
        ('"Is it open?"', "Is it open?"),
        ('A user might ask, "Is it open?" This is polite.', "Is it open?"),
        ("Sure! Here is one:\n\nIs it open?", "Is it open?"),
        ('She said "no" and left.', 'She said "no" and left.'),
        ('"Go," he said, "now."', '"Go," he said, "now."'),
    ],
)
def test_a_preamble_and_wrapping_quotes_come_off_the_text_and_its_tokens(text, bare):
    tokens = tuple(Token(text[at : at + 3]) for at in range(0, len(text), 3))
    found = unwrapped(Generated(text, "stop", tokens), of_preamble=True)
    assert found.text == "".join(token.text for token in found.tokens) == bare


def test_a_length_that_the_prompt_demands_is_not_overruled():
    assert "Under ten words." in voices_for("Write a review of a kettle.")
    assert "Under ten words." not in voices_for("Write a three-sentence review of a kettle.")
    assert voices_for("Write a story in which a king might say no.") == []


def test_a_short_faq_is_one_and_a_long_character_card_is_not():
    assert is_a_faq(
        "You help at Bell Cycles.\nQ: When do you open?\nA: At 9, Monday to Friday.\nQ: Phone?\nA: 555-0142."
    )
    card = "You are Orla, 34, an innkeeper since 1402, with 2 cats. " + " ".join(
        f"trait{n}" for n in range(40)
    )
    assert not is_a_faq(card + "\nGuest: Any rooms?\nOrla: Who asks?")
    assert kind_of("Heard any rumours lately?", [card]) == kind_of("Heard any rumours lately?") != "exact"


@pytest.mark.parametrize(
    ("text", "is_unfit"),
    [("I arrive on [check-in date].", True), ("Dear [Name],", True), ("I arrive on 3 May [1].", False)],
)
def test_a_placeholder_is_no_data(text, is_unfit):
    assert is_unfit_as_data(Generated(text, "stop")) == is_unfit
