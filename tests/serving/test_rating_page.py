"""The rating page in headless Chromium, against a real server."""

import json

import pytest
from browsers import Held, small_controls
from playwright.sync_api import expect
from servers import Server

from bodeb.serving.rating.store import RatingStore

KEY = "sesame"


@pytest.fixture(scope="module")
def study(markup, tmp_path_factory):
    """A server with three pairs, whose contexts are taller than a phone; and its store."""
    folder = tmp_path_factory.mktemp("study")
    for name in ("ours", "plain"):
        rows = [
            {
                "context": [f"Topic {at}?{markup}"] * 7,
                "response": f"{name[0]} {at}{markup}",
                "system": f"Be {name}.",
            }
            for at in range(3)
        ]
        (folder / f"{name}.json").write_text(json.dumps(rows))
    files = [folder / "ours.json", folder / "plain.json"]
    with Server("rate", *files, "--db", folder / "r.sqlite", "--api-key", KEY) as server:
        yield server, RatingStore(folder / "r.sqlite")


@pytest.fixture
def stored(page, study, request):
    """Starts a new rater. Gives a function from a conversation's number to its stored choices, as keys."""
    server, name = study[0], request.node.name[:60]
    page.add_init_script(f"sessionStorage.setItem('key', '{json.dumps(KEY)}')")
    page.goto(server.url)
    page.fill("#rater", name)
    page.keyboard.press("Enter")
    expect_pair(page, 1)

    def choices(number):
        visit = {"rater": name, "position": number - 1}
        found = server.call("/api/task", visit, {"Authorization": f"Bearer {KEY}"})[1]["choices"]
        keys = {"first": "1", "tie": "t", "second": "2"}
        return "".join(keys[found[each]] for each in ("diversity", "fluency", "coherence") if each in found)

    return choices


def expect_pair(page, number):
    expect(page.locator("#heading")).to_have_text(f"Conversation {number}")


def test_rating_by_keyboard_with_a_key(page, study, markup):
    server, store = study
    page.goto(server.url)
    page.fill("#rater", "<i>Ana</i>")
    page.keyboard.press("Enter")
    for key, prompt in (("wrong", "Whoever runs it"), (KEY, "refused")):
        expect(page.locator("dialog")).to_contain_text(prompt)
        page.keyboard.type(f"{key}\n")
    expect(page.locator("#count")).to_have_text("0 of 3")
    assert all(text.endswith(markup) for text in page.locator("#replies p, .bubble").all_text_contents())
    assert page.locator("main img").count() == 0
    ours, theirs = "12" if page.text_content("#first").startswith("o") else "21"
    page.keyboard.type(f"{ours}t\n")
    expect(page.locator("#save")).to_be_disabled()
    page.keyboard.type(f"{theirs}\n")
    expect(page.locator("#count")).to_have_text("1 of 3")
    verdicts = {answer.criterion: answer.verdict for answer in store.answers("<i>ana</i>")}
    assert verdicts == {"diversity": "win", "fluency": "tie", "coherence": "loss"}

    page.reload()
    for number in (2, 3):
        expect_pair(page, number)
        page.keyboard.type("ttt\n")
    expect(page.locator("#thanks")).to_have_text("Thank you, <i>Ana</i>")


def test_the_page_names_the_rater_and_no_system(page, stored, request):
    expect(page.locator("header")).to_contain_text(request.node.name)
    assert "Be ours" not in page.content()
    assert small_controls(page) == []


def test_a_change_is_kept_on_going_back_or_leaving(page, stored):
    for number in (2, 3):
        page.keyboard.type("111\n")
        expect_pair(page, number)
    page.click("#back")
    expect_pair(page, 2)
    page.keyboard.type("2")
    page.click("#back")
    expect_pair(page, 1)
    page.keyboard.type("t")
    page.click("#leave")
    expect(page.locator("#welcome")).to_be_visible()
    assert (stored(1), stored(2)) == ("t11", "211")


def test_a_slow_save_shows_and_takes_a_correction(page, stored):
    held = Held(page, "**/api/answer")
    page.keyboard.type("111\n\n")
    expect(page.locator("header").get_by_text("Saving…")).to_be_in_viewport()
    page.check("[name=fluency][value=tie]")
    held.release()
    expect_pair(page, 2)
    assert (stored(1), stored(2)) == ("1t1", "")


def test_any_pair_can_be_reached_and_half_an_answer_waits(page, stored):
    page.keyboard.type("12t")
    page.get_by_role("button", name="Next").click()
    expect_pair(page, 2)
    page.keyboard.type("2")
    page.select_option("#jump", label="Go to 3")
    expect_pair(page, 3)
    page.select_option("#jump", label="Go to 1 ✓")
    expect_pair(page, 1)
    page.reload()
    expect_pair(page, 2)
    expect(page.locator("#criteria :checked")).to_have_value("second")
    assert [stored(number) for number in (1, 2, 3)] == ["12t", "", ""]


def test_keys_bring_their_question_into_view(page, stored):
    expect(page.locator(".criterion").first).not_to_be_in_viewport()
    for row in page.locator(".criterion").all():
        page.keyboard.type("1")
        expect(row).to_be_in_viewport(ratio=0.99)


def test_keys_work_on_other_layouts(page, stored):
    # Russian T, Dvorak's Y where QWERTY has T, French 2, and Dvorak's T.
    for key, code in [("е", "KeyT"), ("y", "KeyT"), ("é", "Digit2"), ("t", "KeyK")]:
        page.dispatch_event("#heading", "keydown", {"key": key, "code": code})
    page.keyboard.press("Enter")
    expect_pair(page, 2)
    assert stored(1) == "t2t"


def test_a_failed_save_is_shown_until_the_server_is_back(page, stored):
    page.route("**/api/answer", lambda route: route.abort())
    page.keyboard.type("ttt\n")
    expect(page.locator("#problem")).to_contain_text("Not saved")
    expect(page.locator("#problem")).to_be_in_viewport()
    page.click("#leave")
    page.unroute("**/api/answer")
    expect(page.locator("#problem")).to_be_hidden()
    assert stored(1) == "ttt"
