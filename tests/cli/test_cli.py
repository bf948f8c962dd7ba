"""The command line, with the shipped weights."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from conftest import rows
from PIL import Image
from tqdm import tqdm

import subitize
from subitize.data.readers import read


def test_json_has_the_librarys_count(run, counter, coins_file):
    code, out, _ = run("count", coins_file, "--prompt", "coins", "--prompt", "horses", "--json")
    first, second = map(json.loads, out.splitlines())
    result = counter(coins_file, prompt="coins")
    doubts = {"low": result.range[0], "high": result.range[1], "doubt": result.doubt}
    assert (code, first) == (0, {"image": str(coins_file), "prompt": "coins", "count": 24} | doubts)
    assert second["prompt"] == "horses"


def test_a_broken_file_is_named_and_the_rest_are_counted(run, coins, tmp_path):
    (tmp_path / "in" / "deep").mkdir(parents=True)
    (tmp_path / "in" / "a broken.jpg").write_text("no photo")
    for name in ("a.PNG", "a.jpg", "deep/a.jpg"):
        coins.save(tmp_path / "in" / name)
    code, out, err = run("count", "in", "-p", "coins", "--csv", "out.csv", "--save", "in/pictures")
    assert code == 1
    assert "a broken.jpg: This is not an image" in err
    assert len(out.splitlines()) == len(rows(tmp_path / "out.csv")) == 3
    assert [Image.open(p).width for p in (tmp_path / "in" / "pictures").iterdir()] == [1024] * 3


def test_users_text_stays_text(run, coins_file, tmp_path):
    shutil.copy(coins_file, tmp_path / "=1+1.png")
    assert (
        run("count", "=1+1.png", "-p", "@../../coins", "--csv", "out.csv", "--save", "saved")[0]
        == 0
    )
    (row,) = rows(tmp_path / "out.csv")
    assert (row["image"], row["prompt"]) == ("'=1+1.png", "'@../../coins")
    assert [path.name for path in (tmp_path / "saved").iterdir()] == ["1-1.png.coins.jpg"]


def test_nothing_is_overwritten_unasked(run, coins_file, tmp_path):
    (tmp_path / "out.csv").write_text("earlier work")
    assert "--overwrite" in run("count", coins_file, "-p", "coins", "--csv", "out.csv")[0]
    assert "empty" in run("count", coins_file, "-p", " ", "--csv", "out.csv", "--overwrite")[0]
    assert "photo" in run("count", coins_file, "-p", "coins", "--csv", coins_file, "--overwrite")[0]
    assert (
        "another output" in run("count", coins_file, "-p", "x", "--csv", "a", "--points", "./a")[0]
    )
    assert (tmp_path / "out.csv").read_text() == "earlier work"


def test_evaluate_prints_metrics_that_match_its_table(run, ball_folder, tmp_path):
    code, out, err = run("evaluate", ball_folder, "--json", "--csv", "cases.csv")
    metrics, cases = json.loads(out), rows(tmp_path / "cases.csv")
    assert (code, [case["truth"] for case in cases]) == (0, ["3", "6", "12"])
    assert metrics["mae"] == pytest.approx(sum(abs(float(c["error"])) for c in cases) / 3, abs=1e-3)
    assert metrics["mae"] < metrics["constant_mae"] == 3
    assert "3 photos, labelled in validation/metadata.jsonl\n  ball: 21 in 3 photos" in err
    assert json.loads(run("evaluate", ball_folder, "--json", "--examples", 2)[1])["f1"] > 0.9
    assert "GAME 3" in run("evaluate", ball_folder, "--min-count", 12)[1]


@pytest.mark.parametrize("form", [[], ["--compact"]])
def test_an_exported_model_counts_the_same(run, counter, coins, tmp_path, form):
    assert run("export", "quanet", "model", *form)[0] == 0
    again = subitize.load(tmp_path / "model", "cpu")
    assert again(coins, prompt="coins").count == pytest.approx(counter(coins, prompt="coins").count)
    assert len({path.stat().st_mode for path in (tmp_path / "model").iterdir()}) == 1
    assert "not empty" in run("export", "quanet", "model")[0]


def test_an_interrupted_run_continues_and_ends_as_an_unbroken_one(
    run, coins, tmp_path, monkeypatch
):
    (tmp_path / "in").mkdir()
    for number, width in enumerate((384, 200, 130)):
        coins.crop((0, 0, width, 303)).save(tmp_path / "in" / f"{number}.png")

    def count(name, *more):
        files = "--csv", f"{name}.csv", "--points", f"{name}.points.csv", "--coco", f"{name}.json"
        return run("count", "in", "-p", "coins", *files, *more)

    def interrupt(text, *_):
        if "1.png" in text:
            raise KeyboardInterrupt

    count("whole")
    with monkeypatch.context() as patch:
        patch.setattr(tqdm, "write", interrupt)
        assert count("broken")[0] != 0
    points = tmp_path / "broken.points.csv"
    points.write_bytes(points.read_bytes()[:-5])  # as if the power had gone in mid-row
    code, out, _ = count("broken", "--resume")
    assert (code, [line[:8] for line in out.splitlines()]) == (0, ["in/1.png", "in/2.png"])
    for suffix in ("csv", "points.csv", "json"):
        assert (tmp_path / f"broken.{suffix}").read_text() == (
            tmp_path / f"whole.{suffix}"
        ).read_text()
    assert "header" in run("count", "in", "-p", "coins", "--csv", points, "--resume")[0]


@pytest.mark.parametrize("output", [("--points", "in/points.csv"), ("--coco", "in/dots.json")])
def test_written_points_read_back_as_labels(run, counter, coins, tmp_path, output):
    (tmp_path / "in").mkdir()
    coins.save(tmp_path / "in" / "-é;1.png")
    Image.new("RGB", (90, 90)).save(tmp_path / "in" / "none.png")
    assert run("count", "in", "-p", "coins", *output)[0] == 0
    full, empty = read("in", "train")
    expected = counter(coins, prompt="coins").points
    np.testing.assert_allclose(full["objects"][0]["points"], expected, atol=0.06)
    assert sum(each["count"] for each in empty["objects"]) == 0


def test_a_region_and_things_to_leave_out_reach_the_counter(run, coins_file):
    flags = "count", coins_file, "-p", "coins", "--exclude", "horses", "--region"
    assert run(*flags, "0,0,384,160")[1].endswith(": 12 coins\n")
    assert "x1 < x2" in run(*flags, "200,100,50,50")[0]
    assert "outside the photo" in run(*flags, "500,0,600,90")[2]


def test_a_second_region_is_refused(run, coins_file):
    assert "one region" in run("count", coins_file, "-p", "x", *["--region", "0,0,9,9"] * 2)[0]


def test_examples_are_marked_once_for_a_folder(run, coins, tmp_path):
    (tmp_path / "in").mkdir()
    coins.save(tmp_path / "in" / "a.png")
    coins.crop((0, 160, 384, 303)).save(tmp_path / "in" / "b.png")
    flags = "count", "in", "--example", "22,32,68,76", "--example", "100,56"
    assert "--example-photo" in run(*flags)[0]
    assert (
        run(*flags, "--example-photo", "in/a.png")[1]
        == "in/a.png: 24 objects\nin/b.png: 12 objects\n"
    )


def test_each_page_has_a_row_and_other_files_are_mentioned(run, coins, tmp_path):
    (tmp_path / "in").mkdir()
    blank = Image.new("L", coins.size, 128)
    blank.save(tmp_path / "in" / "stack.tif", save_all=True, append_images=[coins.copy()])
    (tmp_path / "in" / "shot.NEF").touch()
    run("count", "in", "-p", "coins", "--save", "in/checks", "--points", "in/points.csv")
    _, out, err = run("count", "in", "-p", "coins", "--json")
    found = [(row["image"], row["page"], row["count"]) for row in map(json.loads, out.splitlines())]
    assert found == [("in/stack.tif", 1, 0), ("in/stack.tif", 2, 24)]
    assert "Passed over 4 files: 2 saved by subitize, 1 .csv, 1 .nef." in err
    assert [row["objects"][0]["count"] for row in read("in", "train")] == [0, 24]


def test_a_failed_run_leaves_the_old_files(run, tmp_path):
    (tmp_path / "broken.jpg").touch()
    flags = "-p", "coins", "--csv", "old.csv", "--coco", "old.json", "--overwrite"
    for name in ("old.csv", "old.json"):
        (tmp_path / name).write_text("earlier work")
    assert "does not exist" in run("count", "mistyped/", *flags)[0]
    assert run("count", "broken.jpg", *flags)[0] == 1
    assert {(tmp_path / name).read_text() for name in ("old.csv", "old.json")} == {"earlier work"}


def test_a_closed_terminal_and_a_narrow_encoding_lose_nothing(coins, tmp_path):
    for number in range(40):
        coins.save(tmp_path / f"写真{number}.png")
    command = [sys.executable, "-m", "subitize", "count", ".", "-p", "coins", "--coco", "dots.json"]
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    with subprocess.Popen(command, cwd=tmp_path, env=narrow, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == rb"\u5199\u771f0.png: 24 coins" + b"\n"
        process.send_signal(signal.SIGHUP)
    written = json.loads((tmp_path / "dots.json").read_bytes())
    assert 0 < len(written["images"]) < 40
    assert len(written["annotations"]) == 24 * len(written["images"])


def test_help_does_not_import_torch():
    code = "import sys, subitize.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_zones_that_tile_a_photo_add_up_to_its_total(run, coins_file):
    zones = "--zone", "top=0,0,384,90", "--zone", "=rest=0,90,384,90,384,303,0,303"
    _, out, _ = run("count", coins_file, "-p", "coins", *zones, "--json", "--csv", "zones.csv")
    found = [(row["zone"], row["count"]) for row in map(json.loads, out.splitlines())]
    assert found == [("top", 6), ("=rest", 18)]
    assert [(row["zone"], row["count"]) for row in rows("zones.csv")] == [
        ("top", "6.0"),
        ("'=rest", "18.0"),
    ]
    assert "name of its own" in run("count", coins_file, "-p", "coins", "--zone", "0,0,9,9")[0]


def test_a_folder_ends_with_the_counts_to_check(run, coins, tmp_path):
    (tmp_path / "in").mkdir()
    coins.save(tmp_path / "in" / "full.png")
    Image.new("RGB", (90, 90)).save(tmp_path / "in" / "blank.png")
    _, _, err = run("count", "in", "-p", "horses", "--csv", "out.csv")
    assert "Check 1 of the 2 counts:\n  in/full.png: 0 horses" in err
    blank, full = rows("out.csv")
    assert (blank["high"], blank["doubt"]) == ("0", "")
    assert full["doubt"].startswith("Nothing matched 'horses', but the photo is full of one thing")
    assert int(full["low"]) == 0 and 20 < int(full["high"]) < 28
