"""The crowd and car benchmarks' official layouts, on files made here."""

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from subitize.data.readers import MissingSplitError, read, read_unlabelled


def photo(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (60, 40)).save(path)
    return path


def ucf(path, points):
    savemat(photo(path).with_name(f"{path.stem}_ann.mat"), {"annPoints": np.array(points)})


def test_ucf_cc_50_is_for_testing_only(tmp_path):
    ucf(tmp_path / "1.jpg", [[3.5, 4], [50, 20]])
    (row,) = read(str(tmp_path), "test")
    assert row["objects"] == [
        {"label": "people", "count": 2, "points": [[3.5, 4], [50, 20]], "boxes": []}
    ]
    with pytest.raises(MissingSplitError):
        read_unlabelled(str(tmp_path))


def test_ucf_qnrf(tmp_path):
    ucf(tmp_path / "Train" / "img_0001.jpg", [[1, 2]])
    ucf(tmp_path / "Test" / "img_0001.jpg", [[1, 2], [3, 4], [5, 6]])
    assert [read(str(tmp_path), s)[0]["objects"][0]["count"] for s in ("train", "test")] == [1, 3]
    assert ["Train" in row["image"]["path"] for row in read_unlabelled(str(tmp_path))] == [True]
    (tmp_path / "Test" / "img_0001_ann.mat").write_text("damaged " * 30)
    with pytest.raises(ValueError, match=r"img_0001_ann\.mat"):
        read(str(tmp_path), "test")


@pytest.mark.parametrize(("suffix", "source"), [("png", "carpk"), ("jpg", "pucpr")])
def test_car_parks(tmp_path, suffix, source):
    root = tmp_path / "data"
    for folder in ("Annotations", "ImageSets"):
        (root / folder).mkdir(parents=True)
    for name, lines in (("a", "0 0 10 20 1\r\n30 10 50 30 1\r\n"), ("empty", "")):
        photo(root / "Images" / f"{name}.{suffix}")
        (root / "Annotations" / f"{name}.txt").write_text(lines)
    (root / "ImageSets" / "test.txt").write_text("a\nempty\n")
    full, empty = read(str(tmp_path), "test")
    assert (full["source"], full["objects"][0]["points"]) == (source, [[5, 10], [40, 20]])
    assert (empty["objects"][0]["label"], empty["objects"][0]["count"]) == ("cars", 0)
