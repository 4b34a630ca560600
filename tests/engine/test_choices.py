"""The default decoder, on a scripted model whose probabilities say what the right replies are; then on tiny ones."""

from dataclasses import replace

import pytest
import tiny
import torch

import bodeb
from bodeb.engine.decoder import UNCALIBRATED
from bodeb.engine.noise_size import noise_for, shift
from bodeb.engine.profile import Profile, fit_probe
from bodeb.engine.request import Request
from bodeb.engine.sampler import Sampler
from bodeb.engine.scheduler import Scheduler
from bodeb.engine.settings import DecodingSettings
from bodeb.engine.vocabulary import Vocabulary
from bodeb.replying.chat import ChatSession
from bodeb.replying.model import replier_of

FUNCTION = ["", "It", " is", " was", "."]
TEXTS = [
    *FUNCTION,
    " apple",
    " Apples",
    " pear",
    " pl",
    "um",
    "ank",
    " fig",
    " brick",
    " K",
    "7",
    "9",
    "苹果",
    "梨",
]
ID = {text: at for at, text in enumerate(TEXTS)}
FRUIT = {" apple": 0.7, " Apples": 0.2, " pear": 0.06, " pl": 0.025, " fig": 0.015, " brick": 1e-4}
SCRIPT = {
    None: {"It": 1},
    "It": {" is": 0.6, " was": 0.4},
    " is": FRUIT,
    " pl": {"um": 0.6, "ank": 0.4},
    ".": {"": 1},
}


class Scripted:
    """The next token depends on the last alone."""

    is_random = False

    def __init__(self, script):
        self.script = script

    def admit(self, lines):
        return True

    def release(self, line):
        pass

    def advance(self, lines):
        odds = [self.script.get(TEXTS[line.tokens[-1]] if line.tokens else None, {".": 1}) for line in lines]
        rows = torch.tensor([[own.get(text, 1e-12) for text in TEXTS] for own in odds]).log()
        return dict(zip(lines, rows, strict=True))


def siblings(count, script=SCRIPT, is_open=True, seed=0, decoder=UNCALIBRATED, **fields):
    sampler = Sampler(Vocabulary.of(TEXTS, {0}, len(TEXTS), torch.device("cpu")))
    probe = torch.tensor([1e-9] * len(TEXTS) + [1.0 if is_open else -1.0])
    sampler.profile = Profile(TEXTS, [text not in FUNCTION for text in TEXTS], [-20.0] * len(TEXTS), probe)
    scheduler = Scheduler(Scripted(script), sampler)
    request = Request([1], [(0, 100 * seed + at) for at in range(count)], 30, decoder, **fields)
    scheduler.submit(request)
    while scheduler.waiting or scheduler.running:
        scheduler.step()
    assert not request.error
    return ["".join(TEXTS[token] for token in rows[0].tokens) for rows in request.siblings]


def ids(*texts):
    return [ID[text] for text in texts]


@pytest.mark.parametrize("seed", range(5))
def test_siblings_give_every_plausible_answer_once_in_the_same_words(seed):
    replies = [reply.lower().replace("apples", "apple") for reply in siblings(4, seed=seed)]
    assert sorted(replies) == ["it is apple.", "it is fig.", "it is pear.", "it is plum."]


def test_siblings_repeat_an_answer_before_they_give_an_implausible_one():
    assert not any("brick" in reply for reply in siblings(12))


def test_more_siblings_and_a_smaller_batch_leave_the_first_unchanged():
    assert siblings(7)[:3] == siblings(3) == siblings(3, batch_size=1)


def test_a_question_with_one_answer_gets_it_every_time():
    assert {reply for seed in range(5) for reply in siblings(4, is_open=False, seed=seed)} == {"It is apple."}


def test_seeds_differ_more_as_the_dial_turns():
    def others(variety):
        decoder = UNCALIBRATED.dialled(variety)
        return sum(siblings(1, seed=seed, decoder=decoder) != ["It is apple."] for seed in range(60))

    assert 0 == others(0) < others(0.2) < others(0.5) < others(1)


def test_replies_already_shown_and_the_bot_s_own_turns_are_avoided():
    shown = [ids("It", " is", " apple"), ids(" pear"), ids(" pl", "um")]
    assert siblings(1, shown=shown) == ["It is fig."]
    steady = replace(UNCALIBRATED, temperature=0.0)
    assert siblings(1, decoder=steady, said=[ids(" apple", ".")]) == ["It is pear."]
    assert siblings(1, SCRIPT | {None: {"It": 0.7, " was": 0.3}}, said=[ids("It", ".")]) == [" was."]


