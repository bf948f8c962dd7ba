"""The workbench, in Chromium."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from conftest import discs, jittered_grid, rows, write_clip
from gradio.utils import get_upload_folder
from playwright.sync_api import expect, sync_playwright

from subitize import demo
from subitize.demo import uploads, workspaces
from subitize.demo.service import Service
from subitize.models.space import write_space
from subitize.training.quanet import teaching

expect.set_options(timeout=120_000)
COIN, OTHER_COIN, GAP = (44, 54), (100, 56), (72, 90)  # in the coins photo


@pytest.fixture(scope="module")
def address(counter):
    page = demo.serve(counter, prevent_thread_lock=True)
    yield page.local_url
    page.close()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # With no chromium on PATH, this is the browser from `playwright install chromium`.
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, address):
    pages, faults = [], []

    def visit(where=address, **options):
        pages.append(
            page := browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | options)
        )
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(where)
        expect(page.locator("#kept")).to_contain_text("kept for")
        return page

    yield visit
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture
def held(monkeypatch):
    """Counts wait while this is cleared."""
    (free := threading.Event()).set()
    count = Service._count
    monkeypatch.setattr(Service, "_count", lambda *arguments: free.wait() and count(*arguments))
    yield free
    free.set()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def ask(page, prompt, *files):
    if files:
        page.locator("#files").set_input_files(files)
    page.get_by_label("What to count").fill(prompt)
    press(page, "Count")


def shows(page, *counts):
    expect(page.locator("#names b")).to_have_text([str(each) for each in counts])


def at(page, point):
    """Where a pixel of the photo is on the screen."""
    (canvas := page.locator("#canvas")).scroll_into_view_if_needed()
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    x, y = canvas.evaluate("(canvas, point) => canvas.editor.viewport.toScreen(point)", list(point))
    return canvas.bounding_box()["x"] + x, canvas.bounding_box()["y"] + y


def click(page, point):
    page.mouse.click(*at(page, point))


def drag(page, start, end):
    page.mouse.move(*at(page, start))
    page.mouse.down()
    page.mouse.move(*at(page, end), steps=3)
    page.mouse.up()


def dot_near(page, point, name="coins"):
    boxes = np.array(page.locator("#canvas").evaluate("(c, name) => c.editor.dots(name)", name))
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return centres[np.linalg.norm(centres - point, axis=1).argmin()].tolist()


def downloaded(page, name):
    with page.expect_download() as download:
        press(page, name)
    return download.value.path()


def test_dots_are_corrected_kept_and_handed_on(visit, coins_file, tmp_path):
    ask(page := visit(), "coins, <b>keys</b>", coins_file)
    shows(page, 24, 0)
    click(page, GAP)
    shows(page, 25, 0)
    press(page, "Zoom in")
    click(page, dot_near(page, (212, 124)))
    shows(page, 24, 0)
    press(page, "Fit")
    drag(page, GAP, (20, 90))
    assert dot_near(page, (20, 90)) == pytest.approx((20, 90), abs=1.5)
    page.locator("#names button", has_text="<b>keys</b>").click()
    press(page, "Rename")
    click(page, dot_near(page, COIN))
    shows(page, 23, 1)
    press(page, "Clear a box")
    drag(page, (5, 230), (380, 300))
    shows(page, 17, 1)
    press(page, "Undo")
    shows(page, 23, 1)
    press(page, "Redo")
    page.get_by_label("Checked").check()
    expect(page.locator("#list")).to_contain_text("17 coins, 1 <b>keys</b> · checked")

    page.reload()
    shows(page, 17, 1)
    ask(page, "coins")  # a recount
    expect(page.locator("#progress")).to_have_text("1 of 1 counted, 0 to check")
    shows(page, 17, 1)
    counts = rows(downloaded(page, "Counts (CSV)"))
    assert sorted((row["count"], row["checked"]) for row in counts) == [
        ("1.0", "yes"),
        ("17.0", "yes"),
    ]
    assert "17 coins" in downloaded(page, "Report").read_text()
    assert "checked" in zipfile.ZipFile(downloaded(page, "Pictures")).namelist()[0]

    other = visit()
    expect(other.locator("#progress")).to_have_text("No photos yet")
    table = shutil.copy(downloaded(page, "Points (CSV)"), tmp_path / "points.csv")
    other.locator("#files").set_input_files([table, coins_file])
    expect(other.locator("#list")).to_contain_text(re.compile("17 coins.* · checked"))
    click(other, GAP)
    expect(other.locator("#list")).not_to_contain_text("17 coins, 1 <b>keys</b> ·")
    page.reload()
    shows(page, 17, 1)


def test_an_example_and_a_region_steer_the_count(visit, coins_file):
    (page := visit()).locator("#files").set_input_files(coins_file)
    shows(page, "…")
    press(page, "Example")
    drag(page, (22, 32), (68, 76))
    shows(page, 24)
    press(page, "Region")
    drag(page, (2, 2), (382, 160))
    shows(page, 12)
    assert [row["count"] for row in rows(downloaded(page, "Counts (CSV)"))] == ["12.0"]
    press(page, "Remove the region")
    shows(page, 24)
    press(page, "Remove photo")
    expect(page.locator("#progress")).to_have_text("No photos yet")


def test_an_answer_never_stands_beside_another_question(visit, held, coins_file):
    ask(page := visit(), "coins", coins_file)
    shows(page, 24)
    page.get_by_label("What to count").fill("horses")
    page.get_by_label("Density").check()
    shows(page, 24)
    held.clear()
    ask(page, "round coins")
    shows(page, "…")
    ask(page, "horses")
    expect(page.locator("#names")).to_contain_text("horses")
    held.set()
    shows(page, 0)
    expect(page.locator("#doubt")).to_contain_text("Nothing matched 'horses'")
    ask(page, "?")
    expect(page.locator("#messages")).to_contain_text("The prompt is empty")
    shows(page, "…")


def test_a_folder_fills_the_list_and_names_what_it_cannot_count(visit, held, coins, tmp_path):
    for name in ("=a.heic", "b/a.tif", "b/.hidden/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (coins.convert("RGB") if "heic" in name else coins.point(lambda _: 99)).save(
            tmp_path / name
        )
    (tmp_path / "broken.jpg").write_text("no photo")
    (tmp_path / "notes.txt").write_text("not counted")
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(uploads.LARGEST_UPLOAD + 1)
    (page := visit()).locator("#folder").set_input_files(tmp_path)
    for message in ("Passed over 1", "broken.jpg: This is not an image", "huge.png: It is over"):
        expect(page.locator("#messages")).to_contain_text(message)
    expect(page.locator("#progress")).to_have_text("0 of 2 counted, 0 to check")
    held.clear()
    ask(page, "horses")
    page.locator("#list button", has_text="b/a.tif").click()
    page.wait_for_function("document.querySelector('#canvas').editor.picture?.width === 384")
    press(page, "Stop")
    held.set()
    expect(page.locator("#progress")).to_contain_text("1 of 2 counted")
    press(page, "Continue")
    expect(page.locator("#progress")).to_have_text("2 of 2 counted, 1 to check")
    page.get_by_label("Doubtful first").check()
    expect(page.locator("#list li").first).to_contain_text("Nothing matched")
    assert {row["image"] for row in rows(downloaded(page, "Counts (CSV)"))} == {
        "'=a.heic",
        "b/a.tif",
    }


def test_it_learns_from_a_checked_photo_for_that_visitor_alone(visit, monkeypatch, tmp_path):
    monkeypatch.setattr(teaching, "RECIPE", [*teaching.RECIPE, "--steps", "30", "--minutes", "9"])
    for seed in range(2):
        places = jittered_grid(6, 4, (448, 336), seed)
        image = discs(places[12:], radius=22, channel=2, image=discs(places[:12], radius=22))
        image.save(tmp_path / f"{seed}.png")
    ask(page := visit(), "balls", tmp_path / "0.png", tmp_path / "1.png")
    expect(page.locator("#list b")).to_have_text(["24 balls"] * 2)
    press(page, "Clear a box")
    drag(page, (2, 168), (446, 334))
    page.get_by_label("Checked").check()
    press(page, "Learn from my corrections")
    expect(page.locator("#list b")).to_have_text(["12 balls · checked", "12 balls · was 24"])
    assert "trained.safetensors" in zipfile.ZipFile(downloaded(page, "Taught model")).namelist()
    ask(other := visit(), "balls", tmp_path / "1.png")
    shows(other, 24)
    expect(other.get_by_role("button", name="Taught model")).to_be_disabled()


def test_it_works_by_touch_on_a_dark_phone_and_by_keyboard(visit):
    page = visit(viewport={"width": 390, "height": 760}, has_touch=True, color_scheme="dark")
    press(page, "coins")
    shows(page, 24)
    expect(page.get_by_label("Density")).to_be_checked()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    press(page, "Full screen")
    assert page.locator("#stage").bounding_box() == {"x": 0, "y": 0, "width": 390, "height": 760}
    page.touchscreen.tap(*at(page, OTHER_COIN))
    shows(page, 23)
    page.locator("#canvas").focus()
    for keys, count in (
        ("n Enter", 22),
        ("Control+z", 23),
        ("Shift+ArrowRight ArrowUp + n n Enter", 22),
    ):
        for key in keys.split():
            page.keyboard.press(key)
        shows(page, count)


def test_a_clip_is_plotted(visit, tmp_path):
    frames = [discs([(60 + 70 * n, 160) for n in range(number)], radius=24) for number in (3, 5, 5)]
    ask(page := visit(), "balls", write_clip(tmp_path / "a.mp4", frames, [0, 1, 1.1]))
    expect(page.locator("#list b")).to_have_text(["3 balls", "5 balls"])
    expect(page.locator("#plots svg")).to_contain_text("1 s")


def test_work_outlives_its_upload_and_is_deleted_when_it_expires(
    visit, monkeypatch, coins, tmp_path
):
    coins.rotate(180).save(path := tmp_path / "expiring.png")
    (page := visit()).locator("#files").set_input_files(path)
    shows(page, "…")
    for upload in Path(get_upload_folder()).glob("*/expiring.png"):
        upload.unlink()
    ask(page, "coins")
    shows(page, 24)
    monkeypatch.setattr(workspaces, "LIFETIME_HOURS", 0)
    press(page, "Counts (CSV)")
    expect(page.locator("#messages")).to_contain_text("has expired")
    expect(page.locator("#list li")).to_have_count(0)


def test_the_deployed_files_serve_the_page(visit, tmp_path):
    write_space(tmp_path)
    (tmp_path / "spaces.py").write_text("GPU = lambda task: task\n")  # as it is with no ZeroGPU
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = os.environ | {"GRADIO_SERVER_PORT": str(port)}
    with subprocess.Popen([sys.executable, "app.py"], cwd=tmp_path, env=settings) as server:
        try:
            while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
                time.sleep(0.5)
            press(page := visit(f"http://127.0.0.1:{port}"), "coins")
            shows(page, 24)
        finally:
            server.terminate()
