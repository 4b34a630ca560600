import shutil

import pytest

from bodeb.scoring.comparison import CompareOptions, compare
from bodeb.scoring.reply import Reply

MARKUP = "</script><script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"
NAME = "<b>bold</b>"


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """The report in a real browser, with the errors and the requests that loading it caused."""
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("chromium is not on PATH")

    def system(variety):
        texts = [MARKUP, *(f"the answer is {at % variety}" for at in range(1, 30))]
        return [
            Reply((f"Question ({at})?",), text, (f"the answer is {at}",)) for at, text in enumerate(texts)
        ]

    path = tmp_path_factory.mktemp("report") / "report.html"
    systems = {NAME: system(1), "t=0.9": system(20), "t=0.2": system(3), "t=0.5": system(9)}
    compare(systems, ["dist2", "rouge2"], CompareOptions(controls=["echo"], test="t")).save(path)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        events = []
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("console", lambda message: events.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
        page.goto(path.as_uri())
        yield page, events


@pytest.fixture
def page(opened):
    opened[0].fill("#search", "")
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
    points = [tuple(map(float, each.split(","))) for each in page.get_attribute("polyline", "points").split()]
    across, down = zip(*points, strict=True)
    assert len(points) == 3
    assert (list(across), list(down)) == (sorted(across), sorted(down, reverse=True))
    assert page.locator("figure").count() == 5
