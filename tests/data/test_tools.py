"""The files of other labelling tools."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from subitize.data.readers import SPLITS, MissingSplitError, read
from subitize.data.sheets import MissingPhotosError

# Stand-ins for the photos that each export lacks, and their size.
LACKING = {
    "cvat-xml": {},
    "pascal-voc": {},
    "labelme-groups": {"2011_000006.jpg": (500, 375)},
    "label-studio-rectangles": {"image1.png": (280, 280), "image2.png": (280, 280)},
    "label-studio-keypoints": {"image1.jpg": (216, 174)},
    "label-studio-mixed": {"test_image1.jpg": (500, 320)},
    "imagej-cell-counter": {"51715_glom6.tif": (256, 256)},
    "imagej-roi": {"multi_point.png": (512, 512), "ijzip.png": (512, 512)},
    "napari-points": {"cells3d.png": (256, 256)},
}
PARTS = {"__ignore__", "nose", "left_eye", "right_eye"}  # listed, but no objects


def objects_in(folder, name, text, size=(100, 50), pages=1):
    first, *rest = (Image.new("L", size, page) for page in range(pages))
    first.save(folder / "a.tif", save_all=True, append_images=rest)
    (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return {Path(row["image"]["path"]).name: row["objects"] for row in read(str(folder), "train")}


@pytest.mark.parametrize("name", LACKING)
def test_real_exports_give_their_objects(benchmarks, tmp_path, name):
    expected = json.loads((benchmarks / "exports" / "expected.json").read_bytes())[name]["counts"]
    folder, found = shutil.copytree(benchmarks / "exports" / name, tmp_path / name), []
    folder.chmod(0o755)
    if LACKING[name]:
        with pytest.raises(MissingPhotosError, match=Path(next(iter(LACKING[name]))).stem):
            read(str(folder), "train")
    for photo, size in LACKING[name].items():
        Image.new("L", size).save(folder / photo)
    for split in SPLITS:
        try:
            found += [
                sorted((o["label"], o["count"]) for o in each)
                for each in read(str(folder), split)["objects"]
            ]
        except MissingSplitError:
            continue
    wanted = [
        sorted((k.lower(), n) for k, n in each.items() if k not in PARTS)
        for each in expected.values()
    ]
    assert sorted(found) == sorted(wanted)


def test_cvats_shapes_are_placed(tmp_path):
    shapes = """<box label="a" xtl="10" ytl="20" xbr="30" ybr="24" rotation="90"/>
        <ellipse label="a" cx="50" cy="25" rx="4" ry="2"/><tag label="sunny"/>
        <mask label="a" left="1" top="2" width="3" height="4" rle="0, 12"/>"""
    text = (
        f'<annotations><image name="a.tif" width="100" height="50">{shapes}</image></annotations>'
    )
    ((found,),) = objects_in(tmp_path, "annotations.xml", text).values()
    np.testing.assert_allclose(found["boxes"], [[18, 12, 22, 32], [46, 23, 54, 27], [1, 2, 4, 6]])


def test_label_studios_corrections_win_over_its_predictions(tmp_path):
    def done(x, **more):
        value = {
            "x": x,
            "y": 20,
            "width": 10,
            "height": 40,
            "rotation": 90,
            "rectanglelabels": ["a"],
        }
        return {"result": [{"original_width": 100, "original_height": 50, "value": value}], **more}

    annotations, data = (
        [done(70, was_cancelled=True), done(50)],
        {"image": "/data/upload/3/0a1b2c3d-a.tif"},
    )
    tasks = [
        {"data": data, "annotations": annotations, "predictions": [done(30)]},
        {"data": {"image": "unseen.jpg"}, "annotations": [], "predictions": [done(30)]},
    ]
    ((found,),) = objects_in(tmp_path, "export.json", tasks).values()
    np.testing.assert_allclose(found["boxes"], [[30, 10, 50, 20]], atol=1e-4)


def test_a_labelme_circle_is_its_centre_and_a_point_on_it(tmp_path):
    shape = {"label": "a", "shape_type": "circle", "points": [[20, 20], [23, 24]]}
    found = objects_in(tmp_path, "a.json", {"imagePath": "..\\a.tif", "shapes": [shape]})
    assert found["a.tif"][0]["boxes"] == [[15, 15, 25, 25]]


def test_naparis_points_are_rows_then_columns_on_their_page(tmp_path):
    found = objects_in(tmp_path, "Points.csv", "index,axis-0,axis-1,axis-2\n0,1,10,80\n", pages=3)
    assert {k: each[0]["points"] for k, each in found.items()} == {"a.tif#page=2": [[80.5, 10.5]]}


def test_a_broken_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"a\.xml: 'bndbox/xmin' is missing"):
        objects_in(tmp_path, "a.xml", "<annotation><object><name>a</name></object></annotation>")
    with pytest.raises(ValueError, match=r"a\.xml: no element"):
        objects_in(tmp_path, "a.xml", "<annotation>")
