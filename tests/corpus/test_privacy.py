import pytest

import bodeb
from bodeb.cli.main import main
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.models.migrations import corpus_as_trained_on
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
    plain, masked = open_corpus(talks, CorpusOptions(mask_private=False)), open_corpus(talks)
    assert plain.fingerprint != masked.fingerprint
    assert [one.turns for one in plain.contexts()] == [one.turns for one in masked.contexts()]


def test_the_command_reports_them_and_writes_none(save, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(log, "handlers", [])
    path = save("1/3/25, 9:00 - Ida: Your address?\n1/3/25, 9:01 - +44 7700 900123: tom@example.org\n")
    main(["data", str(path)])
    assert "Masked e-mail addresses: 1 (--no-mask-private" in capsys.readouterr().out
    main(["data", str(path), "--out", str(tmp_path / "out.jsonl")])
    written = (tmp_path / "out.jsonl").read_text()
    assert "[email]" in written and "example.org" not in written and "7700" not in written


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Charge 4242 4242 4242 4242.", "Charge [card]."),
        ("Use sk-proj-" + "aB3" * 9 + " today.", "Use [secret] today."),
        ("It is ghp_" + "Xy7" * 12, "It is [secret]"),
        ("id=AKIA" + "Q7" * 8, "id=[secret]"),
        ("My password is otter42!x.", "My password is [secret]."),
        ('API_KEY = "9f8e7d6c5b4a"', 'API_KEY = "[secret]"'),
        ("postgres://ida:otter42@db.example.org/shop", "postgres://ida:[secret]@db.example.org/shop"),
        ("-----BEGIN RSA PRIVATE KEY-----\nQUJD\n-----END RSA PRIVATE KEY-----", "[secret]"),
        ("Ring me on 2025550143.", "Ring me on [phone]."),
        ("What is 1234567890 squared?", None),
        ("The password is required, and token = sha256(text).", None),
        ("Try hf_hub_download_with_retries, or sk-learn-style-estimators.", None),
    ],
)
def test_what_is_masked_by_default(text, masked, turns):
    assert turns([[text, "Noted."]]) == [[masked or text, "Noted."]]


def test_the_shops_own_details_stay_and_its_customers_go(turns, caplog):
    def talk(asked, answer):
        return [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]

    own = [talk(f"Help {at}?", "Ring 202-555-0100 or write to shop@example.org.") for at in range(3)]
    echoed = [talk(f"I am on 202-555-0177, order {at}.", "We will ring 202-555-0177.") for at in range(4)]
    found = turns([*own, *echoed, talk("Sent?", "Yes, to ida@example.org.")])
    assert found[0][1] == own[0][1]["content"]
    assert found[3:5] == [[f"I am on [phone], order {at}.", "We will ring [phone]."] for at in range(2)]
    assert found[-1] == ["Sent?", "Yes, to [email]."]
    assert caplog.messages == [
        "Masked e-mail addresses: 1, phone numbers: 8 (--no-mask-private keeps them). "
        "Kept as the bot's own e-mail addresses: 3, phone numbers: 3 (--mask-private hides them)."
    ]
    assert turns(own, mask_private=True)[0][1] == "Ring [phone] or write to [email]."


def test_the_answer_to_a_question_stays(turns):
    assert turns([{"question": "Your number?", "answer": "202-555-0100"}]) == [
        ["Your number?", "202-555-0100"]
    ]


def test_no_masked_detail_is_left_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BODEB_CACHE", str(tmp_path))
    open_corpus([["Card?", "4242 4242 4242 4242"]])
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"4242 4242" in path.read_bytes()]


def test_a_run_that_began_unmasked_goes_on_unmasked():
    chats = [[f"Write to guest{at}@example.org.", "I will."] for at in range(5)]
    before, now = open_corpus(chats, CorpusOptions(mask_private=False)), open_corpus(chats)
    assert "@" not in now.contexts()[0].turns[0]
    resumed = now.as_begun(before.fingerprint)
    assert (resumed.fingerprint, resumed.contexts()) == (before.fingerprint, before.contexts())
    assert now.as_begun(now.fingerprint) is now.as_begun("another") is now
    assert corpus_as_trained_on(now, before.fingerprint) is now


def test_a_model_trained_unmasked_trains_on_with_no_flag(base, tmp_path, caplog):
    chats = [[f"Write to guest{at}@example.org.", "I will."] for at in range(5)]
    settings = {"base": str(base("gpt2")), "device": "cpu"}
    bodeb.train(chats, tmp_path / "model", max_steps=1, mask_private=False, **settings)
    caplog.set_level("INFO", "bodeb")
    bodeb.train(chats, tmp_path / "model", max_steps=2, **settings)
    assert "Going on from step" in caplog.text
