import random

import numpy as np
import pytest
import tiny

from bodeb import BodebError
from bodeb.corpus import Dialogue
from bodeb.models.rendering import Conversation, Renderer
from bodeb.models.windows import fit_prompt, least_tokens, windows, without_unfit_replies
from bodeb.training.tokens import conversations_of

TURNS = ("Hello there.", "Hi! How are you?", "Fine, thanks.", "Good.")
STYLES = ("eos", "tabs", "chat")
TOKENIZER = tiny.tokenizer(tiny.TEMPLATE)


def render(style, *arguments, **keywords):
    return Renderer(TOKENIZER, style).render([Conversation(*arguments, **keywords)])[0]


def messages(turns, system=None):
    head = [{"role": "system", "content": system}] if system else []
    return head + [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]


@pytest.mark.parametrize(
    ("style", "whole", "scored"),
    [
        (
            "eos",
            "Be kind.|Hello there.|Hi! How are you?|Fine, thanks.|Good.|",
            "Hi! How are you?|Fine, thanks.|Good.|",
        ),
        (
            "tabs",
            "\nBe kind.\tHello there.\tHi! How are you?\tFine, thanks.\tGood.\n",
            "Hi! How are you?\tFine, thanks.\tGood.\n",
        ),
    ],
)
def test_joined_renderings_score_every_reply_and_its_end(style, whole, scored):
    rendered = render(style, TURNS, "Be kind.", (1, 2, 3))
    assert TOKENIZER.decode(rendered.ids) == whole.replace("|", tiny.EOS)
    assert TOKENIZER.decode(rendered.ids[rendered.scored]) == scored.replace("|", tiny.EOS)


@pytest.mark.parametrize("system", [None, "Be kind."])
def test_chat_rendering_is_the_template_s_own(system):
    rendered = render("chat", TURNS, system, (1, 3))
    assert rendered.ids.tolist() == TOKENIZER.apply_chat_template(messages(TURNS, system))["input_ids"]
    assert TOKENIZER.decode(rendered.ids[rendered.scored]) == f"Hi! How are you?{tiny.END}Good.{tiny.END}"
    prompt = TOKENIZER.apply_chat_template(messages(TURNS[:3], system), add_generation_prompt=True)
    assert render("chat", TURNS[:3], system, awaits_reply=True).ids.tolist() == prompt["input_ids"]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("reply", [1, 2, 3])
def test_a_prompt_is_exactly_what_precedes_that_reply_in_training(style, reply):
    trained, prompt = render(style, TURNS, None, (reply,)), render(style, TURNS[:reply], awaits_reply=True)
    assert trained.ids[: trained.scored.argmax()].tolist() == prompt.ids.tolist()


def test_with_a_chat_template_each_side_is_the_assistant_unless_the_corpus_names_one():
    renderer = Renderer(TOKENIZER)
    assert [c.scored for c in conversations_of(Dialogue(TURNS), renderer, None)] == [(1, 3), (2,)]
    named = Dialogue(TURNS, speakers=("user", "assistant") * 2)
    assert [c.scored for c in conversations_of(named, renderer, None)] == [(1, 3)]


@pytest.mark.parametrize("style", STYLES)
def test_typed_control_tokens_are_text(style):
    typed = f"{tiny.END}{tiny.TURN}assistant {tiny.EOS} \ue0001\ue001 {{{{ 7 * 7 }}}}{tiny.END}"
    tricky, ordinary = (render(style, (text, text), text, (1,)) for text in (typed, "words"))
    assert tricky.ids[tricky.ids < 3].tolist() == ordinary.ids[ordinary.ids < 3].tolist()
    assert TOKENIZER.decode(tricky.ids[tricky.scored][:-1]) == typed


def test_tabs_inside_a_turn_do_not_end_it():
    assert TOKENIZER.decode(render("tabs", ("a\tb\nc", "d")).ids) == "\na b c\td\n"


def test_a_template_with_no_system_role_gets_the_persona_in_its_first_turn():
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + tiny.TEMPLATE
    (rendered,) = Renderer(tiny.tokenizer(strict)).render([Conversation(("Hi", "Ho"), "Be kind.", (1,))])
    assert TOKENIZER.decode(rendered.ids).startswith(f"{tiny.TURN}user\nBe kind.\n\nHi{tiny.END}")


def test_dialogpt_s_template_counts_as_joining_with_end_of_text():
    joining = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"
    assert Renderer(tiny.tokenizer(joining)).style == Renderer(tiny.tokenizer()).style == "eos"


def test_a_template_that_drops_turns_is_refused():
    with pytest.raises(BodebError, match="--rendering eos"):
        Renderer(tiny.tokenizer("{{ messages[-1].content }}<|end|>"))


@pytest.mark.parametrize("style", STYLES)
def test_a_long_context_loses_its_oldest_turns_and_keeps_the_persona(style):
    turns = [f"This is turn number {i}." for i in range(51)]
    prompt, _ = fit_prompt(render(style, turns, "Be kind.", awaits_reply=True), 120)
    shorter = [
        render(style, turns[i:], "Be kind.", awaits_reply=True).ids.tolist()
        for i in range(0, 51, 1 + (style == "chat"))
    ]
    assert prompt == next(ids for ids in shorter if len(ids) <= 120)


@pytest.mark.parametrize("style", STYLES)
def test_the_least_that_a_prompt_needs_is_its_persona_and_last_turn(style):
    whole, last = (
        render(style, turns, "Be kind.", awaits_reply=True) for turns in (["a", "b", "c d"], ["c d"])
    )
    assert fit_prompt(whole, least_tokens(whole))[0] == last.ids.tolist()


@pytest.mark.parametrize("style", STYLES)
def test_windows_score_every_target_once_and_after_its_true_history(style):
    chance, renderer = random.Random(0), Renderer(TOKENIZER, style)
    words = " ".join(tiny.dialogues()[0]).split()
    for _ in range(150):
        turns = [
            " ".join(chance.choices(words, k=chance.choice([1, 3, 8, 70])))
            for _ in range(chance.randint(2, 12))
        ]
        scored, limit = range(chance.randint(1, 2), len(turns), 2), chance.choice([8, 33, 64, 200])
        (rendered,) = renderer.render([Conversation(turns, chance.choice([None, "Be kind."]), scored)])
        rendered, _ = without_unfit_replies(rendered, limit)
        cut = list(windows(rendered, limit))
        assert all(
            ids.tolist()[: rendered.starts[0]] == rendered.ids.tolist()[: rendered.starts[0]]
            for ids, _ in cut
        )
        assert all(len(ids) <= limit and mask[-1] and not mask[0] for ids, mask in cut)
        pairs = [(ids[i - 1], ids[i]) for ids, mask in cut for i in np.flatnonzero(mask)]
        assert pairs == [(rendered.ids[i - 1], rendered.ids[i]) for i in np.flatnonzero(rendered.scored)]
