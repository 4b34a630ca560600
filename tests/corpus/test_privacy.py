import pytest

from bodeb.cli.main import main
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.support.terminal import log

PRIVATE = {
    "email": ["ida.k+shop@mail.example.org"],
    "phone": [
        "+44 7700 900123",
        "(202) 555-0143",
        "555-0143",
        "07700 900123",
        "06.39.98.12.34",
        "2025550143",
    ],
    "card": ["4111 1111 1111 1111", "4242424242424242", "3782-822463-10005"],
}
HARMLESS = [
    "04.03.2024 10:15",
    "2024-03-04",
    "1,250,000",
    "3.1415926535",
    "1990-1995",
    "4111 1111 1111 1112",
    "@ida",
]


@pytest.mark.parametrize(("kind", "text"), [(kind, text) for kind in PRIVATE for text in PRIVATE[kind]])
def test_each_kind_is_masked(kind, text, turns):
    assert turns([["Which?", f"It is {text}."]], mask_private=True) == [["Which?", f"It is [{kind}]."]]


def test_dates_amounts_and_mistyped_cards_are_left(turns):
    assert turns([HARMLESS], mask_private=True) == [HARMLESS]


def test_masking_changes_the_fingerprint_but_no_split():
    talks = [[f"Number {at}?", f"Ring 202-555-01{at:02}."] for at in range(60)]
    plain, masked = open_corpus(talks), open_corpus(talks, CorpusOptions(mask_private=True))
    assert plain.fingerprint != masked.fingerprint
    assert [one.turns for one in plain.contexts()] == [one.turns for one in masked.contexts()]


def test_the_command_reports_them_and_writes_none(save, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(log, "handlers", [])
    path = save("1/3/25, 9:00 - Ida: Your address?\n1/3/25, 9:01 - +44 7700 900123: tom@example.org\n")
    main(["data", str(path)])
    assert "e-mail addresses: 1. A tuned model will repeat them; --mask-private" in capsys.readouterr().out
    main(["data", str(path), "--mask-private", "--out", str(tmp_path / "out.jsonl")])
    written = (tmp_path / "out.jsonl").read_text()
    assert "[email]" in written and "example.org" not in written and "7700" not in written
