"""Readers, on files made here, and the views drawn from them."""

import json
import shutil

import numpy as np
import pytest
from datasets import load_dataset
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from subitize.data.readers import MissingSplitError, read, read_hub
from subitize.data.rows import checked_objects
from subitize.data.schema import FEATURES, objects_of, photo_of
from subitize.training.quanet.views import ViewSampler
from subitize.training.settings import ViewSettings


def imagefolder(folder, rows, encoding="utf-8", newline="\n"):
    (folder / "train").mkdir()
    Image.new("RGB", (60, 40), "grey").save(folder / "train" / "a.jpg")
    lines = [
        row if isinstance(row, str) else json.dumps({"file_name": "a.jpg", **row}) for row in rows
    ]
    (folder / "train" / "metadata.jsonl").write_bytes(newline.join(lines).encode(encoding))
    return str(folder)


def test_fsc147(tmp_path):
    (tmp_path / "images_384_VarV2").mkdir()
    Image.new("RGB", (50, 40)).save(tmp_path / "images_384_VarV2" / "7.jpg")
    corners = [[[1, 2], [1, 9], [6, 9], [6, 2]]]
    labels = {"7.jpg": {"points": [[3, 4], [30, 20]], "box_examples_coordinates": corners}}
    (tmp_path / "annotation_FSC147_384.json").write_text(json.dumps(labels))
    (tmp_path / "Train_Test_Val_FSC_147.json").write_text('{"train": [], "val": ["7.jpg"]}')
    (tmp_path / "ImageClasses_FSC147.txt").write_bytes(b"7.jpg\tbottle caps\r\n")
    (row,) = dataset = read(str(tmp_path), "val")
    assert dataset.features == FEATURES
    assert row["objects"] == [
        {"label": "bottle caps", "count": 2, "points": [[3, 4], [30, 20]], "boxes": [[1, 2, 6, 9]]}
    ]
    assert photo_of(row).size == (50, 40)
    with pytest.raises(MissingSplitError):
        read(str(tmp_path), "train")


@pytest.mark.parametrize("names", [("part_A_final", "ground_truth"), ("part_A", "ground-truth")])
def test_shanghaitech_keeps_held_out_photos_from_training(tmp_path, names):
    folder = tmp_path / names[0] / "train_data"
    for name in ("images", names[1]):
        (folder / name).mkdir(parents=True)
    for number in (100, 101, 130):
        Image.new("RGB", (20, 20)).save(folder / "images" / f"IMG_{number}.jpg")
        info = np.empty((1, 1), object)
        info[0, 0] = {"location": np.full((number, 2), 25.0), "number": number}
        savemat(folder / names[1] / f"GT_IMG_{number}.mat", {"image_info": info})
    for data in (tmp_path, folder.parent):
        for split, counts in (("train", [100]), ("validation", [101, 130])):
            assert [objects_of(row)[0].count for row in read(str(data), split)] == counts


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n\r\n")])
def test_imagefolder_with_points_bare_counts_and_no_objects(tmp_path, encoding, newline):
    rows = [
        {"objects": [{"label": " Pa\u0302té", "points": [[1, 2]]}], "uncounted": ["person"]},
        {"objects": [{"label": "bead", "count": 35, "points": [], "boxes": []}], "source": "x"},
        {"objects": []},
    ]
    first, second, third = read(imagefolder(tmp_path, rows, encoding, newline), "train")
    assert (first["objects"][0]["label"], first["uncounted"]) == ("pâté", ["person"])
    assert [(k.count, k.located) for row in (first, second) for k in objects_of(row)] == [
        (1, True),
        (35, False),
    ]
    assert (second["source"], third["objects"]) == ("x", [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{not json", "JSON object"),
        ({}, "'objects' is missing"),
        ({"file_name": "b.jpg", "objects": []}, "does not exist"),
        (
            {"objects": [{"label": "egg", "count": 3, "points": [[1, 1]]}]},
            "count of 3 but 1 points",
        ),
        ({"objects": [{"label": "egg", "count": -1}]}, "whole count"),
        ({"objects": [{"label": "egg"}]}, "count, points or boxes"),
        ({"objects": [{"label": "egg", "points": [[1, float("nan")]]}]}, "not x, y"),
        ({"objects": [{"label": "egg", "boxes": [[30, 20, 5, 5]]}]}, "x1, y1, x2, y2"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, row, cause):
    with pytest.raises((ValueError, OSError), match=f"metadata.jsonl, line 2: .*{cause}"):
        read(imagefolder(tmp_path, [{"objects": []}, row]), "train")


@given(st.lists(st.tuples(*[st.integers(0, 500)] * 4), max_size=20))
def test_boxes_alone_give_their_centres(shapes):
    boxes = [[x, y, x + 2 * w, y + 2 * h] for x, y, w, h in shapes]
    objects = checked_objects({"label": "box", "boxes": boxes})
    assert objects["points"] == [[x + w, y + h] for x, y, w, h in shapes]
    assert objects["count"] == len(shapes)


def test_a_repository_of_parquet_files_reads_like_the_folder(ball_folder, tmp_path):
    """`load_dataset` treats a folder as it does a Hub repository with the same files."""
    source = load_dataset(
        "imagefolder", data_dir=ball_folder, split="train", cache_dir=tmp_path / "cache"
    )
    source.to_parquet(tmp_path / "repository" / "train.parquet")
    hub, local = read_hub(str(tmp_path / "repository"), "train"), read(str(ball_folder), "train")
    assert hub.features == FEATURES
    assert list(hub["objects"]) == list(local["objects"])
    assert photo_of(hub[0]).tobytes() == photo_of(local[0]).tobytes()


def test_views_never_ask_a_held_uncounted_or_related_label_as_absent(ball_folder, tmp_path):
    shutil.copytree(ball_folder / "train", tmp_path / "train")
    rows = [
        {
            "file_name": "0.png",
            "objects": [{"label": "cow", "points": [[80, 60]]}],
            "uncounted": ["man"],
        },
        *(
            {"file_name": "1.png", "objects": [{"label": k, "count": 4}], "source": k}
            for k in ("cattle", "man", "egg")
        ),
    ]
    (tmp_path / "train" / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    related = {
        "cow": {"cow", "cattle"},
        "cattle": {"cow", "cattle"},
        "man": {"man"},
        "egg": {"egg"},
    }
    settings = ViewSettings(absent_share=0.5, mosaic_share=0.2, composed_share=0.2)
    sampler = ViewSampler(read(str(tmp_path), "train"), [], related, settings, 112)
    views = [sampler.draw(np.random.default_rng(seed), (112, 84)) for seed in range(120)]
    assert {view.scene.image.size for view in views} == {(112, 84)}
    assert {view.real for view in views} == {True, False}
    with_cows = [view for view in views if view.real and "cow" in view.scene.marks]
    assert {prompt for view in with_cows for prompt in view.prompts} == {"cow", "egg"}
    assert {view.prompts[0] for view in with_cows} == {"cow", "egg"}
    assert {v.scene.marks["egg"].count for v in views if v.real and "egg" in v.scene.marks} == {4}
