"""A set of siblings, from a model that on its own always says the same."""

import json
import re

import pytest

import bodeb
from bodeb.variety import kinds

FRUITS = ["apple", "banana", "cherry", "damson", "elderberry"]
SUBJECTS = ["otters", "volcanoes", "bagpipes", "glaciers", "lanterns", "mushrooms"]
JOKE = "Why did the chicken cross the road?"


def listed(asked, items):
    text = "\n".join(f"{number}. {item}" for number, item in enumerate(items, 1))
    return text.removeprefix("1.") if asked.begun else text


def is_a_plan(asked):
    return "10 " in asked.turns[-1]


def hint(asked):
    found = re.search(r"\((?:Answer with: |Make it about )(\w+)", asked.turns[-1])
    return found and found[1]


def fruit(asked):
    if is_a_plan(asked):
        return listed(asked, FRUITS)
    if asked.begun.startswith("Try"):
        return " today."
    return f"Try {hint(asked)}" if hint(asked) else "Try apple|banana|fig today."


def joke(asked):
    if is_a_plan(asked):
        return listed(asked, SUBJECTS)
    return f'"What do {hint(asked)} do?"' if hint(asked) else JOKE


def texts(replies):
    return [each.text for each in replies]


@pytest.mark.parametrize("opens", [True, False])
def test_a_pick_takes_each_answer_once_and_then_owns_up(chat_model, opens):
    model, _ = chat_model(fruit, opens)
    replies = model.answers("Name one fruit.", 8)
    named = [each.text.split()[1] for each in replies if not each.repeat]
    assert replies[0].text == "Try apple today."
    assert sorted(named) == FRUITS + ["fig"] * opens  # a fork needs an engine that continues an opening
    assert [each.repeat for each in replies] == [False] * len(named) + [True] * (8 - len(named))


def test_a_plan_gives_each_reply_a_subject_and_leaves_no_trace(chat_model):
    model, engine = chat_model(joke)
    assert texts(model.answers("Tell me a joke.", 5, system="Be wry.")) == [
        JOKE,
        *(f"What do {subject} do?" for subject in SUBJECTS[:4]),
    ]
    assert {(each.system, each.turns[-1].split("\n")[0]) for each in engine.asked} == {
        ("Be wry.", "Tell me a joke.")
    }


@pytest.mark.parametrize(("words", "order"), [(2, [0, 1, 2]), (30, [1, 0, 2])])
def test_a_cut_reply_is_put_last_if_it_ran_on_and_is_better_than_a_repeat(chat_model, words, order):
    def rambling(asked):
        is_cut = hint(asked) in SUBJECTS[:1] + SUBJECTS[2:]
        return f"{hint(asked)} " * words + "…" if is_cut else joke(asked)

    replies = chat_model(rambling)[0].answers("Tell me a joke.", 4)
    assert not any(each.repeat for each in replies)
    assert all(SUBJECTS[at] in reply.text for at, reply in zip(order, replies[1:], strict=True))


@pytest.mark.parametrize(("script", "message"), [(fruit, "Name one fruit."), (joke, "Tell me a joke.")])
def test_asking_for_more_leaves_the_earlier_ones_unchanged(chat_model, script, message):
    model, _ = chat_model(script)
    most = texts(model.answers(message, 9))
    assert [texts(model.answers(message, count)) for count in range(1, 9)] == [most[:n] for n in range(1, 9)]


def test_the_first_reply_streams_at_once_and_costs_no_plan(chat_model):
    model, engine = chat_model(joke)
    pieces = model.stream("Tell me a joke.")
    assert (next(pieces), engine.steps) == ("Why", 1)
    assert "Why" + "".join(pieces) == JOKE
    assert len(engine.asked) == 1


def test_a_question_with_one_answer_is_asked_once_and_greedily(chat_model):
    model, engine = chat_model(lambda asked: "Sydney." if asked.sampling.temperature else "Canberra.")
    replies = model.answers("What is the capital of Australia?", 4, variety=1)
    assert [(each.text, each.repeat) for each in replies] == [("Canberra.", False)] + [
        ("Canberra.", True)
    ] * 3
    assert len(engine.asked) == 1


