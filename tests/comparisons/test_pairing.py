import random
from dataclasses import replace

import pytest

from bodeb.scoring.comparison.alignment import align
from bodeb.scoring.comparison.comparing import compare
from bodeb.scoring.comparison.findings import CompareOptions
from bodeb.scoring.evaluate import evaluate
from bodeb.scoring.reply import Reply
from bodeb.support.errors import BodebError

LOOKALIKES = [
    ("What is 2+2?", "What is 2*2?"),
    ("Is C++ hard?", "Is C# hard?"),
    ("I feel 😀", "I feel 😢"),
    ("Round 1.5", "Round 15"),
    ("Square -4", "Square 4"),
    ("Is x != y?", "Is x = y?"),
    ("Well :)", "Well :("),
]
OTHERS = [Reply((f"Question {at}?",), "Yes.", dialogue_id=f"other {at}") for at in range(3)]


def shuffled(replies, seed):
    return random.Random(seed).sample(replies, len(replies))


def pairs(ours, theirs, shared_only=False):
    found = align({"ours": ours, "theirs": theirs}, shared_only=shared_only).draws.values()
    return sorted((a[0].response, b[0].response) for a, b in zip(*found, strict=True))


def bare(replies):
    return [Reply(reply.context, reply.response) for reply in replies]


@pytest.mark.parametrize("texts", [*LOOKALIKES, ("Really?", "Really!"), ("Polish it", "polish it")])
def test_contexts_that_look_alike_keep_their_own_replies(texts):
    replies = [Reply((text,), text) for text in texts]
    assert pairs(replies, replies[::-1]) == [(text, text) for text in sorted(texts)]


@pytest.mark.parametrize(("one", "other"), LOOKALIKES)
def test_other_symbols_make_another_context(one, other):
    with pytest.raises(BodebError, match="they share 0"):
        pairs([Reply((one,), "a")], [Reply((other,), "b")])


def test_lookalikes_are_found_in_a_tokenised_file():
    ours = [
        Reply((text,), str(at)) for at, text in enumerate(["Really?", "Really!", "It's 2+2.", "It's 2*2."])
    ]
    theirs = [
        Reply((text,), str(at))
        for at, text in enumerate(["really ?", "really !", "it ’ s 2 + 2 .", "it ’ s 2 * 2 ."])
    ]
    assert pairs(ours, theirs[::-1]) == [(at, at) for at in "0123"]


@pytest.mark.parametrize("context", [("Hi.",), ()])
@pytest.mark.parametrize("field", ["dialogue_id", "references", "system"])
def test_repeats_are_told_apart_by_what_both_files_say(context, field):
    replies = [Reply(context, at, **{field: (at,) if field == "references" else at}) for at in "123"]
    assert pairs(replies, shuffled(replies, 1)) == [(at, at) for at in "123"]


def test_dialogues_numbered_differently_are_not_matched_by_number():
    def numbered(ids, references):
        texts = ["Hi.", "Hi.", "Bye."]
        return [Reply((texts[at],), str(at), (str(at),) * references, ids[at]) for at in range(3)]

    assert pairs(numbered("123", 1), numbered("214", 1)) == [(at, at) for at in "012"]
    with pytest.raises(BodebError, match="cannot be paired"):
        pairs(numbered("123", 0), numbered("214", 0))


def test_an_ambiguous_repeat_is_refused_or_left_out():
    ours = [*OTHERS, Reply(("Hi.",), "a", ("Hello.",)), Reply(("Hi.",), "b", ("Go away.",))]
    for files in [(ours, bare(ours)), (bare(ours)[::-1], ours), (ours, bare(ours)[:-1])]:
        with pytest.raises(BodebError, match=r"ours and theirs cannot be paired.*'Hi\.'.*dialogue_id"):
            pairs(*files)
        assert pairs(*files, shared_only=True) == [("Yes.", "Yes.")] * 3
    same_twice = [*OTHERS, Reply(("Hi.",), "c"), Reply(("Hi.",), "c")]
    assert pairs(ours, same_twice)[3:] == [("a", "c"), ("b", "c")]


def test_shared_contexts_are_those_of_the_same_dialogue():
    ours = [*OTHERS, *(Reply(("Hi.",), at, dialogue_id=at) for at in "123")]
    assert pairs(ours, [*OTHERS, ours[-1]], shared_only=True)[0] == ("3", "3")


@pytest.mark.parametrize("with_ids", [True, False])
def test_the_order_of_lines_changes_no_figure(with_ids):
    def system(seed):
        chance = random.Random(seed)
        return [
            Reply(
                (f"Topic {at % 7}.", "Go on.")[: 1 + at % 2],
                " ".join(f"w{chance.randrange(30)}" for _ in range(chance.randrange(3, 9))),
                (f"w{at % 20} w2 w3",),
                str(at // 2) if with_ids else None,
                extra={"draw": draw},
            )
            for at in range(30 if with_ids else 150)
            for draw in (2, 10)
        ]

    def figures(*files):
        options = CompareOptions(controls=["shuffled"], resamples=40, alpha=0.5)
        metrics = ["dist2", "mtld", "rouge2", "distinct_replies"]
        found = compare(dict(zip("abc", files, strict=True)), metrics, options)
        assert found.systems["a"].replies[0].references == files[0][0].references
        return {name: each.scores for name, each in found.systems.items()}

    files = [system(0), system(1), system(0)]
    expected = figures(*files)
    assert figures(*(shuffled(each, seed) for seed, each in enumerate(files))) == expected
    assert {cell.p for cell in expected["c"].values()} == {1}


def test_like_contexts_are_not_scored_side_by_side():
    replies = [Reply((f"Topic {at % 20}, take {at}.",), f"a{at % 20} b{at % 20}") for at in range(400)]
    found = compare({"a": replies}, ["mattr"]).systems["a"].scores["mattr"].value
    assert found == pytest.approx(evaluate(shuffled(replies, 0), ["mattr"]).metrics["mattr"], abs=0.04)


def test_the_first_draw_is_the_lowest_numbered():
    draws = [replace(OTHERS[0], response=at, extra={"draw": at}) for at in ("10", "2", "3")]
    assert pairs(draws, draws[::-1]) == [("2", "2")]
