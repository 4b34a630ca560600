"""The chat page in headless Chromium, against a real server."""

import json

import pytest
from browsers import small_controls
from playwright.sync_api import expect
from servers import CHAT, Server

from bodeb.serving.markdown import to_html

# Holds the real server's streams back: each passes `allowed` events, and then waits, or breaks if `cut` is set.
VALVE = """
window.allowed = Infinity;
const realFetch = fetch;
window.fetch = async (path, request) => {
  const response = await realFetch(path, request);
  if (!path.includes("completions") || !response.ok) return response;
  const events = (await response.text()).split(/(?<=\\n\\n)/);
  let passed = 0;
  return new Response(new ReadableStream({
    async pull(stream) {
      const waits = () => passed >= allowed && !window.cut && !request.signal.aborted;
      while (waits()) await new Promise((resolve) => setTimeout(resolve, 20));
      if (passed >= allowed || passed === events.length) return stream.close();
      stream.enqueue(new TextEncoder().encode(events[passed++]));
    },
  }));
};
"""


@pytest.fixture
def sent(page, server):
    """Opens the page. Holds the bodies of its requests for the dial's replies, as they are made."""
    bodies = []

    def note(request):
        if request.url.endswith(CHAT) and "seed" in request.post_data_json:
            bodies.append(request.post_data_json)

    page.on("request", note)
    page.add_init_script(VALVE)
    page.route("**/markdown", lambda route: route.abort())  # random tokens are compared as they were written
    page.goto(server.url)
    expect(page.locator("#name")).to_have_text("tiny-bot")
    return bodies


def finish(page):
    expect(page.locator("#send")).to_be_visible()


def begin(page, text):
    page.fill("#message", text)
    page.keyboard.press("Enter")


def say(page, text):
    begin(page, text)
    finish(page)


def cards(page):
    return page.locator(".card .said").all_text_contents()


def set_seed(page, seed):
    page.click("#toggle")
    page.get_by_label("Seed").fill(seed)
    page.click("#toggle")


def script(page, *pieces, **measures):
    """Answers with these pieces, each an index and its text, in place of the server. Greedy's reply is empty."""

    def answer(route):
        count = route.request.post_data_json["n"]
        choices = [{"index": at, "delta": {"content": text}} for at, text in pieces if count > 1]
        choices += [{"index": at, "delta": {}, "finish_reason": "stop", **measures} for at in range(count)]
        events = [*(json.dumps({"choices": [choice]}) for choice in choices), "[DONE]"]
        route.fulfill(body="".join(f"data: {event}\n\n" for event in events))

    page.route(f"**{CHAT}", answer)


def finish_with(page, *endings):
    """Answers with these choices, whole. Greedy's reply is the first."""

    def answer(route):
        choices = [
            {"index": at, "delta": {"content": each["text"]}, "finish_reason": "stop", **each}
            for at, each in enumerate(endings[: route.request.post_data_json["n"]])
        ]
        route.fulfill(body=f"data: {json.dumps({'choices': choices})}\n\ndata: [DONE]\n\n")

    page.route(f"**{CHAT}", answer)


def describe(page, server, **facts):
    """Reopens the page on a model with these facts."""
    (model,) = server.call("/v1/models")[1]["data"]
    page.route("**/v1/models", lambda route: route.fulfill(json={"data": [model | facts]}))
    page.reload()
    expect(page.locator("#name")).to_have_text("tiny-bot")


def test_a_chat_by_keyboard(page, sent, server, markup):
    for key in ("Tab", "End", "ArrowLeft", "Shift+Tab"):
        page.keyboard.press(key)
    say(page, markup + "x" * 80)
    assert page.locator(".bubble").all_text_contents() == [markup + "x" * 80]
    assert (sent[0]["variety"], sent[0]["n"]) == (0.95, 3)
    *drawn, greedy = cards(page)
    expected = server.call(CHAT, {"messages": sent[0]["messages"], "mean": True})[1]["choices"][0]
    assert (len(set(drawn)), greedy) == (3, expected["message"]["content"])
    shades = page.locator(".word").evaluate_all(
        "(all) => all.map((e) => getComputedStyle(e).backgroundColor)"
    )
    assert set(shades) - {"rgba(0, 0, 0, 0)"}

    page.locator("[name=reply]").first.press("ArrowUp")
    assert page.locator("[name=reply]").nth(3).is_checked()
    say(page, "And then?")
    assert [each["content"] for each in sent[-1]["messages"]][1:] == [greedy, "And then?"]
    assert small_controls(page) == []

    page.click("#toggle")
    assert small_controls(page) == []
    page.get_by_label("Decline when unsure").check()
    page.click("#toggle")
    page.click("#again")
    expect(page.locator(".card .said")).to_have_text([markup] * 4)
    finish(page)
    page.reload()
    expect(page.locator(".bubble")).to_have_count(3)
    assert page.locator("#scroller b, #history img, #offer img").count() == 0


