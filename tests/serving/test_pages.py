"""The chat page in headless Chromium, against a real server."""

import json

from playwright.sync_api import expect
from servers import CHAT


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
