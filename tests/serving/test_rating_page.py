"""The rating page in headless Chromium, against a real server."""

import json
from contextlib import closing

import pytest
from browsers import Held, small_controls
from playwright.sync_api import expect
from servers import Server

from bodeb.rating.store import RatingStore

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
    page.clock.install()
    sign_in(page, server, name)
    expect_pair(page, 1)

    def choices(number):
        visit = {"rater": name, "position": number - 1}
        found = server.call("/api/task", visit, {"Authorization": f"Bearer {KEY}"})[1]["choices"]
        keys = {"first": "1", "tie": "t", "second": "2"}
        return "".join(keys[found[each]] for each in ("diversity", "fluency", "coherence") if each in found)

    return choices


def sign_in(page, server, name):
    page.add_init_script(f"sessionStorage.setItem('key', '{json.dumps(KEY)}')")
    page.goto(server.url)
    page.fill("#rater", name)
    page.keyboard.press("Enter")


def rate_all(page):
    for number in (1, 2, 3):
        expect_pair(page, number)
        page.keyboard.type("111\n")
    expect(page.locator("#finished")).to_be_visible()


def expect_pair(page, number):
    expect(page.locator("#heading")).to_have_text(f"Conversation {number}")
    expect(page.locator("#heading")).to_be_visible()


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
    page.keyboard.type(f"{theirs}\n")
    expect(page.locator("#count")).to_have_text("1 of 3")
    verdicts = {answer.criterion: answer.verdict for answer in store.answers("<i>ana</i>")}
    assert verdicts == {"diversity": "win", "fluency": "tie", "coherence": "loss"}

    expect_pair(page, 2)  # the count moves first, and a reload stays on the pair that is shown
    page.reload()
    for number in (2, 3):
        expect_pair(page, number)
        page.keyboard.type("ttt\n")
    expect(page.locator("#thanks")).to_have_text("Thank you, <i>Ana</i>")


@pytest.mark.parametrize("path", ["/", "/static/rate.js", "/static/base.css"])
def test_the_pages_files_need_no_key_and_carry_the_policy(study, path):
    with closing(study[0].send(path)) as connection:
        response = connection.getresponse()
        assert (response.status, response.getheader("X-Content-Type-Options")) == (200, "nosniff")
        assert "default-src 'self'" in response.getheader("Content-Security-Policy")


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
    for number, label in [(3, "3"), (1, "1 ✓")]:
        page.select_option("#jump", label=label)
        page.click("#go")
        expect_pair(page, number)
    page.reload()
    expect_pair(page, 1)
    page.keyboard.press("Enter")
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
    page.clock.fast_forward(2000)
    expect(page.locator("#problem")).to_be_hidden()
    assert stored(1) == "ttt"


@pytest.mark.parametrize("tab", ["reloaded", "new"])
def test_a_correction_outlives_an_outage(page, stored, study, request, tab):
    rate_all(page)
    page.click("#review")
    expect_pair(page, 3)
    page.route("**/api/*", lambda route: route.abort())
    page.keyboard.type("2")
    expect(page.locator("#problem")).to_contain_text("Not saved")
    page.on("dialog", lambda dialog: dialog.accept())
    if tab == "new":
        page.evaluate("sessionStorage.clear()")
    page.goto(f"{study[0].url}/health")
    page.unroute("**/api/*")
    if tab == "new":
        sign_in(page, study[0], request.node.name.upper())
    else:
        page.goto(study[0].url)
    expect(page.get_by_text("All your answers are saved")).to_be_visible()
    assert stored(3) == "211"


def test_a_stale_tab_cannot_undo_a_correction(page, browser, stored, study, request):
    rate_all(page)
    with closing(browser.new_page()) as other:
        sign_in(other, study[0], request.node.name)
        for tab in (page, other):
            tab.click("#review")
            expect_pair(tab, 3)
        other.keyboard.type("2")
        expect(other.locator("#saving")).to_have_text("Saved")
    page.check("[name=fluency][value=tie]")
    expect(page.locator("#problem")).to_contain_text("changed in another tab")
    expect(page.locator("[name=diversity][value=second]")).to_be_checked()
    assert stored(3) == "211"
    page.check("[name=fluency][value=tie]")
    expect(page.locator("#problem")).to_be_hidden()
    assert stored(3) == "2t1"


def test_an_answer_whose_receipt_was_lost_can_be_changed(page, stored):
    page.route("**/api/answer", lambda route: (route.fetch(), route.abort()), times=1)
    page.keyboard.type("111\n")
    expect(page.locator("#problem")).to_contain_text("Not saved")
    page.keyboard.type("2\n")
    expect_pair(page, 2)
    assert stored(1) == "112"


def test_the_second_half_of_a_double_tap_answers_nothing(page, stored):
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 60)
    page.keyboard.type("111")
    page.click("#save")
    expect_pair(page, 2)
    radio = page.locator("[name=coherence][value=second]")
    for milliseconds, answers in [(200, 0), (1000, 1)]:
        page.clock.run_for(milliseconds)
        radio.click(force=True)
        assert page.locator("#criteria :checked").count() == answers


def test_go_to_waits_for_enter(page, stored):
    page.focus("#jump")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect_pair(page, 3)


def test_enter_points_to_the_row_that_has_no_answer(page, stored):
    page.check("[name=diversity][value=tie]")
    page.check("[name=coherence][value=tie]")
    page.evaluate("scrollTo(0, 0)")
    page.keyboard.press("Enter")
    expect(page.locator(".missed")).to_contain_text("Fluency")
    expect(page.locator(".missed")).to_be_in_viewport()
    page.keyboard.type("2\n")
    expect_pair(page, 2)
    assert stored(1) == "t2t"


def test_the_browsers_back_goes_to_the_pair_before(page, stored):
    page.keyboard.type("111\n")
    expect_pair(page, 2)
    for step, number in [(page.go_back, 1), (page.go_forward, 2), (page.go_back, 1)]:
        step()
        expect_pair(page, number)
    page.go_back()
    expect(page.locator("#welcome")).to_be_visible()


def test_a_server_that_hangs_is_given_up_and_tried_again(page, stored):
    page.route("**/api/answer", lambda route: None, times=1)
    with page.expect_request("**/api/answer"):
        page.keyboard.type("111\n")
    page.clock.fast_forward(10_000)
    expect(page.locator("#problem")).to_have_text("Not saved. The server does not answer.")
    page.clock.fast_forward(2000)
    expect(page.locator("#saving")).to_have_text("Saved")
    assert stored(1) == "111"


def test_a_tokenised_reply_looks_like_any_other(page, tmp_path):
    for name, reply in {"a": "i don ' t know , it ’ s $ 3 . 50 .", "b": "I don't know, it's $3.50."}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps([{"context": ["How much?"], "response": reply}]))
    with Server("rate", tmp_path / "a.json", tmp_path / "b.json", "--db", tmp_path / "r.sqlite") as server:
        sign_in(page, server, "ana")
        expect(page.locator("#replies p")).to_have_text(["i don't know, it's $3.50."] * 2)
