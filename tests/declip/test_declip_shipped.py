"""The shipped DE-CLIP, on real photos."""

import pytest
from conftest import wall_of_people
from PIL import Image
from skimage import data as sample_photos

from subitize.data.readers import read
from subitize.evaluation import Asking, count_cases, summarize


def test_a_photo_with_no_people_counts_none(declip):
    photos = [sample_photos.coffee(), sample_photos.gravel(), Image.new("RGB", (400, 300), "grey")]
    assert max(result.count for result in declip(photos)) < 0.5


def test_a_wall_of_real_people_is_counted_by_region(declip):
    wall = wall_of_people(16, 9)
    wall[:, 384:] = 128
    result = declip(wall)
    assert result.count == pytest.approx(9 * 8, rel=0.4)
    assert result.density.sum() == pytest.approx(result.count)
    assert result.density[:, : result.density.shape[1] // 2].sum() > 0.9 * result.count
    assert (result.points, result.overlay().size) == (None, (1024, 768))


def test_accuracy_on_held_out_crowds(declip, benchmarks):
    photos = read(str(benchmarks / "ShanghaiTech"), "validation")
    metrics = summarize(list(count_cases(declip, photos, range(0, len(photos), 5), Asking())))
    assert metrics["mae"] < 0.6 * metrics["constant_mae"]
