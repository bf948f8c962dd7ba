"""Labels as users bring them: tables, COCO JSON and YOLO folders."""

import json

import pytest
from PIL import Image
from pillow_heif import register_heif_opener

from subitize.counting.photo import open_photo, upright_size
from subitize.data.readers import read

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
