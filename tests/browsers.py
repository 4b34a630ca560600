"""Headless Chromium, for the tests of pages."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 30_000
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


def small_controls(page):
    """Those on show that are too small for a finger. A label stands for the box or radio button in it."""
    return page.evaluate("""() => [...document.querySelectorAll("button, input, select, textarea")]
        .map((control) => (control.matches("[type=radio], [type=checkbox]") ? control.labels[0] : control))
        .filter((each) => each.checkVisibility() && Math.min(each.offsetWidth, each.offsetHeight) < 44)
        .map((each) => each.outerHTML)""")


class Held:
    """A slow network: the page's requests to `pattern` wait until they are released."""

    def __init__(self, page, pattern):
        self._waiting = []
        page.route(
            pattern, lambda route: route.continue_() if self._waiting is None else self._waiting.append(route)
        )

    def release(self):
        waiting, self._waiting = self._waiting, None
        for route in waiting:
            route.continue_()
