"""Subtitles and captions: who speaks, and where a turn ends."""

import pytest

from bodeb.corpus import open_corpus
from bodeb.support.errors import BodebError

A, B, C, D = "Is the canal frozen?", "Solid, since Monday.", "Got skates?", "Two pairs."
TALK = [A, B, C, D]
NAMES = ("Ida", "Tom") * 2


def cues(*texts, mark="."):
    return "".join(
        f"{at}\n00:00:0{at}{mark}000 --> 00:00:0{at}{mark}900\n{text}\n\n" for at, text in enumerate(texts, 1)
    )


@pytest.mark.parametrize(
    "text",
    [
        "WEBVTT\n\nNOTE by hand\n\n"
        + cues("<v Ida>Is the canal\nfrozen?</v>", "[applause]", f"<v.loud Tom>{B}"),
        cues(f"Ida: {A}", "Tom: <i>Solid,</i>", "since Monday.", mark=","),
        f"[Script Info]\nTitle: Ice\n\n[Events]\nDialogue: 0,0:00:01.00,0:00:02.00,Default,Ida,0,0,0,,{A}\n"
        "Dialogue: 0,0:00:02.00,0:00:03.00,Default,Tom,0,0,0,,{\\i1}Solid,\\Nsince Monday.\n",
    ],
)
def test_subtitles_that_name_their_speakers(text, save, read):
    assert [(one.turns, one.speakers) for one in read(save(text))] == [((A, B), NAMES[:2])]


def test_subtitles_with_no_speakers_need_the_flag_that_is_advised(save, turns):
    path = save(cues("Is the canal", "frozen?", B, f"- {C}\n- {D}", mark=","))
    with pytest.raises(BodebError, match="--format subtitles"):
        open_corpus(path)
    assert turns(path, format="subtitles") == [TALK]


def test_captions_that_roll_up_say_each_line_once(save, turns):
    timed = "Is<00:00:01.200><c> the</c><00:00:01.400><c> canal</c>"
    text = cues(timed, "Is the canal\n ", "Is the canal\nfrozen", "frozen\n ", f"frozen\n&gt;&gt; {B}")
    assert turns(save("WEBVTT\n\n" + text), format="subtitles") == [["Is the canal frozen", B]]


@pytest.mark.parametrize(
    "names", [("Roe, Ida", "Lind, Tom (he/him)"), ("Ida del Carmen Roe Vega", "Tom van der Lind Berg")]
)
def test_long_names_and_surnames_first_in_captions(names, save, read):
    [dialogue] = read(
        save("WEBVTT\n\n" + cues(f"{names[0]}: {A}", f"{names[1]}: Solid,", "the thing is: since Monday."))
    )
    assert dialogue.turns == (A, "Solid, the thing is: since Monday.")
    assert dialogue.speakers == (names[0], names[1].removesuffix(" (he/him)"))


def test_two_voices_on_one_line(save, read):
    [dialogue] = read(save("WEBVTT\n\n" + cues(f"<v Ida>{A}</v> <v Tom>{B}</v>", f"- <v Ida>{C}<v Tom>{D}")))
    assert (list(dialogue.turns), dialogue.speakers) == (TALK, NAMES)
