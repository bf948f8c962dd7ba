"""Teaching the shipped model from a few marked photos."""

import subprocess
import sys

import numpy as np
import pytest
from conftest import discs, jittered_grid, result_of
from PIL import ImageDraw

import subitize
from subitize.models.onnx_export import save_onnx
from subitize.training.quanet import teaching

SIZE = 448, 336


def tray(seed):
    """Red and blue balls, which have made-up names, among green ones that are not counted."""
    rng = np.random.default_rng(seed)
    places = rng.permutation(jittered_grid(6, 4, SIZE, seed))
    kinds, image = np.split(places, np.cumsum(rng.integers(5, 9, 2))), None
    for centres, channel in zip(kinds, (0, 2, 1), strict=True):
        image = discs(centres, SIZE, 20, channel, image)
    return image, {"zorbs": kinds[0], "quibs": kinds[1]}


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(teaching, "RECIPE", [*teaching.RECIPE, "--steps", "50", "--minutes", "9"])


def test_a_taught_model_counts_new_names_and_is_unchanged_for_others(
    run, brief, counter, coins, tmp_path
):
    (tmp_path / "mine").mkdir()
    lines = ["image,label,x,y"]
    for seed in range(3):
        image, marks = tray(seed)
        image.save(tmp_path / "mine" / f"{seed}.png")
        lines += [f"{seed}.png,{name},{x},{y}" for name, each in marks.items() for x, y in each]
    (tmp_path / "mine" / "points.csv").write_text("\n".join(lines))
    before = counter(coins, "coins").scores
    code, out, _ = run("teach", "mine", "--output", "taught")
    assert code == 0 and "Taught zorbs, quibs from 3 photos. Error on one photo" in out
    assert sum(path.stat().st_size for path in (tmp_path / "taught").iterdir()) < 35e6
    assert "not empty" in run("teach", "mine", "--output", "taught")[0]

    taught, (image, marks) = subitize.load(tmp_path / "taught", "cpu"), tray(9)
    assert [each.count for each in taught(image, list(marks))] == [*map(len, marks.values())]
    assert taught(image, "Quib").count == len(marks["quibs"])
    assert not counter.model.config.lessons
    for each in (counter, taught):
        np.testing.assert_allclose(each(coins, "coins").scores, before, atol=1e-4)


def test_deleted_dots_teach_too_and_a_lesson_can_be_repeated(brief, counter):
    def photo(seed):
        places = np.random.default_rng(seed).permutation(jittered_grid(6, 4, SIZE, seed))
        image = discs(places, SIZE, 22)
        for x, y in places[14:]:  # spoilt ones
            ImageDraw.Draw(image).circle((x, y), 11, "black")
        return image, places[14:]

    def corrected(seed):
        image, spoilt = photo(seed)
        result = counter(image, "balls")
        gaps = np.linalg.norm(result.points[:, None] - spoilt, axis=2).min(1)
        assert result.count > 20
        return result.corrected(remove=np.flatnonzero(gaps < 20))

    taught = counter.teach([corrected(0)])
    assert taught.lesson.after < taught.lesson.before
    again = taught.teach([corrected(1)])
    assert len(again.model.config.lessons) == 1
    assert again(photo(9)[0], "balls").count == 14


@pytest.mark.slow
def test_a_taught_model_exports_with_its_lesson(brief, counter, tmp_path):
    image, marks = tray(0)
    taught = counter.teach(
        [result_of(np.c_[xy - 20, xy + 20], k, image) for k, xy in marks.items()]
    )
    taught.save_pretrained(tmp_path / "package")
    save_onnx(taught, tmp_path / "onnx")
    image, marks = tray(9)
    image.save(tmp_path / "tray.png")
    for name, points in marks.items():
        command = [sys.executable, "count.py", tmp_path / "tray.png", name]
        assert float(subprocess.check_output(command, cwd=tmp_path / "onnx")) == len(points)
    assert subitize.load(tmp_path / "package")(image, "quibs").count == len(marks["quibs"])


def test_what_cannot_teach_is_refused(counter, declip, coins_file, tmp_path):
    (tmp_path / "a.png").write_bytes(coins_file.read_bytes())
    (tmp_path / "counts.csv").write_text("image,label,count\na.png,coins,24\n")
    with pytest.raises(ValueError, match="needs their places"):
        counter.teach(tmp_path)
    with pytest.raises(ValueError, match="at least one marked object"):
        counter.teach([])
    with pytest.raises(ValueError, match="cannot be taught"):
        declip.teach(tmp_path)
