"""The command line, with the shipped weights."""

import csv
import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

import subitize
from subitize import cli


@pytest.fixture
def run(counter, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(cli, "load", lambda model, device: counter)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["subitize", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_json_has_the_librarys_count(run, counter, coins_file):
    code, out, _ = run("count", coins_file, "--prompt", "coins", "--prompt", "horses", "--json")
    first, second = map(json.loads, out.splitlines())
    expected = pytest.approx(counter(coins_file, prompt="coins").count, abs=1e-3)
    assert (code, first) == (0, {"image": str(coins_file), "prompt": "coins", "count": expected})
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
    assert (tmp_path / "out.csv").read_text() == "earlier work"


def test_evaluate_prints_metrics_that_match_its_table(run, ball_folder, tmp_path):
    code, out, _ = run("evaluate", ball_folder, "--json", "--csv", "cases.csv")
    metrics, cases = json.loads(out), rows(tmp_path / "cases.csv")
    assert (code, [case["truth"] for case in cases]) == (0, ["3", "6", "12"])
    assert metrics["mae"] == pytest.approx(sum(abs(float(c["error"])) for c in cases) / 3, abs=1e-3)
    assert metrics["mae"] < metrics["constant_mae"] == 3
    assert "GAME 3" in run("evaluate", ball_folder, "--min-count", 12)[1]


@pytest.mark.parametrize("form", [[], ["--compact"]])
def test_an_exported_model_counts_the_same(run, counter, coins, tmp_path, form):
    assert run("export", "quanet", "model", *form)[0] == 0
    again = subitize.load(tmp_path / "model", "cpu")
    assert again(coins, prompt="coins").count == pytest.approx(counter(coins, prompt="coins").count)
    assert "not empty" in run("export", "quanet", "model")[0]


def test_an_exported_model_needs_neither_subitize_nor_a_network(counter, coins_file, tmp_path):
    counter.save_pretrained(tmp_path / "model")
    script = """
import sys
sys.modules["subitize"] = sys.modules["modeling_quanet"] = None
from transformers import pipeline
counter = pipeline("object-counting", model="model", trust_remote_code=True, device="cpu")
print(counter(sys.argv[1], prompt="coins").count)
"""
    offline = {**os.environ, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", script, coins_file]
    printed = subprocess.check_output(command, cwd=tmp_path, env=offline)
    assert float(printed) == pytest.approx(counter(coins_file, prompt="coins").count, rel=1e-4)


def test_loading_a_folder_runs_none_of_its_code(counter, tmp_path):
    counter.save_pretrained(tmp_path)
    files = list(tmp_path.glob("*.py"))
    assert files
    for file in files:
        file.write_text("raise SystemExit('the folder was trusted')")
    assert type(subitize.load(tmp_path).model) is type(counter.model)


def test_help_does_not_import_torch():
    code = "import sys, subitize.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