def test_a_draft_and_a_failed_message_outlive_a_reload(page, sent, markup):
    page.fill("#message", "A draft")
    page.get_by_text("How was your weekend?").click()
    finish(page)
    page.locator("[name=reply]").nth(1).check()
    offered = cards(page)
    page.reload()
    expect(page.locator("#message")).to_have_value("A draft")

    page.route(f"**{CHAT}", lambda route: route.fulfill(status=429, json={"error": {"message": markup}}))
    page.click("#again")
    expect(page.locator("#problem")).to_have_text(markup)
    page.route(f"**{CHAT}", lambda route: route.abort())
    say(page, "Still there?")
    expect(page.locator("#problem")).to_have_text("The server cannot be reached.")
    page.reload()
    expect(page.locator("#message")).to_have_value("Still there?")
    assert cards(page) == offered
    assert page.locator("[name=reply]").nth(1).is_checked()


@pytest.mark.parametrize("events", [1, 2], ids=["none is whole", "the first is whole"])
def test_stopping_try_again_returns_to_the_earlier_replies_and_keeps_both(page, sent, events):
    say(page, "Hi.")
    finished = cards(page)
    script(page, (0, "A scrap"))
    page.evaluate(f"allowed = {events}")
    page.click("#again")
    expect(page.locator(".card .said").first).to_have_text("A scrap")
    expect(page.locator("#drawn [aria-busy=false]")).to_have_count(events - 1)
    page.click("#stop")
    assert cards(page) == finished
    page.get_by_label("Later replies").click()
    assert cards(page)[0] == "A scrap"


def test_new_chat_can_be_undone_even_later(page, sent):
    say(page, "The first chat.")
    first = cards(page)
    page.dblclick("#reset")
    expect(page.locator("#welcome")).to_be_visible()
    page.get_by_role("button", name="Undo").click()
    assert cards(page) == first
    page.click("#reset")
    say(page, "The second chat.")
    page.reload()
    page.click("#toggle")
    page.get_by_role("button", name="The first chat.").click()
    assert (cards(page), page.text_content("#shelved")) == (first, "The second chat.")


def test_a_double_click_sends_once(page, sent):
    page.evaluate("allowed = 0")
    page.fill("#message", "Hi.")
    page.dblclick("#send", delay=40)
    page.evaluate("allowed = Infinity")
    finish(page)
    assert (len(sent), page.input_value("#message"), all(cards(page))) == (1, "", True)


def test_a_cut_reply_is_continued_and_keeps_its_label(page, sent, server):
    set_seed(page, "1")
    say(page, "Hi.")
    cut = page.locator("#drawn .card", has_text="Cut at").last
    begun = cut.locator(".said").text_content()
    cut.get_by_role("button", name="Continue").click()
    finish(page)
    assert sent[-1]["messages"][1:] == [{"role": "assistant", "content": begun}]
    rest = server.call(CHAT, sent[-1] | {"stream": False})[1]["choices"][0]
    assert (rest["finish_reason"], bool(rest["message"]["content"])) == ("length", True)
    say(page, "Go on.")
    assert sent[-1]["messages"][1]["content"] == begun + rest["message"]["content"]
    expect(page.locator("#history")).to_contain_text("Cut at the length limit")


@pytest.mark.parametrize("how", ["stop", "reload"])
def test_the_mark_leaves_a_reply_that_has_no_text(page, sent, how):
    script(page, (1, "Only this"))
    page.evaluate("allowed = 1")
    begin(page, "Hi.")
    expect(page.locator("#drawn")).to_contain_text("Only this")
    page.click("#stop") if how == "stop" else page.reload()
    expect(page.locator("[name=reply]").first).to_be_disabled()
    page.evaluate("allowed = Infinity")
    say(page, "And?")
    assert [each["content"] for each in sent[-1]["messages"]] == ["Hi.", "Only this", "And?"]


@pytest.mark.parametrize(
    ("calibrated", "shown"), [(True, "Confidence 62%"), (False, "Confidence 62% (uncalibrated)")]
)
def test_a_reply_shows_its_confidence(page, sent, calibrated, shown):
    script(page, (0, "Nine."), confidence=0.618, calibrated=calibrated)
    say(page, "When do you open?")
    expect(page.locator("#drawn").get_by_text(shown, exact=True)).to_have_count(1)
    expect(page.locator("#remarks")).to_contain_text("the chance that a reply is right")
    assert ("not calibrated" in page.inner_text("#remarks")) != calibrated
    say(page, "Thanks.")
    expect(page.locator("#history .facts")).to_contain_text(f"{shown} · ")


