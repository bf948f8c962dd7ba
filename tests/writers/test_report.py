"""The HTML report, in Chromium."""

import shutil

from conftest import result_of
from PIL import Image
from playwright.sync_api import sync_playwright

from subitize.counting.region import polygon_of
from subitize.writers import ReportWriter

EVIL = "<img src=x onerror=alert(1)>"


def test_the_report_totals_the_counts_and_shows_the_doubtful_first(tmp_path):
    image, zones = Image.new("RGB", (40, 20), "green"), {"left": polygon_of((0, 0, 20, 20))}
    boxes = [[1, 1, 5, 5], [25, 1, 29, 5], [31, 1, 35, 5]]
    with ReportWriter(tmp_path / "report.html", settings={"Names": [EVIL]}) as report:
        for name, number, doubt in (("a/1.jpg", 3, None), (f"b/{EVIL}", 1, "Look again.")):
            report.add(name, result_of(boxes[:number], EVIL, image, doubt).with_zones(zones))
        report.fail("a/2.jpg", "It is damaged.")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "report.html").as_uri())
        table = [line.split("\t") for line in page.locator("tr").all_inner_texts()]
        assert [EVIL, "4", "2 to 8", "2.0", "2", "1"] in table
        assert {r[0]: r[2] for r in table if len(r) == 7 and r[1] == EVIL} == {
            "a": "3",
            "b": "1",
            "left": "2",
        }
        assert ["a/2.jpg", "It is damaged."] in table and ["Names", EVIL] in table
        assert page.locator("figure b").all_text_contents() == [f"b/{EVIL}", "a/1.jpg"]
        assert page.locator("img").count() == 2
        assert EVIL in page.locator("svg").text_content()
