import pytest

from bodeb.corpus.detokenize import detokenize


@pytest.mark.parametrize(
    ("tokenised", "prose"),
    [
        ("No , I don ’ t . Do you ?", "No, I don't. Do you?"),
        ("i ' ll go , but i do n't know if it 's open", "i'll go, but i don't know if it's open"),
        ("I ’ Ve been here since five o ’ clock , ma ’ am .", "I've been here since five o'clock, ma'am."),
        ("That's right.But why?Tell me .", "That's right. But why? Tell me."),
        ("It is $ 5 , or 10 % of $ 1 , 500 .", "It is $5, or 10% of $1,500."),
        ("We have sizes 19 , 21 , 23 .", "We have sizes 19, 21, 23."),
        ("Come at 8: 30 a . m . , not at 9 p . m .", "Come at 8:30 a.m., not at 9 p.m."),
        ('She sang " Blue Sky " and " Rain . "', 'She sang "Blue Sky" and "Rain."'),
        ("It says ' don't run ' here ( in red ) .", "It says 'don't run' here (in red)."),
        ("' Rain ' is “ fine ” .", "'Rain' is “fine”."),
        ("the boys ' hats and the girls ' coats", "the boys' hats and the girls' coats"),
        ("A 12 - hour flight ; AM / FM .", "A 12-hour flight; AM/FM."),
    ],
)
def test_tokenised_text_becomes_prose(tokenised, prose):
    assert detokenize(tokenised) == prose


@pytest.mark.parametrize(
    "prose",
    [
        "Use node.js or .NET :) The U.S.A. is big.",
        "She has a Ph.D. See www.Example.com.",
        'It\'s 3.5 km, "really" far.',
        "Type 'm' or 's'.",
        "Two lines,\nkept apart.",
        "你好。再见。",
        "",
    ],
)
def test_prose_is_left_alone(prose):
    assert detokenize(prose) == prose
