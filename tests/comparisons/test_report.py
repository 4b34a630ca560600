import re

import pytest
from browsers import chromium

from bodeb.scoring.comparison.comparing import compare
from bodeb.scoring.comparison.findings import CompareOptions
from bodeb.scoring.reply import Reply

MARKUP = "</script><script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"
NAME = "<b>bold</b>"
LONG_NAMES = [f"{size}_finetuned_on_dailydialog_with_a_cosine_schedule_final" for size in ("small", "large")]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """The report in a real browser, with the errors and the requests that loading it caused."""

    def system(variety):
        texts = [MARKUP, *(f"the answer is {at % variety}" for at in range(1, 30))]
        return [
            Reply((f"Question ({at})?",), text, (f"the answer is {at}",)) for at, text in enumerate(texts)
        ]

    path = tmp_path_factory.mktemp("report") / "report.html"
    systems = {NAME: system(1), "t=0.9": system(20), "t=0.2": system(3), "t=0.5": system(9)}
    systems |= {
        name: system(5 + at) for at, name in enumerate([*LONG_NAMES, "gpt-3.5", "日常对话微调模型" * 6])
    }
    metrics = ["dist1", "dist2", "dist3", "mattr", "mtld", "hdd", "bleu2", "rouge2", "nasl", "length"]
    compare(systems, metrics, CompareOptions(controls=["echo"], test="t")).save(path)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 800})
        events = []
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("console", lambda message: events.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
        page.goto(path.as_uri())
        yield page, events


@pytest.fixture
def page(opened):
    opened[0].fill("#search", "")
    opened[0].set_viewport_size({"width": 360, "height": 800})
    return opened[0]


def test_markup_shows_as_text_and_nothing_is_fetched(page, opened):
    assert page.locator(".text").first.inner_text() == MARKUP
    assert NAME in page.locator("tbody th").first.inner_text()
    assert page.locator("img").count() == 0
    assert page.title() != "ran"
    assert opened[1] == []


def test_search_paging_and_choosing_systems(page):
    assert page.locator("article").count() == 20
    page.click("#more")
    assert page.locator("article").count() == 30
    page.fill("#search", "question (17)")
    assert page.locator("mark").all_inner_texts() == ["Question (17)"]
    page.get_by_label("echo", exact=True).check()
    assert page.locator("mark").count() == 2


def test_a_sweep_is_one_curve_that_rises_with_its_scores(page):
    (curve,) = page.locator("[id^=sweep-] path").all()
    numbers = [float(each) for each in curve.get_attribute("d").split() if each not in "ML"]
    across, down = numbers[::2], numbers[1::2]
    assert (len(across), across, down) == (3, sorted(across), sorted(down, reverse=True))


def test_the_verdict_comes_first_and_p_values_need_no_mouse(page):
    assert page.locator("main > *").first.inner_text().startswith("t=0.9 leads on")
    cell = page.locator("tr", has_text="t=0.9").first.locator("td").first
    assert re.fullmatch(r"0\.\d+\s*▲\s+±0\.\d+\s+p [=<] [\d.]+", cell.inner_text())
    assert "higher is better" in page.locator("thead").first.inner_text()


def test_long_names_leave_room_for_scores_on_a_phone(page):
    row = page.locator("tr", has_text=LONG_NAMES[0]).first
    name, score = row.locator("th").bounding_box(), row.locator("td").first.bounding_box()
    assert name["width"] < 360 / 2
    assert score["x"] + score["width"] < 360
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("width", [360, 1280])
def test_charts_and_their_names_are_whole_and_readable(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.locator("[id^=point-] text").all_text_contents() == page.locator(".badge").all_text_contents()
    assert "日常对话微调模型" * 6 in page.inner_text(".legend")
    boxes = "(all) => all.map((each) => each.getBoundingClientRect())"
    for box in page.locator("figure svg, figure text, .legend li").evaluate_all(boxes):
        assert 0 <= box["left"] < box["right"] <= width
    sizes = "(all) => all.map((e) => parseFloat(getComputedStyle(e).fontSize) * e.ownerSVGElement.getScreenCTM().a)"
    assert all(12 <= size <= 16 for size in page.locator("figure text").evaluate_all(sizes))


def test_no_table_is_cut_off_on_a_laptop(page):
    page.set_viewport_size({"width": 1280, "height": 800})
    assert set(
        page.locator(".scroll").evaluate_all("(all) => all.map((e) => e.scrollWidth - e.clientWidth)")
    ) == {0}