def test_a_code_from_the_context_is_copied_by_every_sibling():
    script = SCRIPT | {" is": {" K": 0.55, " pear": 0.45}, " K": {"7": 0.6, "9": 0.4}}
    assert set(siblings(4, script, heard=ids(".", " K", "7"))) == {"It is K7."}


def test_a_script_with_no_spaces_has_choices_too():
    assert sorted(siblings(2, SCRIPT | {"It": {"苹果": 0.9, "梨": 0.1}})) == ["It梨.", "It苹果."]


@pytest.mark.parametrize("is_open", [True, False])
def test_a_loop_is_left(is_open):
    (reply,) = siblings(1, SCRIPT | {" is": {".": 1}, ".": {"It": 0.8, "": 0.2}}, is_open)
    assert reply.count("It") <= (3 if is_open else 6)  # the cap would allow 10


def test_the_probe_learns_a_real_difference_and_disowns_chance():
    source = torch.Generator().manual_seed(0)
    noise, direction = torch.randn(120, 300, generator=source), torch.randn(300, generator=source)
    is_open = torch.arange(120) % 2 == 0
    logits = noise + is_open[:, None] * direction + 50 * torch.randn(120, 1, generator=source)
    learnt = Profile([], [], [], fit_probe(logits[:80], is_open[:80].tolist()))
    assert [learnt.is_open(row) for row in logits[80:]] == is_open[80:].tolist()
    chance = Profile([], [], [], fit_probe(noise, is_open.tolist()))
    assert all(map(chance.is_open, noise))


def test_a_profile_is_kept_for_its_own_model_alone(trained, base, tmp_path, monkeypatch):
    monkeypatch.setenv("BODEB_CACHE", str(tmp_path))
    fits = []
    monkeypatch.setattr(
        "bodeb.replying.profiling.fit_probe", lambda *given: fits.append(1) or fit_probe(*given)
    )
    replies = [bodeb.load(trained("llama")).reply("Hello", max_new_tokens=9) for _ in range(2)]
    assert (len(fits), replies[0]) == (1, replies[1])
    bodeb.load(base("llama")).reply("Hello", variety=0.5, max_new_tokens=1)
    assert len(fits) == 2


@pytest.mark.parametrize("settings", [{}, {"variety": 0.5, "noise": 1}, {"variety": 0.5, "candidates": 2}])
def test_first_siblings_do_not_depend_on_how_many_follow(trained, settings):
    model, settings = bodeb.load(trained("llama")), {"uncertainty": False, "max_new_tokens": 8, **settings}
    many = [each.text for each in model.answers("Hello", 6, **settings)]
    assert [each.text for each in model.answers("Hello", 3, batch_size=2, **settings)] == many[:3]
    assert len(set(many)) > 4


def test_again_tells_the_decoder_what_was_shown(trained, monkeypatch):
    replier, shown = replier_of(bodeb.load(trained("gpt2"))), []
    submit = replier.scheduler.submit
    monkeypatch.setattr(
        replier.scheduler, "submit", lambda request: shown.append(request.shown) or submit(request)
    )
    chat = ChatSession(replier, DecodingSettings(max_new_tokens=5), None)
    first = "".join(piece.text for piece in chat.say("Hello"))
    chat.again()
    assert shown == [[], [replier.renderer.encode(first)]]


def test_a_reply_may_run_past_64_tokens_unless_its_decoder_is_set_by_hand(tmp_path):
    base = tiny.save(tmp_path / "base", "gpt2", max_position_embeddings=400)
    model = bodeb.load(bodeb.convert(base, tmp_path / "bot"))
    lengths = [
        len(model.answers("Hi", uncertainty=False, **own)[0].tokens)
        for own in ({"variety": 0}, {"mean": True})
    ]
    assert lengths == [100, 64]


def test_noise_is_sized_to_the_shift_that_is_asked_for(base, tmp_path):
    texts, sizes = [([5, 6, 7], [8, 9, 10]), ([11], [12, 13])], []
    for alpha in (0.05, 0.2):
        runner = replier_of(
            bodeb.load(bodeb.convert(base("gpt2"), tmp_path / str(alpha), alpha=alpha))
        ).scheduler.runner
        sizes.append(noise_for(runner, texts, 0.1, 0))
        assert shift(runner, texts, sizes[-1], 0) == pytest.approx(0.1, rel=0.1)
    assert sizes[0] == pytest.approx(4 * sizes[1], rel=0.05)
