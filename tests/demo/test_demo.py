"""The demo, in Chromium and through its API."""

import csv
import gc
import pickle
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from conftest import discs, jittered_grid
from gradio_client import Client, handle_file
from playwright.sync_api import expect, sync_playwright

from subitize import demo
from subitize.counting.pipeline import OpenPhoto
from subitize.demo.page import EXAMPLES
from subitize.demo.service import KEPT_PHOTOS, Service

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def address(counter):
    page = demo.serve(counter, prevent_thread_lock=True)
    yield page.local_url
    page.close()


@pytest.fixture
def page(address):
    with sync_playwright() as playwright:
        # With no chromium on PATH, this is the browser from `playwright install chromium`.
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        yield page


def control(page, label):
    return page.get_by_label(label).filter(visible=True)


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name).filter(visible=True).click()
    return list(csv.DictReader(Path(download.value.path()).read_text().splitlines()))


def test_the_api_gives_the_librarys_count_and_encodes_a_photo_once(address, counter, coins_file):
    assert address.startswith("http://127.0.0.1:")
    client, passes = Client(address), []
    answer = client.predict(handle_file(coins_file), "coins", api_name="/count")
    with counter.counting_model().vision.register_forward_hook(lambda *_: passes.append(1)):
        assert client.predict(handle_file(coins_file), "horses", api_name="/count")["count"] < 0.5
        assert not passes
        client.predict(handle_file(EXAMPLES / "balls.jpg"), "horses", api_name="/count")
        assert passes
    assert answer["count"] == pytest.approx(counter(coins_file, prompt="coins").count)
    assert len(answer["points"]) == round(answer["count"])


def test_eight_clients_each_get_their_own_answers(address, counter, tmp_path):
    photos = [tmp_path / str(number) / "photo.png" for number in range(8)]
    for number, path in enumerate(photos):
        path.parent.mkdir()
        discs(jittered_grid(number + 2, 2, (336, 336)), (336, 336)).save(path)
    expected = [result.count for result in counter(photos, prompt="balls")]

    def visit(path):
        client = Client(address, verbose=False)
        return [
            client.predict(handle_file(path), "balls", api_name="/count")["count"] for _ in range(2)
        ]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(visit, photos)) == [pytest.approx([count] * 2) for count in expected]
    assert len({round(count) for count in expected}) == 8
    gc.collect()
    assert sum(type(each) is OpenPhoto for each in gc.get_objects()) <= KEPT_PHOTOS


def test_on_zero_gpu_every_count_goes_through_the_wrapper_and_can_be_pickled(
    counter, declip, coins_file, monkeypatch
):
    def on_gpu(task):
        return lambda *arguments: pickle.loads(pickle.dumps(calls.append(1) or task(*arguments)))

    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(counter, "device", torch.device("cuda"))
        patch.setattr("subitize.demo.service.load", lambda *_: declip)
        service = Service(counter, on_gpu)
    assert service.counters.keys() == {"quanet", "declip"}
    assert service.count(str(coins_file), "quanet", ["coins"])[0].count == 24
    (error,) = service.count_all([__file__], "quanet", ["coins"], [])
    assert (str(error), len(calls)) == ("This is not an image file of a known format.", 2)


def test_a_visitor_counts_a_photo_and_downloads_the_tables(page, counter, coins_file):
    button, number = page.get_by_role("button", name="Count", exact=True), page.locator("#count")
    button.click()
    expect(page.get_by_text("Add a photo first.").first).to_be_visible()

    page.locator("#photo input[type=file]").set_input_files(coins_file)
    expect(page.locator("#photo img")).to_be_visible()
    control(page, "What to count").fill("coins, horses")
    button.click()
    count = round(counter(coins_file, prompt="coins").count)
    expect(number.get_by_role("textbox")).to_have_value(f"{count} coins, 0 horses")
    expect(page.locator("#overlay img")).to_have_js_property("naturalWidth", 1024)
    assert [row["prompt"] for row in downloaded(page, "Counts (CSV)")] == ["coins", "horses"]
    assert sum(bool(row["x"]) for row in downloaded(page, "Points (CSV)")) == count

    control(page, "DE-CLIP").check()
    control(page, "What to count").fill("<b>cars</b>")
    button.click()
    expect(page.get_by_text(re.compile("<b>cars</b>.*QUANet")).first).to_be_visible()
    control(page, "What to count").fill("")
    button.click()
    expect(number.get_by_role("textbox")).to_have_value(re.compile("^[0-2]$"))


def test_an_example_counts_with_one_click(page):
    page.get_by_text("balls", exact=True).first.click()
    expect(page.locator("#count").get_by_role("textbox")).to_have_value(re.compile("^(4[89]|50)$"))


def test_a_folder_gives_a_table(page, coins, tmp_path):
    coins.save(tmp_path / "=a.png")
    (tmp_path / "broken.jpg").write_text("no photo")
    (tmp_path / "notes.txt").write_text("not counted")
    page.get_by_role("tab", name="A folder").click()
    page.locator("#folder input[type=file]").set_input_files(tmp_path)
    expect(page.locator("#folder").get_by_text("notes")).to_be_visible()
    control(page, "What to count").fill("coins")
    page.get_by_role("button", name="Count all").click()
    expect(page.locator("#table").get_by_text("not an image").last).to_be_visible()
    (row,) = downloaded(page, "Counts (CSV)")
    assert (row["image"].lstrip("'="), round(float(row["count"]))) == ("a.png", 24)
    assert not row["image"].startswith("=")