def test_markdown_is_rendered_and_shaded_and_html_stays_text(page, sent, markup):
    text = f"{markup}\n\n1. one\n2. two `x<y`\n\n```python\nif a:\n    python('{'wide ' * 30}')\n```"
    doubtful = (text.index("bold"), text.index("two"))
    tokens = [
        {"token": letter, "doubt": int(at in doubtful), "total": 1, "epistemic": 0}
        for at, letter in enumerate(text)
    ]
    script(page, (0, text), uncertainty={"tokens": tokens})
    page.unroute("**/markdown")
    for message, place in [("Hi.", "#drawn"), ("Again.", "#history")]:
        say(page, message)
        expect(page.locator(f"{place} li")).to_have_text(["one", "two x<y"])
        assert page.text_content(f"{place} pre").startswith("if a:\n    python(")
        assert page.text_content(f"{place} .formatted p") == markup
        assert page.locator(f"{place} .unsure").all_text_contents() == ["bold", "two"]
    assert page.locator("#scroller b, #history img, #offer img").count() == 0


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("**A** *b* 2*3*4 (1)**2 or 3**2", "<strong>A</strong> <em>b</em> 2*3*4 (1)**2 or 3**2"),
        (r"__init__ C:\* &lt;", r"__init__ C:\* &amp;lt;"),
        ("[a](javascript:b) [c](/metrics)", "[a](javascript:b) [c](/metrics)"),
        ("![a](https://example.com/b.png)", '!<a href="https://example.com/b.png">a</a>'),
    ],
)
def test_markdown_loses_nothing_and_loads_nothing(text, html):
    assert to_html(text) == f"<p>{html}</p>\n"


def test_the_marked_reply_and_a_broken_connection_stay_in_view(page, sent):
    script(page, (1, "Marked."), (0, "word " * 400), (2, "word " * 400), (0, "last"))
    page.evaluate("allowed = 1")
    begin(page, "Hi.")
    marked = page.locator(".card", has_text="Marked.")
    marked.click()
    page.evaluate("allowed = 4")
    expect(page.locator("#drawn")).to_contain_text("last")
    expect(marked).to_be_in_viewport(ratio=1)
    page.evaluate("cut = true")
    expect(page.get_by_text("The connection broke")).to_be_in_viewport(ratio=1)
    expect(marked).to_contain_text("Interrupted")
    expect(marked).to_be_in_viewport(ratio=1)


def test_any_reply_can_be_repeated_from_what_is_shown(page, sent, server):
    say(page, "Hi.")
    seed, first = page.text_content("#drawn-title").rpartition("seed ")[2], cards(page)
    page.click("#again")
    finish(page)
    second = cards(page)
    page.click("#reset")
    set_seed(page, seed)
    say(page, "Hi.")
    assert cards(page) == first
    page.click("#again")
    finish(page)
    assert cards(page) == second != first
    assert page.get_by_label("Seed").input_value() == str(sent[-1]["seed"])

    page.locator("[name=reply]").nth(2).check()
    say(page, "And?")
    page.locator("#history").get_by_role("button", name=f"seed {int(seed) + 1}").click()
    expect(page.locator("#repeat")).to_contain_text("choice 2")
    repeated = server.call(CHAT, json.loads(page.text_content("#repeat pre")))[1]
    assert repeated["choices"][2]["message"]["content"] == second[2]


def test_a_saved_tab_cannot_switch_off_the_operators_threshold_for_any_card(page, engine):
    saved = {
        "count": "3",
        "greedy": True,
        "shade": True,
        "abstain": False,
        "persona": "",
        "seed": "",
        "variety": 0.5,
    }
    page.add_init_script(f"sessionStorage.setItem('settings', '{json.dumps(saved)}')")
    with Server("serve", engine.url, "--min-confidence", 0.99, "--fallback", "Ask us.") as strict:
        page.goto(strict.url)
        expect(page.locator("#name")).to_have_text("tiny")
        say(page, "Who built the Eiffel Tower?")
    assert page.locator(".card .said:visible").all_text_contents() == ["Ask us."] * 2
    expect(page.locator(".card .note:visible")).to_contain_text(
        ["% (uncalibrated), under the threshold of 99%"] * 2
    )
    page.click("#toggle")
    expect(page.get_by_label("Decline when unsure")).to_be_hidden()


