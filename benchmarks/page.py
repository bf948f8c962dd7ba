"""Times the demo's page in Chromium."""

import shutil
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, expect, sync_playwright

DOTS = 2000
# From a press on the canvas to the frame after the one that draws its dot, in milliseconds.
TIMER = """canvas => canvas.addEventListener("pointerup", (event) => {
  const shown = () => (window.clicks ??= []).push(performance.now() - event.timeStamp);
  requestAnimationFrame(() => setTimeout(shown));
})"""


def page_timings(address: str, table: Path, photo: Path, prompt: str) -> tuple[float, float]:
    """Median seconds for a new name on the open photo, and for a click among 2,000 dots.

    The photo is 4,000 x 3,000, and `table` is a path to write its dots to.
    """
    places = np.random.default_rng(0).random((DOTS, 2)) * (4000, 3000)
    table.write_text(
        "image,label,x,y\n" + "".join(f"{photo.name},dots,{x},{y}\n" for x, y in places)
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        page.locator("#files").set_input_files(photo)
        asked(page, prompt)
        names = [
            asked(page, f"{word} {prompt}") for word in ("small", "fine", "nice", "old", "new")
        ]
        page.locator("#files").set_input_files(table)
        expect(page.locator("#names")).to_contain_text("2,000 dots")
        page.wait_for_timeout(3000)  # for the count that the table sets off
        (canvas := page.locator("#canvas")).evaluate(TIMER)
        for number in range(15):
            canvas.click(position={"x": 300 + 15 * number, "y": 150})
            page.wait_for_timeout(200)
        return float(np.median(names)), float(np.median(page.evaluate("clicks"))) / 1000


def asked(page: Page, prompt: str) -> float:
    page.get_by_label("What to count").fill(prompt)
    start = time.perf_counter()
    page.get_by_label("What to count").press("Enter")
    shown = "name => document.querySelector('#canvas').editor.found.has(name)"
    page.wait_for_function(shown, arg=prompt, timeout=120_000)
    return time.perf_counter() - start
