"""Both pages in headless Chromium, against real servers."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from servers import CHAT, Server

from bodeb.serving.rating.store import Store

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """At a phone's width. It must raise no error, fetch from no other site, and never scroll sideways."""
    page, faults = browser.new_page(viewport={"width": 360, "height": 740}), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on(
        "request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url)
    )
    yield page
    overflow = "[...document.querySelectorAll('html, #scroller')].some((e) => e.scrollWidth > e.clientWidth)"
    assert (faults, page.evaluate(overflow), page.title() == "ran") == ([], False, False)
    page.close()


def say(page, text):
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")
    expect(page.locator("#send")).to_be_visible()


def test_a_chat_by_keyboard(page, server, markup):
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.post_data_json))
    page.goto(server.url)
    expect(page.locator("#name")).to_have_text("tiny-bot")
    for key in ("Tab", "End", "ArrowLeft", "Shift+Tab"):
        page.keyboard.press(key)
    say(page, markup + "x" * 80)
    assert page.locator(".bubble").all_text_contents() == [markup + "x" * 80]
    assert (sent[0]["variety"], sent[0]["n"]) == (0.95, 3)
    *drawn, greedy = page.locator(".card .said").all_text_contents()
    expected = server.call(CHAT, {"messages": sent[0]["messages"], "mean": True})[1]["choices"][0]
    assert (len(set(drawn)), greedy) == (3, expected["message"]["content"])
    assert (
        page.locator(".word").first.evaluate("(e) => getComputedStyle(e).backgroundColor")
        != "rgba(0, 0, 0, 0)"
    )

    for key in ("Shift+Tab", "Shift+Tab", "ArrowUp", "Tab", "Tab"):
        page.keyboard.press(key)
    assert page.locator("[name=reply]").nth(3).is_checked()
    say(page, "And then?")
    assert [each["content"] for each in sent[-1]["messages"]][1:] == [greedy, "And then?"]

    page.click("#toggle")
    page.get_by_label("Decline when unsure").check()
    page.click("#toggle")
    page.click("#again")
    expect(page.locator("#drawn .said")).to_have_text([markup] * 3)
    expect(page.locator("#send")).to_be_visible()
    page.reload()
    expect(page.locator(".bubble")).to_have_count(3)
    assert page.locator("#scroller b, #history img, #offer img").count() == 0
    page.click("#reset")
    expect(page.locator("#welcome")).to_be_visible()


def test_shaded_markup_stays_text_and_a_refused_message_is_kept(page, server, markup):
    tokens = [
        {"token": markup[at : at + 2], "doubt": at == 4, "total": 1, "epistemic": 0} for at in range(0, 99, 2)
    ]
    choice = {
        "index": 0,
        "delta": {"content": markup},
        "finish_reason": "stop",
        "uncertainty": {"tokens": tokens},
    }
    page.route(
        f"**{CHAT}",
        lambda route: route.fulfill(body=f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"),
    )
    page.goto(server.url)
    say(page, "Hi.")
    assert page.locator("#drawn .said").first.text_content() == markup
    assert page.locator("#drawn .unsure").all_text_contents() == ["bold"]

    page.route(f"**{CHAT}", lambda route: route.fulfill(status=429, json={"error": {"message": markup}}))
    page.click("#again")
    expect(page.locator("#problem")).to_have_text(markup)
    assert page.locator("#drawn .said").first.text_content() == markup
    page.focus("#message")
    say(page, "Still there?")
    assert (page.text_content("#problem"), page.input_value("#message")) == (markup, "Still there?")
    assert page.locator(".said").all_text_contents() == ["Hi.", markup]
    assert page.locator("#scroller b").count() == 0


def test_rating_by_keyboard_with_a_key(page, systems, markup, tmp_path):
    files = systems("ours", "plain", suffix=markup)
    with Server("rate", *files, "--limit", 2, "--db", tmp_path / "r.sqlite", "--api-key", "sesame") as server:
        page.goto(server.url)
        page.fill("#rater", "<i>Ana</i>")
        page.keyboard.press("Enter")
        for key, prompt in (("wrong", "Whoever runs it"), ("sesame", "refused")):
            expect(page.locator("dialog")).to_contain_text(prompt)
            page.keyboard.type(f"{key}\n")
        expect(page.locator("#count")).to_have_text("0 of 2")
        assert all(
            text.endswith(markup) for text in page.locator("#replies p, .bubble.user").all_text_contents()
        )
        assert page.locator("main img").count() == 0
        ours, theirs = "12" if page.text_content("#first").startswith("o") else "21"
        page.keyboard.type(f"{ours}t\n")
        expect(page.locator("#save")).to_be_disabled()
        page.keyboard.type(f"{theirs}\n")
        expect(page.locator("#count")).to_have_text("1 of 2")
        verdicts = {answer.criterion: answer.verdict for answer in Store(tmp_path / "r.sqlite").answers()}
        assert verdicts == {"diversity": "win", "fluency": "tie", "coherence": "loss"}

        page.reload()
        expect(page.locator("#heading")).to_have_text("Conversation 2")
        page.click("#back")
        expect(page.locator("#criteria :checked")).to_have_count(3)
        page.keyboard.type("t\n")
        expect(page.locator("#heading")).to_have_text("Conversation 2")
        page.route("**/api/answer", lambda route: route.abort(), times=1)
        page.keyboard.type("ttt\n")
        expect(page.locator("#problem")).to_contain_text("Not saved")
        page.keyboard.press("Enter")
        expect(page.locator("#thanks")).to_have_text("Thank you, <i>Ana</i>")
    assert (
        sorted(answer.verdict for answer in Store(tmp_path / "r.sqlite").answers()) == ["loss"] + ["tie"] * 5
    )
