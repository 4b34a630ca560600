"""The README's picture: the chat page in headless Chromium, with a model's real replies."""

import argparse
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import Server

MESSAGES = ["Hi! How was your weekend?", "I went hiking with my sister. What do you like to do on Sundays?"]

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("model")
    flags.add_argument("--out", default="docs/images/chat.png")
    options = flags.parse_args()
    with Server("serve", options.model) as server, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1160, "height": 680}, device_scale_factor=1.5)
        page.goto(server.url)
        page.get_by_label("Seed").fill("0")
        for message in MESSAGES:
            page.fill("#message", message)
            page.keyboard.press("Enter")
            expect(page.locator("#send")).to_be_visible(timeout=120_000)
        page.screenshot(path=options.out)
