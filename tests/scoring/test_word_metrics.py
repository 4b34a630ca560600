import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bodeb.scoring.evaluate import evaluate, measure
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply
from bodeb.scoring.sample import Sample
from bodeb.scoring.words import words
from bodeb.support.errors import BodebError

DIVERSITY = ["dist1", "dist2", "dist3", "mattr", "mtld", "hdd"]
VOCABULARY = [a + b for a in "bcdfghjk" for b in "aeiouy"]


def score(replies, metric, **options):
    return evaluate(replies, [metric], ScoreOptions(**options)).metrics[metric]


def per_reply(replies, metric, **options):
    return [row[metric] for row in evaluate(replies, [metric], ScoreOptions(**options)).per_reply]


def random_texts(seed, count, vocabulary=VOCABULARY):
    chance = random.Random(seed)
    weights = [1 / rank for rank in range(1, len(vocabulary) + 1)]
    return [" ".join(chance.choices(vocabulary, weights, k=chance.randrange(14))) for _ in range(count)]


def all_different(count):
    return [" ".join(f"w{at}" for at in range(count))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I ' ll pay $ 5 , OK ?", ["i'll", "pay", "5", "ok"]),
        ("I’ll PAY", ["i'll", "pay"]),
        ("do n't , it 's", ["don't", "it's"]),
        ("a 'quoted' well-known word", ["a", "quoted", "well", "known", "word"]),
        ("cafe\u0301 café", ["café", "café"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("他们明天去学校ok", ["他们", "明天", "去", "学校", "ok"]),
        ("แมวกินปลา", ["แมว", "กิน", "ปลา"]),
        ("... !", []),
    ],
)
def test_words(text, expected):
    assert words(text) == expected


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("aBs1 '_-.\t\x1f"))
def test_the_ascii_shortcut_finds_the_same_words_as_the_general_pattern(text):
    assert [*words(text + "."), "é"] == words(text + ". é")


def test_distinct_is_over_the_corpus_and_never_crosses_replies():
    assert evaluate(["a b", "a b"], DIVERSITY[:3]).metrics == {"dist1": 0.5, "dist2": 0.25, "dist3": 0.0}
    assert score(["a b", "a b"], "dist2", normalize="authors") == 0.5


@pytest.mark.parametrize("n", [1, 2, 3])
def test_distinct_matches_counting_by_hand(n):
    replies = [text.split() for text in random_texts(n, 80)]
    grams = {tuple(reply[at : at + n]) for reply in replies for at in range(len(reply) - n + 1)}
    assert score(map(" ".join, replies), f"dist{n}") == len(grams) / sum(map(len, replies))


@pytest.mark.parametrize(("seed", "count"), [(0, 12), (1, 40), (2, 300)])
def test_lexical_scores_match_lexicalrichness(seed, count):
    from lexicalrichness import LexicalRichness

    texts = random_texts(seed, count)
    theirs = LexicalRichness(" ".join(texts))
    expected = {"mattr": theirs.mattr(50), "mtld": theirs.mtld(0.72), "hdd": theirs.hdd(42)}
    assert evaluate(texts, list(expected)).metrics == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "length", "expected"),
    [
        *[("hdd", 0, None), ("hdd", 41, None), ("hdd", 42, 1)],
        *[("mattr", 49, None), ("mattr", 50, 1), ("mattr", 51, 1)],
        *[("mtld", 0, None), ("mtld", 200, None), ("dist1", 0, None)],
    ],
)
def test_scores_at_the_edge_of_being_defined(metric, length, expected):
    assert score(all_different(length), metric) == pytest.approx(expected)


def test_the_authors_mtld_has_no_factor_under_ten_words():
    assert score(["cat " * 40], "mtld") == 2
    assert score(["cat " * 40], "mtld", normalize="authors") == 10
    assert score(["cat " * 9 + "dog " + "cat " * 10], "mtld", normalize="authors") == 10


def test_normalisations():
    assert score(["Cats , cat !"], "dist1", normalize="authors") == 0.5
    assert score(["Cat cat"], "dist1") == 0.5
    assert score(["Cat cat"], "dist1", normalize="whitespace") == 1


def test_the_authors_normalisation_gives_the_papers_row(shared_data):
    path = shared_data / "replies" / "randomized_link_dailydialog.jsonl"
    found = evaluate(path, ["dist1", "dist2"], ScoreOptions(normalize="authors")).metrics
    assert found == pytest.approx({"dist1": 0.043, "dist2": 0.179}, abs=0.005)


def test_a_subset_scores_as_if_it_were_the_whole_file():
    replies = [
        Reply(("hi",), *pair) for pair in zip(random_texts(3, 90), zip(random_texts(4, 90)), strict=True)
    ]
    names = [*DIVERSITY, "bleu2", "rouge2", "nasl", "loops", "most_common"]
    rows = np.random.default_rng(0).permutation(90)[:40]
    subset = {name: each.on(rows) for name, each in measure(Sample(replies, ScoreOptions()), names).items()}
    assert subset == pytest.approx(evaluate([replies[row] for row in rows], names).metrics)


@pytest.mark.parametrize("reference_count", [1, 3])
def test_overlap_matches_sacrebleu_and_rouge_score(reference_count):
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu.metrics import BLEU

    vocabulary = ["I", "don't", "know,", "it's", "Fine.", "well-known", "fine", "3.5"]
    responses = random_texts(0, 60, vocabulary)
    streams = [[f"so {text}" for text in random_texts(n + 1, 60, vocabulary)] for n in range(reference_count)]
    replies = [Reply((), text, tuple(others)) for text, *others in zip(responses, *streams, strict=True)]
    bleu = BLEU(lowercase=True, max_ngram_order=2).corpus_score(responses, streams).score / 100
    rouge = [
        RougeScorer(["rouge2"]).score_multi(r.references, r.response)["rouge2"].fmeasure for r in replies
    ]
    assert score(replies, "bleu2") == pytest.approx(bleu)
    assert per_reply(replies, "rouge2") == pytest.approx(rouge)


