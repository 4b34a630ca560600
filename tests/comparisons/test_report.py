from itertools import product

import pytest
from browsers import chromium

from bodeb.scoring.comparison.comparing import compare
from bodeb.scoring.comparison.findings import CompareOptions
from bodeb.scoring.comparison.plots import short_names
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
    systems |= {name: system(5 + at) for at, name in enumerate([*LONG_NAMES, "gpt-3.5", "gpt-4"])}
    compare(systems, ["dist2", "rouge2"], CompareOptions(controls=["echo"], test="t")).save(path)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})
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
    assert page.locator("figure").count() == 9
    assert page.locator("polyline").count() == 1


def test_long_names_leave_room_for_scores_on_a_phone(page):
    row = page.locator("tr", has_text=LONG_NAMES[0]).first
    name, score = row.locator("th").bounding_box(), row.locator("td").first.bounding_box()
    assert name["width"] < 390 / 2
    assert score["x"] + score["width"] < 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_every_point_has_a_label_of_its_own(page):
    labels = page.locator(".scatter .label").all_text_contents()
    assert len(set(labels)) == len(labels) == 9
    assert [label[:5] for label in labels if "…" in label] == ["small", "large"]


def test_short_names_keep_what_differs():
    stem = "experiments/dialogue/{}/finetuned-with-a-cosine-schedule/{}/replies-to-the-test-set"
    settings = list(product(["dailydialog", "cornell"], ["lr=0.01", "lr=0.02"]))
    labels = short_names([stem.format(*each) for each in settings], 39).values()
    for label, (corpus, rate) in zip(labels, settings, strict=True):
        assert (len(label) <= 39, corpus in label, rate[3:] in label) == (True, True, True)
    assert len(set(short_names(["x" * length for length in range(36, 99)], 39).values())) == 63
