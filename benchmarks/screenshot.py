"""The manual's picture: the chat page in headless Chromium, with a model's real replies."""

import argparse
import sys
from pathlib import Path

from playwright.sync_api import expect

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browsers import chromium
from servers import Server

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("model")
    flags.add_argument("--out", default="docs/images/chat.png")
    flags.add_argument("--message", default="Suggest one dish for dinner, in a short sentence.")
    options = flags.parse_args()
    with Server("serve", options.model) as server, chromium() as browser:
        page = browser.new_page(
            viewport={"width": 1160, "height": 600}, device_scale_factor=1.5, reduced_motion="reduce"
        )
        page.goto(server.url)
        page.get_by_label("Seed").fill("0")
        page.fill("#message", options.message)
        page.keyboard.press("Enter")
        expect(page.locator("#send")).to_be_visible(timeout=600_000)
        page.wait_for_timeout(1000)  # for the Markdown of the last words
        page.screenshot(path=options.out)
