"""Labels as users bring them: tables, COCO JSON and YOLO folders."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image
from pillow_heif import register_heif_opener
from pycocotools import mask

from subitize.counting.photo import open_photo, upright_size
from subitize.data.readers import SPLITS, MissingSplitError, read

CLEAN = "image,label,x,y\né 1.v2.jpg,egg,10.5,20\né 1.v2.jpg,egg,30,5\nnone.JPG,,,\n"
EGGS = {"é 1.v2.jpg": {"egg": [[10.5, 20], [30, 5]]}, "none.JPG": {}}


@pytest.fixture
def folder(tmp_path):
    for name in EGGS:
        Image.new("RGB", (60, 40)).save(tmp_path / name)
    return tmp_path


def labels(folder, split="train", column="points"):
    return {
        row["image"]["path"].rpartition("/")[2]: {k["label"]: k[column] for k in row["objects"]}
        for row in read(str(folder), split)
    }


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("10.5", "10,5"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "Eggs, week 3,,\n\n" + CLEAN.replace("image,label,x,y", "Image, LABEL ,X,Y") + ",,,\n\n",
        CLEAN.replace("é", "C:\\photos\\e\u0301").replace("egg,30", "Egg,30"),
        "survey id,image,class,x,y\n" + "".join(f"s1,{row}\n" for row in CLEAN.splitlines()[1:]),
    ],
)
def test_a_table_as_spreadsheets_save_it_reads_like_a_clean_one(folder, text):
    (folder / "points.csv").write_bytes(text.encode())
    assert labels(folder) == EGGS


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("lost.jpg,egg,1,1", "no photo"),
        ("none.JPG,egg,one,1", "must be a number"),
        ("none.JPG,egg,1,", "must be a number"),
        ("none.JPG,egg,20,50", "outside the photo"),
        ("none.JPG,egg,10,5,20", "more cells"),
        ("none.JPG,,3,3", "label"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(folder, row, cause):
    (folder / "points.csv").write_text(CLEAN + row)
    with pytest.raises(ValueError, match=f"points.csv, line 5: .*{cause}"):
        labels(folder)


def test_labels_that_are_one_prompt_are_one_label(folder):
    rows = "".join(f"none.JPG,{label},1,1\n" for label in ("eggs", "Egg", "eggs."))
    (folder / "points.csv").write_text("image,label,x,y\n" + rows)
    assert labels(folder, column="count") == {"none.JPG": {"eggs": 3}}


def test_counts_alone(folder, capsys):
    (folder / "tally.csv").write_text("image,prompt,count\nnone.JPG,'=eggs,23.987\n")
    assert labels(folder, column="count") == {"none.JPG": {"=eggs": 24}}
    assert "Leaving out 1" in capsys.readouterr().err
    (folder / "tally.csv").write_text("image;count\nnone.JPG;1.234\n")
    with pytest.raises(ValueError, match=r"line 2: .*thousands or a fraction"):
        labels(folder)
    (folder / "tally.csv").write_bytes(CLEAN.encode("cp1252"))
    with pytest.raises(ValueError, match="CSV UTF-8"):
        labels(folder)


def test_photos_with_one_name_need_their_folders(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (60, 40)).save(tmp_path / name / "1.jpg")
    (tmp_path / "points.csv").write_text("image,label,x,y\nold/b/1.jpg,egg,1,2\n")
    assert read(str(tmp_path), "train")[0]["image"]["path"].endswith("b/1.jpg")
    (tmp_path / "points.csv").write_text("image,label,x,y\n1.jpg,egg,1,2\n")
    with pytest.raises(ValueError, match="could be"):
        labels(tmp_path)


def test_coco_scales_boxes_and_leaves_crowds_uncounted(folder):
    document = {
        "images": [
            {"id": i, "file_name": n, "width": 120, "height": 80} for i, n in enumerate(EGGS)
        ],
        "categories": [{"id": 7, "name": "Egg"}, {"id": 8, "name": "hen"}],
        "annotations": [
            {"image_id": 0, "category_id": 7, "bbox": [11, 30, 20, 20]},
            {"image_id": 0, "category_id": 7, "bbox": [60, 10, 0, 0]},
            {"image_id": 0, "category_id": 8, "bbox": [0, 0, 99, 70], "iscrowd": 1},
        ],
    }
    (folder / "_annotations.coco.json").write_text(json.dumps(document))
    assert labels(folder) == EGGS
    assert read(str(folder), "train")[0]["uncounted"] == ["hen"]
    document["images"][0] |= {"width": 40, "height": 60}
    (folder / "_annotations.coco.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="turned or cropped"):
        labels(folder)


def test_yolo_ignores_the_paths_of_another_computer(tmp_path):
    (tmp_path / "data.yaml").write_text("train: /Users/me/train/images\nnames: [egg, no]\n")
    for split, lines in (("train", "1 0.5 0.25 0.2 0.1\n0 0 0 0.5 0 0.5 0.5\n"), ("valid", None)):
        for kind in ("images", "labels"):
            (tmp_path / split / kind).mkdir(parents=True)
        Image.new("RGB", (60, 40)).save(tmp_path / split / "images" / "a.rf.1.jpg")
        if lines:
            (tmp_path / split / "labels" / "a.rf.1.txt").write_text(lines)
    assert labels(tmp_path) == {"a.rf.1.jpg": {"no": [[30, 10]], "egg": [[15, 10]]}}
    assert labels(tmp_path, "validation") == {"a.rf.1.jpg": {}}
    (tmp_path / "train" / "labels" / "a.rf.1.txt").write_text("0 0.5 0.5 0.1 0.1\n0 30 10 5 5")
    with pytest.raises(ValueError, match=r"a\.rf\.1\.txt, line 2"):
        labels(tmp_path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic"])
def test_labels_are_checked_against_the_upright_photo(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    register_heif_opener()
    Image.new("RGB", (64, 32)).save(path := tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert upright_size(path) == open_photo(path).size == (32, 64)


def coco(*annotations):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": "none.JPG"}],
            "categories": [{"id": 1, "name": "egg"}],
            "annotations": [{"image_id": 1, "category_id": 1, **each} for each in annotations],
        }
    )


BLOCK = np.asfortranarray(np.pad(np.ones((4, 10), np.uint8), ((8, 28), (15, 35))))
RUNS = {"size": [40, 60], "counts": [608, *[4, 36] * 9, 4, 1428]}


@pytest.mark.parametrize(
    "annotation",
    [
        {"segmentation": [[15, 8, 25, 8, 20, 12]]},
        {"segmentation": RUNS, "iscrowd": 1, "attributes": {"occluded": False}},
        {"segmentation": {"size": [40, 60], "counts": mask.encode(BLOCK)["counts"].decode()}},
        {"keypoints": [20, 10, 2], "bbox": [3, 3, 0, 0]},  # the dot was moved, and not its box
        {"keypoints": [15, 8, 2, 0, 0, 0, 25, 12, 1], "bbox": []},
    ],
)
def test_coco_outlines_masks_and_keypoints(folder, annotation):
    (folder / "labels.json").write_text(coco(annotation))
    assert labels(folder) == {"none.JPG": {"egg": [[20, 10]]}}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("export/instances_val.json", coco({"bbox": [1, 1, 5, 5]})),
        ("corrected.csv", CLEAN),
        ("counts.csv", "image,label,count\nnone.JPG,egg,3\n"),
    ],
)
def test_two_files_that_label_one_photo_are_both_named(folder, name, text):
    (folder / "points.csv").write_text(CLEAN)
    (folder / "export").mkdir()
    (folder / name).write_text(text)
    with pytest.raises(ValueError, match="both label") as error:
        labels(folder)
    assert all(each in str(error.value) for each in ("points.csv", name))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("project.json", '[{"image": "/data/upload/1/4f3a-none.JPG", "label": []}]'),
        ("none.xml", "<regions/>"),
        ("dots.csv", "picture,across,down\nnone.JPG,1,2\n"),
    ],
)
def test_labels_that_are_not_understood_are_refused_by_name(folder, name, text):
    (folder / "points.csv").write_text(CLEAN)
    (folder / "weather.json").write_text('{"rain": 3}')
    assert labels(folder) == EGGS
    (folder / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name} is in no layout"):
        labels(folder)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_dotdotgooses_three_files_are_one_source_on_the_photo_as_stored(folder, orientation):
    stored, exif = Image.new("L", (60, 40)), Image.Exif()
    stored.putpixel((10, 5), 255)
    exif[274] = orientation
    stored.save(folder / "a.png", exif=exif)
    project = {"classes": ["egg"], "points": {"a.png": {"egg": [{"x": 10.5, "y": 5.5}]}}}
    (folder / "survey.pnt").write_text(json.dumps(project))
    (folder / "counts.csv").write_text(
        "survey id,image,egg,hen,x,y\ns,a.png,1,0,-73.9,40.7\ns,none.JPG,0,0,,\n"
    )
    (y, x), *_ = np.argwhere(np.asarray(open_photo(folder / "a.png"))[..., 0])
    expected = {"a.png": {"egg": [[x + 0.5, y + 0.5]]}, "none.JPG": {"egg": [], "hen": []}}
    assert labels(folder) == expected
    (folder / "dots.csv").write_text("survey id,image,class,x,y\ns,a.png,egg,10.5,5.5")
    assert labels(folder) == expected


def test_yolo_lists_poses_and_unfinished_labelling(tmp_path, capsys):
    (tmp_path / "obj.names").write_text("hen\n")
    (tmp_path / "all").mkdir()
    for name in "abcde":
        Image.new("RGB", (60, 40)).save(tmp_path / "all" / f"{name}.jpg")
    for name in "ab":
        (tmp_path / "all" / f"{name}.txt").write_text("0 0.5 0.5 0.2 0.2 0.1 0.1 2 0 0 0\n")
    assert labels(tmp_path) == {name: {"hen": [[30, 20]]} for name in ("a.jpg", "b.jpg")}
    assert "Leaving out 3 of 5" in capsys.readouterr().err
    (tmp_path / "train.txt").write_text("data/all/a.jpg\ndata/all/c.jpg\n")
    (tmp_path / "valid.txt").write_text("data/all/b.jpg\n")
    assert (list(labels(tmp_path)), list(labels(tmp_path, "validation"))) == (
        ["a.jpg", "c.jpg"],
        ["b.jpg"],
    )


@pytest.mark.parametrize(
    "name",
    [
        "coco-keypoints",
        "cvat-coco-boxes",
        "cvat-coco-rle",
        "cvat-yolo-darknet",
        "cvat-yolo-train-val",
        "dotdotgoose",
        "yolo-pose",
    ],
)
def test_real_exports(benchmarks, tmp_path, name):
    expected = json.loads((benchmarks / "exports" / "expected.json").read_bytes())[name]["counts"]
    folder = shutil.copytree(
        benchmarks / "exports" / name, tmp_path / name, copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    for photo in expected if name == "cvat-coco-rle" else ():  # it comes without its photos
        Image.new("L", (128, 128)).save(folder / photo)
    found = {}
    for split in SPLITS:
        with suppress(MissingSplitError):
            found |= labels(folder, split, "count")
    assert found == {photo.rpartition("/")[2]: counts for photo, counts in expected.items()}
