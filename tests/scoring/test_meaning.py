import json
import math
import re

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache
from tiny import NLI_LABELS

from bodeb.cli.main import main
from bodeb.scoring import networks, paraphrase
from bodeb.scoring.comparison.comparing import compare
from bodeb.scoring.evaluate import evaluate
from bodeb.scoring.reply import Reply
from bodeb.scoring.words import words

TOPICS = {"apple": 0, "couch": 1, "sofa": 1, "rain": 2, "7": 3, "8": 3}


@pytest.fixture
def by_topic(tiny_judge, monkeypatch):
    """Stub networks, to which two texts mean the same if their last words have one topic."""

    def topic(text):
        return TOPICS[words(text)[-1]]

    def logits(self, pairs):
        labels = ["entail" if topic(one) == topic(other) else "neutral" for one, other in pairs]
        return [[99.0 * name.lower().startswith(label) for name in NLI_LABELS] for label in labels]

    monkeypatch.setattr(networks.Encoder, "embed", lambda self, texts: np.eye(4)[list(map(topic, texts))])
    monkeypatch.setattr(networks.PairClassifier, "logits", logits)


def column(replies, metric):
    return [row[metric] for row in evaluate(replies, [metric]).per_reply]


def draws(*sets):
    return [Reply((f"Question {at}?",), text) for at, texts in enumerate(sets) for text in texts]


def test_every_line_gets_its_contexts_variety(by_topic):
    replies = draws(["Apple.", "An apple!", "A couch", "A sofa"], ["rain", "Rain."], ["rain"], ["🙂", "🙁"])
    assert column(replies, "distinct_answers") == [2] * 4 + [1, 1, None, 2, 2]
    assert column(replies, "semantic_diversity") == pytest.approx([4 / 6] * 4 + [0, 0, None, 1, 1])
    assert evaluate(replies, ["distinct_answers"]).metrics == {"distinct_answers": pytest.approx(5 / 3)}


def test_different_numbers_are_different_answers_however_alike_they_read(by_topic):
    assert column(draws(["Number 7", "Number 8"]), "distinct_answers") == [2, 2]


def test_a_rut_repeats_the_bot_and_not_the_user(by_topic):
    context = ("rain", "a couch", "an apple")
    replies = [Reply(context, "A sofa."), Reply(context, "Apple."), Reply(context[:1], "Rain.")]
    assert column(replies, "ruts") == [1, 0, 0]
    assert column(replies[2:], "ruts") == [None]


def test_ruts_follow_each_draw_and_each_system_through_a_dialogue(by_topic):
    def dialogue(*texts, name="one"):
        return [Reply((f"Turn {at}.",), text, dialogue_id=name) for at, text in enumerate(texts)]

    stuck, moving = dialogue("couch", "sofa"), dialogue("rain", "couch")
    assert column([*stuck, *dialogue("couch", name="two")], "ruts") == [0, 1, 0]
    assert column([stuck[0], moving[0], stuck[1], moving[1]], "ruts") == [0, 0, 1, 0]
    found = compare({"stuck": stuck, "moving": moving}, ["ruts"])
    assert [each.scores["ruts"].value for each in found.systems.values()] == [0.5, 0]


def test_the_real_models_see_through_wording():
    names = (paraphrase.ENCODER, paraphrase.CLASSIFIER)
    if not all(isinstance(try_to_load_from_cache(name, "model.safetensors"), str) for name in names):
        pytest.skip("the models have not been downloaded")
    replies = draws(["Apple.", "I would say an apple!"], ["I would say an apple!", "I would say a pear!"])
    chat = ("Any advice?", "Sleep is vital.", "Go on.")
    replies += [Reply(chat, "Sleep is also essential."), Reply(chat, "Exercise is also essential.")]
    rows = evaluate(replies, ["distinct_answers", "ruts"]).per_reply
    assert [row["distinct_answers"] for row in rows[::2]] == [1, 2, 2]
    assert [row["ruts"] for row in rows[4:]] == [1, 0]


def test_different_answers_grow_in_the_order_drawn_and_a_dry_context_keeps_its_count(by_topic):
    said = ["Apple.", "An apple!", "A couch", "A sofa", "apple", "rain"]
    rows = [{"context": "Name one.", "response": text, "draw": at} for at, text in enumerate(said)][::-1]
    rows += [{"context": "Weather?", "response": "Rain."}] * 2
    assert evaluate(rows, ["distinct_answers"]).growth == {
        "draws": [1, 2, 5, 6],
        "different_replies": [1, (2 + 1) / 2, (4 + 1) / 2, (5 + 1) / 2],
        "different_answers": [1, 1, (2 + 1) / 2, (3 + 1) / 2],
    }
    assert evaluate(rows[:1], ["dist1"]).growth == {}


def test_the_command_shows_the_growth_with_no_model(tmp_path, capsys):
    rows = "".join(f"Name one.,word {at % 7}\n" for at in range(12))
    (path := tmp_path / "replies.csv").write_text("prompt,response\n" + rows)
    main(["evaluate", str(path), "--metrics", "dist1", "--json"])
    growth = json.loads(capsys.readouterr().out)["growth"]
    assert growth == {"draws": [1, 2, 5, 10, 12], "different_replies": [1, 2, 5, 7, 7]}
    main(["evaluate", str(path), "--metrics", "dist1"])
    assert re.search(r"10 +7\.0 +[█#]{24}", capsys.readouterr().out)


def test_two_hundred_draws_cost_a_bounded_reading(by_topic, monkeypatch):
    read, logits = [], networks.PairClassifier.logits
    monkeypatch.setattr(
        networks.PairClassifier, "logits", lambda self, pairs: read.extend(pairs) or logits(self, pairs)
    )
    texts = [f"x{at} {('apple', 'sofa', 'rain', 'couch')[at % 4]}" for at in range(200)]
    scores = evaluate(draws(texts), ["distinct_answers", "semantic_diversity"])
    alike = 2 * math.comb(50, 2) + math.comb(100, 2)
    assert len(read) == paraphrase.MOST_READ
    assert "read=1000" in scores.signature
    assert scores.metrics == {
        "distinct_answers": pytest.approx(3),
        "semantic_diversity": pytest.approx(1 - alike / math.comb(200, 2), abs=0.01),
    }
