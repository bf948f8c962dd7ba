"""The demo, in Chromium and through its API."""

import shutil

import pytest
from gradio_client import Client, handle_file
from playwright.sync_api import expect, sync_playwright

from subitize import demo


@pytest.fixture(scope="module")
def address(counter):
    page = demo.serve(counter, prevent_thread_lock=True)
    yield page.local_url
    page.close()


def test_the_api_gives_the_librarys_count(address, counter, coins_file):
    assert address.startswith("http://127.0.0.1:")
    answer = Client(address).predict(handle_file(coins_file), "coins", api_name="/count")
    assert answer["count"] == pytest.approx(counter(coins_file, prompt="coins").count)
    assert len(answer["points"]) == round(answer["count"])


def test_a_visitor_counts_a_photo(address, counter, coins_file):
    with sync_playwright() as playwright:
        # With no chromium on PATH, this is the browser from `playwright install chromium`.
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        button = page.get_by_role("button", name="Count", exact=True)
        button.click()
        expect(page.get_by_text("Add a photo first.").first).to_be_visible(timeout=30_000)

        page.locator("#photo input[type=file]").set_input_files(coins_file)
        expect(page.locator("#photo img")).to_be_visible(timeout=30_000)
        page.get_by_label("What to count").fill("coins")
        button.click()
        count = round(counter(coins_file, prompt="coins").count)
        expect(page.locator("#count").get_by_role("textbox")).to_have_value(
            str(count), timeout=60_000
        )
        expect(page.locator("#overlay img")).to_have_js_property(
            "naturalWidth", 1024, timeout=30_000
        )
