"""What is written for other tools is read back as the same objects."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from conftest import result_of
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from subitize import writers
from subitize.counting.photo import open_photo
from subitize.data.readers import read
from subitize.data.schema import objects_of

# Each writer, what it writes, and whether that keeps boxes.
KINDS = [
    (writers.CocoWriter, "objects.json", True),
    (writers.CvatWriter, "annotations.xml", True),
    (writers.LabelStudioWriter, "tasks.json", True),
    (writers.YoloWriter, "../yolo", True),
    (writers.DotDotGooseWriter, "project.pnt", False),
    (writers.ImageJWriter, "rois", False),
]
NAMES = "<eggs> & 'co'", "münzen"
corners = st.tuples(st.floats(0, 0.45), st.floats(0, 0.45), st.floats(0.55, 1), st.floats(0.55, 1))
photos = st.tuples(st.integers(1, 8), st.lists(corners, max_size=3), st.lists(corners, max_size=2))


@pytest.mark.parametrize(("kind", "name", "boxed"), KINDS)
@settings(max_examples=12)
@given(st.lists(photos, min_size=1, max_size=2))
def test_objects_come_back_whatever_the_photos_rotation(kind, name, boxed, marked):
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "photos")).mkdir()
        written = []
        with kind(target := (folder / name).resolve()) as writer:
            for number, (orientation, *shares) in enumerate(marked):
                (exif := Image.Exif())[274] = orientation
                Image.new("RGB", (90, 60)).save(path := folder / f"é {number}.jpg", exif=exif)
                image = open_photo(path)
                results = [
                    result_of(np.reshape(each, (-1, 4)) * (image.size * 2), label, image)
                    for label, each in zip(NAMES, shares, strict=True)
                ]
                written.append({each.prompt: each for each in results if each.count})
                for each in results:
                    writer.add(path, each)
        rows = read(str(target if kind is writers.YoloWriter else folder), "train")
        for row, results in zip(rows, written, strict=True):
            assert [each.label for each in objects_of(row)] == list(results)
            for each in objects_of(row):
                np.testing.assert_allclose(each.points, results[each.label].points, atol=0.15)
                if boxed:
                    np.testing.assert_allclose(each.boxes, results[each.label].boxes, atol=0.15)


def test_labels_that_may_have_been_corrected_are_not_replaced(tmp_path):
    (tmp_path / "cvat.xml").write_text("corrected")
    with pytest.raises(FileExistsError, match="cannot be continued"):
        writers.CvatWriter(tmp_path / "cvat.xml", resume=True)
    with pytest.raises(FileExistsError, match="not empty"):
        writers.YoloWriter(tmp_path, overwrite=True)
