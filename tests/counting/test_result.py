"""A result's parts, corrections, pictures and tables."""

import io

import numpy as np
import pytest
from conftest import result_of
from PIL import Image, ImageColor

from subitize.counting.overlay import PALETTE
from subitize.counting.region import polygon_of
from subitize.counting.result import Results

IMAGE = Image.new("RGB", (1024, 512), "grey")
BOXES = [[100, 100, 200, 200], [600, 100, 700, 200], [600, 300, 700, 400]]


def test_a_zone_has_its_share_of_the_range():
    result = result_of(BOXES, image=IMAGE).with_zones({"right": polygon_of((512, 0, 1024, 512))})
    right = result.zones["right"]
    assert (result.range, right.count, right.range) == ((2, 5), 2, (1, 4))


def test_a_correction_is_a_new_result_with_no_doubt():
    result = result_of(BOXES, image=IMAGE, doubt="Look again.")
    corrected = result.corrected(add=[(300, 300), (1000, 480)], remove=[1])
    assert (corrected.count, corrected.range, corrected.doubt) == (4, (4, 4), None)
    assert corrected.checked and not result.checked and result.count == 3
    assert corrected.points.tolist() == [[150, 150], [300, 300], [650, 350], [1000, 480]]
    assert corrected.boxes[1].tolist() == [250, 250, 350, 350]
    with pytest.raises(ValueError, match="outside"):
        result.corrected(add=[(2000, 5)])


def test_one_picture_shows_each_name_in_its_colour_and_leaves_the_objects_in_view():
    both = Results([result_of(BOXES[:1], "eggs", IMAGE), result_of(BOXES[1:], "hens", IMAGE)])
    picture = both.overlay(numbers=False)
    assert picture.height > IMAGE.height == both[0].overlay().height  # by the legend
    seen = [picture.getpixel(at) for at in ((150, 150), (650, 150), (170, 150))]
    assert seen == [*map(ImageColor.getrgb, PALETTE[:2]), (128, 128, 128)]
    assert both.overlay(density=True).getpixel((170, 150)) != (128, 128, 128)
    assert Image.open(io.BytesIO(both._repr_jpeg_())).size == picture.size


def test_objects_go_to_pandas_and_supervision():
    both = Results([result_of([], "eggs", IMAGE), result_of(BOXES, "hens", IMAGE)])
    assert both.to_pandas().iloc[0].tolist() == ["hens", 150, 150, 100, 100, 200, 200, 0.75]
    assert len(both[0].to_pandas()) == len(both[0].to_supervision()) == 0
    detections = both.to_supervision()
    np.testing.assert_array_equal(detections.xyxy, BOXES)
    assert (list(detections.class_id), list(detections["class_name"])) == ([1] * 3, ["hens"] * 3)