def test_a_message_that_only_may_be_exact_is_as_varied_as_temperature(chat_model, monkeypatch):
    monkeypatch.setattr(kinds, "chances", lambda _: {"exact": 0.6, "pick": 0.4, "write": 0, "talk": 0})
    model, _ = chat_model(lambda asked: FRUITS[asked.draw // 2] if asked.sampling.temperature else "apple")
    found = [(each.text, each.repeat) for each in model.answers("Which is best?", 4)]
    assert found == [("apple", False), ("apple", True), ("banana", False), ("banana", True)]


def test_a_question_to_a_faq_is_exact_however_it_is_put(chat_model):
    faq = "\n".join(f"Q: What does item{n} cost?\nA: Price{n} is ${n}." for n in range(15))
    model, _ = chat_model(lambda asked: "It is $99." if asked.sampling.temperature else "It is $3.")
    assert set(texts(model.answers("What would I pay each month?", 4, system=faq))) == {"It is $3."}


@pytest.mark.parametrize(
    "unfit",
    [
        "As an AI, I have no sense of humour.",
        "Why did that chicken cross a road, then?",
        "Tell me a joke.",
        "1. Knock\n2. Who",
        "Make it about otters.",
        "",
    ],
)
def test_what_is_unfit_is_dropped_and_replaced(chat_model, unfit):
    model, _ = chat_model(lambda asked: unfit if hint(asked) == "otters" else joke(asked))
    assert texts(model.answers("Tell me a joke.", 2)) == [JOKE, "What do volcanoes do?"]


def test_samples_take_over_when_the_model_cannot_plan(chat_model):
    model, _ = chat_model(lambda asked: "No idea" if is_a_plan(asked) else f"Mind the {SUBJECTS[asked.draw]}")
    assert texts(model.answers("Tell me a joke.", 3)) == [f"Mind the {each}" for each in SUBJECTS[:3]]


def test_a_dry_model_costs_a_bounded_number_of_tries(chat_model):
    model, engine = chat_model(lambda _: JOKE)
    assert [each.repeat for each in model.answers("Tell me a joke.", 3)] == [False, True, True]
    assert len(engine.asked) < 20


def test_a_model_that_only_disclaims_is_made_to_speak_between_quotes(chat_model):
    model, _ = chat_model(
        lambda asked: joke(asked).lstrip('"') if asked.begun else "As an AI, I do not joke."
    )
    assert texts(model.answers("Tell me a joke.", 2))[1].startswith("What do ")


def test_utterances_do_not_share_a_first_word(chat_model):
    def complaint(asked):
        if is_a_plan(asked):
            return listed(asked, SUBJECTS)
        return f' {hint(asked)} broke." Sorry.' if asked.begun else "I am so disappointed."

    model, _ = chat_model(complaint)
    replies = texts(model.answers("Write a one-sentence complaint to a shop.", 4))
    assert replies == [
        "I am so disappointed.",
        "The otters broke.",
        "My volcanoes broke.",
        "It bagpipes broke.",
    ]


def test_a_data_set_keeps_a_name_that_the_system_prompt_demands(chat_model, tmp_path):
    def review(asked):
        if is_a_plan(asked):
            return listed(asked, SUBJECTS)
        return f" Fine {hint(asked) or 'kettle'}." if asked.begun else "Mira: Fine kettle."

    prompt = {"prompt": "Write a review of a shop.", "system": "Begin each reply with your name, Mira."}
    out = bodeb.generate(chat_model(review)[0], [prompt], tmp_path / "rows.jsonl", draws=3, unique=True)
    rows = [json.loads(line)["response"] for line in out.read_text().splitlines()]
    assert rows == [f"Mira: Fine {each}." for each in ("kettle", *SUBJECTS[:2])]


STALE = "Otters juggle pebbles beside rivers every sunny morning."
CHAT = ["I like animals.", "Otters juggle pebbles.", "Hmm.", "Badgers dig."]


def naturalist(asked, own=STALE):
    if is_a_plan(asked):
        return listed(asked, SUBJECTS)
    return " they erupt." if asked.begun else own


@pytest.mark.parametrize("own", [STALE, "As an AI, I know that otters juggle pebbles."])
def test_in_a_lull_the_bot_turns_to_a_subject_that_has_not_come_up(chat_model, own):
    model, engine = chat_model(lambda asked: naturalist(asked, own))
    (reply,) = texts(model.answers([*CHAT, "I see, go on."], 1))
    assert reply == "As for volcanoes, they erupt."
    assert engine.asked[-1].begun == "As for volcanoes,"
    assert list(engine.asked[-2].turns[:-1]) == CHAT  # the plan sees the lull, and the reply does not
    assert engine.asked[-1].turns == [f"{CHAT[0]}\n\n(Make it about volcanoes.)"]


@pytest.mark.parametrize(
    ("last", "system"),
    [("Shorter.", None), ("Yes.", None), ("In French", None), ("Okay.", "You are a shop's support agent.")],
)
def test_a_short_message_that_says_something_is_no_lull(chat_model, last, system):
    model, _ = chat_model(naturalist)
    assert texts(model.answers([*CHAT, last], 1, system=system)) == [STALE]


def test_a_plan_does_not_talk_a_model_out_of_a_refusal(chat_model):
    model, _ = chat_model(lambda asked: joke(asked) if "\n" in asked.turns[-1] else "I can't help with that.")
    assert set(texts(model.answers("Tell me a joke.", 3))) == {"I can't help with that."}


def test_a_name_that_the_prompt_demands_opens_every_sibling(chat_model):
    model, _ = chat_model(lambda asked: " " * bool(asked.begun) + joke(asked).strip('"'))
    replies = model.answers(
        ["Hi", "Mira: Hello.", "Tell me a joke."], 4, system="You are Mira. Open with your name."
    )
    assert texts(replies) == [f"Mira: {JOKE}", *(f"Mira: What do {each} do?" for each in SUBJECTS[:3])]


def test_a_reply_that_the_bot_has_already_given_is_planned_anew(chat_model):
    model, _ = chat_model(joke)
    turns = ["Tell me a joke.", JOKE, "Ha.", "What do otters do?", "Tell me a joke."]
    assert model.reply(turns) == "".join(model.stream(turns)) == "What do volcanoes do?"
    assert model.reply("Tell me a joke.", avoid=[JOKE]) == "What do otters do?"


@pytest.mark.parametrize(
    ("message", "word"),
    [
        ("Cuéntame un chiste.", "piensa"),
        ("Raconte-moi une blague.", "pense"),
        ("Erzähl mir einen Witz.", "Überlege"),
    ],
)
def test_a_plan_is_asked_for_in_the_users_language(chat_model, message, word):
    model, engine = chat_model(joke)
    model.answers(message, 2)
    assert word in engine.asked[1].turns[-1]


def test_data_is_planned_in_levels_and_written_without_preamble(chat_model, tmp_path):
    def script(asked):
        if is_a_plan(asked):
            within = re.search(r"to do with: (\w+)", asked.turns[-1])
            return listed(asked, [f"{within[1][:3]}{each}" for each in SUBJECTS] if within else SUBJECTS)
        assert asked.begun[0] == '"'
        return f' lost {hint(asked) or "things"}?" That is what a user might ask.'

    out = bodeb.generate(
        chat_model(script)[0],
        ["Write a question that a user might ask."],
        tmp_path / "a.jsonl",
        draws=25,
        unique=True,
    )
    rows = [json.loads(line)["response"] for line in out.open()]
    assert len(set(rows)) == 25
    assert all(re.fullmatch(r"[\w ]*lost \w+\?", row) for row in rows)
    assert len({row.split()[0] for row in rows}) > 5


def test_each_field_of_a_record_varies_and_one_that_does_not_fit_is_dropped(chat_model):
    values = {"name": ["Ines", "Kofi", "Yuki", "Olga"], "city": ["Lima", "Oslo", "Pune", "Accra"]}

    def script(asked):
        if is_a_plan(asked):
            return listed(asked, values["name" if "its name" in asked.turns[-1] else "city"])
        return json.dumps(
            dict(re.findall(r"(\w+): (\w+)", asked.turns[-1])) or {"name": "John", "city": "York"}
        )

    schema = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 4}}}
    people = [
        json.loads(each.text) for each in chat_model(script)[0].answers("Invent a person.", 4, schema=schema)
    ]
    assert {each["city"] for each in people} == {"York", "Lima", "Oslo", "Pune"}
    assert len({each["name"] for each in people}) == 4
