import pytest

from bodeb.scoring.evaluate import evaluate
from bodeb.scoring.reply import Reply

FRUIT = ("apple", "banana", "cherry", "passion fruit")


def accuracy(response, references, question="Which is it?"):
    return evaluate([Reply((question,), response, tuple(references))], ["accuracy"]).metrics["accuracy"]


@pytest.mark.parametrize(
    ("response", "references"),
    [
        ("I would say an APPLE!", FRUIT),
        ("An apple or a banana.", FRUIT),
        ("Apple. It's sweet, crunchy, and healthy.", FRUIT),
        ("A banana is a sweet, soft, and yellow fruit.", FRUIT),
        ("Well, of course, passion-fruit, I think.", FRUIT),
        ("Not Rome, but Paris.", ["Paris"]),
        ("Paris, France.", ["Paris"]),
        ("Lord of Rings", ["The Lord of the Rings"]),
        ("In the U.S.A.", ["USA"]),
        ("That is Darwin's theory.", ["darwin"]),
        ("McDonalds", ["McDonald's"]),
        ("About 1000 metres.", ["1,000"]),
        ("It is red, white, and blue.", ["red, white and blue"]),
        ("Vitamin A helps.", ["vitamin A"]),
        ("No she did not.", ["no"]),
        ("The answer is no.", ["no"]),
        ("She was white.", ["white", "White.", "she was white", "a white one"]),
        ("是北京。", ["北京"]),
        ("เมืองหลวงคือกรุงเทพ", ["กรุงเทพ"]),
        ("That will be £12.00, please.", ["12"]),
        ("It is 2.5 metres.", ["2.50"]),
        ("About .5 of them.", ["0.5"]),
        ("It fell to −7 overnight.", ["-7"]),
        ("It was minus 7.", ["-7"]),
        ("It is 10 minus 3.", ["3"]),
        ("Doors open at 07:15pm.", ["7:15"]),
        ("At 9:00.", ["9"]),
        ("Take 2/3 of it.", ["2/3"]),
        ("It is COVID-19.", ["19"]),
        ("It is 0.0.", ["0"]),
    ],
)
def test_a_reply_that_gives_a_listed_answer_is_right(response, references):
    assert accuracy(response, references) == 1


@pytest.mark.parametrize(
    ("response", "references"),
    [
        ("", FRUIT),
        ("A pineapple.", FRUIT),
        ("apple banana cherry", FRUIT),
        ("Pear, plum, apple, grape.", FRUIT),
        ("It could be London, Rome, or maybe Paris.", ["Paris"]),
        ("The capital might be Paris, London and Rome.", ["Paris"]),
        ("Is it Paris? Is it Rome? Is it Oslo?", ["Paris"]),
        ("Some guesses:\n1. Paris\n2. Rome\n3. Oslo", ["Paris"]),
        ("Paris or Rome.", ["Paris"]),
        ("It isn't Paris.", ["Paris"]),
        ("1, 2, 3, 4", ["2"]),
        ("3.5", ["3"]),
        ("3,5", ["3"]),
        ("It fell to -7.", ["7"]),
        ("It rose to 7.", ["-7"]),
        ("The balance is -$20.", ["20"]),
        ("气温是-7度", ["7"]),
        ("Doors open at 7:15.", ["7"]),
        ("Doors open at 7:15.", ["15"]),
        ("Take 2/3 of it.", ["3"]),
        ("Take 1 1/2 cups.", ["1"]),
        ("It is 100.", ["1"]),
        ("It is 1e-9.", ["9"]),
        ("東京都です", ["京都"]),
        ("Vitamin C.", ["vitamin A"]),
        ("I have no idea.", ["no"]),
        ("Anything.", ["?"]),
    ],
)
def test_wrong_answers_lists_and_denials_are_not(response, references):
    assert accuracy(response, references) == 0


def test_repeating_a_choice_does_not_answer_it():
    question = "Which is larger, the sun or the moon?"
    assert [accuracy(text, ["the sun"], question) for text in (question, "The sun is larger.")] == [0, 1]


def test_distinct_right_counts_each_answer_once_and_each_context_equally():
    texts = ["Apple.", "An apple, not a banana.", "A cherry!", "A brick.", "apple, banana, cherry"]
    replies = [Reply(("Name a fruit.",), text, (*FRUIT, "An Apple")) for text in texts]
    replies += [Reply(("Two and two?",), "5", ("4",)), Reply(("Hello.",), "Hi.")]
    scores = evaluate(replies, ["accuracy", "distinct_right"])
    assert scores.metrics == pytest.approx({"accuracy": 3 / 6, "distinct_right": (2 + 0) / 2})
    assert [row["distinct_right"] for row in scores.per_reply] == [2] * 5 + [0, None]