@pytest.mark.parametrize(
    "text",
    ["他们明天去学校。", "駅までバスで行きます", "แมวกินปลา", "ខ្ញុំទៅផ្សារ", "ຂ້ອຍໄປຕະຫຼາດ", "ကျွန်တော်ကျောင်းသွားမယ်"],
)
def test_a_reply_without_spaces_matches_itself(text):
    assert evaluate([Reply((), text, (text,))], ["bleu2", "rouge2"]).metrics == {"bleu2": 1, "rouge2": 1}


def test_self_bleu_is_sacrebleus_against_all_the_others():
    from sacrebleu.metrics import BLEU

    texts = list(dict.fromkeys(filter(None, random_texts(5, 40, VOCABULARY[:6]))))
    bleu = BLEU(max_ngram_order=2, smooth_method="none")
    each = [bleu.corpus_score([text], [[other] for other in texts if other != text]).score for text in texts]
    assert score([Reply(("Go on.",), text) for text in texts], "self_bleu") == pytest.approx(
        np.mean(each) / 100
    )


def test_self_bleu_reads_each_reply_once(monkeypatch):
    read = []
    monkeypatch.setattr(
        "bodeb.scoring.metrics.variety.bleu_tokens", lambda text: read.append(text) or text.split()
    )
    score([Reply(("Go on.",), f"reply number {at}") for at in range(500)], "self_bleu")
    assert len(read) == 500


def test_replies_without_a_reference_are_left_out_and_counted():
    scores = evaluate([Reply((), "a b c", ("a b", "a b c d e f")), Reply((), "x")], ["nasl", "rouge2"])
    assert scores.metrics == pytest.approx({"nasl": 3 / 4, "rouge2": 2 / 3})
    assert scores.left_out == {"rouge2": 1}
    assert set(evaluate(["a b"], ["bleu2", "rouge2", "nasl"]).metrics.values()) == {None}


@pytest.mark.parametrize(
    ("response", "fault"),
    [
        ("I like crab, crab, crab", "loops"),
        ("I'm a teacher. I'm a teacher.", "loops"),
        ("nice to meet you , mr . Lee", "echoes"),
        ("Where did you buy that hat?", "echoes"),
        ("…", "empty"),
        ("Nice to meet you too.", None),
        ("Hello!", None),
        ("I think so, and I think you know why it matters.", None),
    ],
)
def test_faults(response, fault):
    reply = Reply(("Hello. Where did you buy that hat? I want one.", "Nice to meet you, Mr. Lee."), response)
    found = evaluate([reply], ["loops", "echoes", "empty"]).metrics
    assert [name for name, value in found.items() if value] == ([fault] if fault else [])


def test_cut_off_and_most_common():
    replies = [
        Reply((), "Yes.", finish_reason="length"),
        Reply((), "yes", finish_reason="stop"),
        Reply((), "no"),
    ]
    assert per_reply(replies, "cut_off") == [1, 0, None]
    assert per_reply(replies, "most_common") == [1, 1, 0]
    assert score(replies, "most_common") == pytest.approx(2 / 3)


def test_variety_among_draws_weighs_contexts_equally():
    draws = {"one": ["a b", "A b!", "c d", "e f"], "two": ["a b c", "a b d"], "lone": ["z"]}
    replies = [Reply((context,), text) for context, texts in draws.items() for text in texts]
    assert score(replies, "distinct_replies") == (3 / 4 + 1) / 2
    assert per_reply(replies, "self_bleu")[4:] == [*[pytest.approx(math.sqrt(2 / 3 * 1 / 2))] * 2, None]
    assert score([Reply(("one",), "yes")] * 3, "self_bleu") == 1


def test_the_same_turns_in_two_dialogues_are_not_draws():
    replies = [Reply(("Hi",), "Hello", dialogue_id=name) for name in "ab"]
    assert "self_bleu" not in evaluate(replies, "words").metrics
    assert "self_bleu" in evaluate(replies * 2, "words").metrics


def test_copying_looks_in_the_training_split_only(tmp_path):
    long_turn = "one two three four five six seven eight nine"
    (tmp_path / "train.tsv").write_text(f"How are you?\tFine, thanks.\t{long_turn}\n")
    (tmp_path / "test.tsv").write_text("Who is it?\tOnly me.\n")
    replies = ["fine thanks", "Only me.", f"so {long_turn[4:]}", f"so {long_turn[8:]}"]
    assert per_reply(replies, "copied", train_corpus=tmp_path) == [1, 0, 0, 0]
    assert per_reply(replies, "copied_span", train_corpus=tmp_path) == [0, 0, 1, 0]
    with pytest.raises(BodebError, match="--train-corpus"):
        score(replies, "copied")


def test_every_setting_that_moves_a_score_moves_the_signature():
    kinds = ("words", "whitespace", "authors")
    signatures = Counter(evaluate(["a"], "mtld", ScoreOptions(normalize=kind)).signature for kind in kinds)
    assert len(signatures) == 3


def test_metric_names():
    assert list(evaluate(["a"], ["Dist-2,hdd", "dist2"]).metrics) == ["dist2", "hdd"]
    with pytest.raises(BodebError, match="Did you mean bleu2"):
        evaluate(["a"], ["bleu"])