def test_a_figure_just_under_the_threshold_is_not_rounded_up_to_it(page, sent):
    finish_with(page, *[{"text": "Ask us.", "abstained": True, "confidence": 0.497, "threshold": 0.5}] * 3)
    say(page, "Who built it?")
    expect(page.locator(".card .note").first).to_contain_text(
        "49% (uncalibrated), under the threshold of 50%"
    )


def test_a_declined_continuation_adds_nothing_to_the_reply(page, sent):
    finish_with(page, *[{"text": "It was", "finish_reason": "length"}] * 3)
    say(page, "Who built it?")
    finish_with(page, {"text": "Ask us.", "abstained": True})
    page.get_by_role("button", name="Continue").first.click()
    expect(page.locator(".card").first).to_contain_text("The rest was declined")
    assert cards(page)[0] == "It was"


def test_a_remote_engine_is_asked_for_no_uncertainty_and_says_why_it_has_no_confidence(page, front, engine):
    engine.has_logprobs = False
    page.goto(front.url)
    expect(page.locator("#name")).to_have_text("tiny")
    say(page, "Write a line about rain.")
    assert page.inner_text("#remarks") == "No confidence: vLLM gave no token probabilities"
    assert len(set(cards(page))) == 4 and "Confidence" not in page.inner_text("#drawn")


def test_a_question_with_one_answer_has_one_card(page, front, engine):
    engine.say = lambda _: "Lima."
    page.goto(front.url)
    expect(page.locator("#name")).to_have_text("tiny")
    say(page, "What is the capital of Peru?")
    assert page.locator("#drawn .said:visible").all_text_contents() == ["Lima."]
    assert "Repeats are shown once: the model has no other answer" in page.inner_text("#remarks")


@pytest.mark.parametrize(
    ("repeats", "shown"), [("011", ["A"]), ("111", ["A"]), ("100", ["B", "C"]), ("000", ["A", "B", "C"])]
)
def test_a_repeat_is_shown_once_with_the_reason(page, sent, repeats, shown):
    finish_with(page, *({"text": text, "repeat": at == "1"} for text, at in zip("ABC", repeats, strict=True)))
    say(page, "Well?")
    assert page.locator("#drawn .said:visible").all_text_contents() == shown
    assert ("no other answer" in page.inner_text("#remarks")) == ("1" in repeats)
    say(page, "And?")
    assert sent[-1]["messages"][1]["content"] == shown[0]


def test_turns_left_out_by_the_page_and_by_the_server_are_counted(page, sent, server):
    describe(page, server, limits={"n": 4, "messages": 2, "body_bytes": 9999})
    for message, dropped, remark in [
        ("One.", 0, ""),
        ("Two.", 1, "The model did not see the 3 oldest turns"),
    ]:
        finish_with(page, *[{"text": "Yes.", "dropped_turns": dropped}] * 3)
        say(page, message)
        assert page.inner_text("#remarks").partition(":")[0] == remark


def test_a_message_too_long_for_the_window_returns_to_the_box(page, sent):
    say(page, story := "7" * 3000)
    expect(page.locator("#problem")).to_contain_text("too long by 9")
    assert (page.input_value("#message"), page.locator(".bubble").count()) == (story, 0)


@pytest.mark.parametrize("text", ["So:\n```py\nx = 1", "So:\n```py\nx = 1\n``", "So: ```py\nx = 1"])
def test_a_code_fence_is_rendered_after_stop(page, sent, text):
    script(page, (0, text))
    page.unroute("**/markdown")
    page.evaluate("allowed = 1")
    begin(page, "Hi.")
    expect(page.locator("#drawn")).to_contain_text("x = 1")
    page.click("#stop")
    expect(page.locator("#drawn pre")).to_have_text("x = 1")


@pytest.mark.parametrize("when", ["opening", "sending"])
def test_the_banner_goes_when_the_server_is_back(page, sent, when):
    page.clock.install()
    page.route("**/v1/**", lambda route: route.abort())
    page.reload() if when == "opening" else say(page, "Hi.")
    expect(page.locator("#problem")).to_have_text("The server cannot be reached.")
    page.unroute("**/v1/**")
    page.clock.fast_forward(2000)
    expect(page.locator("#problem")).to_be_hidden()
    expect(page.locator("#name")).to_have_text("tiny-bot")


def test_a_reload_in_mid_reply_is_no_error(page, front, engine):
    engine.say, engine.holds_at = lambda _: "Well then", lambda _: 1
    page.goto(front.url)
    begin(page, "Hi.")
    expect(page.locator("#drawn")).to_contain_text("Well")
    page.reload()
    expect(page.locator(".card .note").first).to_have_text("Stopped")
