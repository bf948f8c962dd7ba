"""DE-CLIP trains on a plain folder of photos, and never reads a label."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from conftest import wall_of_people
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file
from skimage import data as sample_photos

import subitize
from subitize.data.readers import read_unlabelled
from subitize.training.command import train
from subitize.training.declip.batches import patch_targets
from subitize.training.declip.crowds import Crowd, CrowdSampler
from subitize.training.declip.detections import Detections, Detector, heads_in
from subitize.training.settings import RECIPES, ViewSettings, parse_settings


def trained(recipe, data, output, tiny_clip, *more):
    values = yaml.safe_load((RECIPES / f"{recipe}.yaml").read_text())
    values["model"] = values.get("model", {}) | tiny_clip
    (path := output.with_suffix(".yaml")).write_text(yaml.safe_dump(values))
    flags = ["--recipe", path, "--data", data, "--output", output, "--steps", 4, "--batch-size", 2]
    train(parse_settings([str(flag) for flag in (*flags, *more)]))
    return load_file(output / "model.safetensors")


@pytest.mark.parametrize("recipe", ["declip", "declip-paper"])
def test_labels_and_held_out_photos_change_nothing(recipe, tiny_clip, tmp_path):
    half = tmp_path / "part_B" / "train_data"
    for folder in (half / "images", half / "ground-truth", tmp_path / "frames"):
        folder.mkdir(parents=True)
    for number, name in ((1, "astronaut"), (2, "camera"), (3, "coffee"), (40, "chelsea")):
        photo = half / "images" / f"IMG_{number}.jpg"
        Image.fromarray(getattr(sample_photos, name)()).resize((100, 100)).save(photo)
        (half / "ground-truth" / f"GT_IMG_{number}.mat").write_text("fails if it is ever read")
        if number < 36:
            shutil.copy(photo, tmp_path / "frames")
    runs = [
        trained(recipe, tmp_path / name, tmp_path / f"run_{name}", tiny_clip, "--validations", 2)
        for name in ("part_B", "frames")
    ]
    torch.testing.assert_close(*runs, rtol=0, atol=0)
    assert set(json.loads((tmp_path / "run_frames" / "metrics.json").read_text())) == {
        "step",
        "score",
    }
    assert subitize.load(tmp_path / "run_frames", "cpu")(sample_photos.coffee()).points is None


def test_the_camera_recipe_runs_as_the_manual_gives_it(tmp_path, capsys):
    (tmp_path / "frames").mkdir()
    for number in (2, 3):
        Image.fromarray(wall_of_people(number, 2)).save(tmp_path / "frames" / f"{number}.png")
    flags = f"--recipe declip-camera --data {tmp_path / 'frames'} --output {tmp_path / 'run'}"
    train(parse_settings([*flags.split(), "--steps", "1"]))
    assert "Loss on the held-out photos" in capsys.readouterr().out
    assert subitize.load(tmp_path / "run")(wall_of_people(16, 9)).count == pytest.approx(
        144, rel=0.4
    )


def test_the_detector_finds_a_real_head_and_nobody_in_a_still_life(declip):
    detect = Detector(declip.model, declip.processor)
    heads = detect(Image.fromarray(sample_photos.astronaut()))["heads"]
    x, y, _ = max(heads, key=lambda head: head[2])
    assert len(heads) <= 2
    assert np.hypot(x - 225, y - 110) < 70
    found = detect(Image.fromarray(sample_photos.coffee()))
    assert (len(found["heads"]), len(found["unsure"])) == (0, 0)


def test_a_head_tops_its_box_and_belongs_to_one_cell():
    boxes = np.float32([[0.4, 0.3, 0.6, 0.9], [0.4, 0, 0.6, 0.5], [0.02, 0.3, 0.12, 0.9]])
    window, cell = np.float32([100, 100, 200, 200]), np.float32([117, 117, 183, 183])
    heads, _ = heads_in(cell, window, np.ones(3), boxes)  # the others are cut off and in the margin
    np.testing.assert_allclose(heads, [[150, 135.5, 10]], rtol=1e-5)


@given(st.integers(0, 2**32 - 1))
def test_heads_stay_on_their_pixels_in_crops_and_mosaics(tmp_path_factory, seed):
    pixels = np.zeros((200, 200, 3), np.uint8)
    pixels[80:120, 50:90] = 255
    Image.fromarray(pixels).save((folder := tmp_path_factory.mktemp("one")) / "a.png")
    found = Detections(np.float32([[70, 100, 20]]), np.zeros((0, 3)), np.zeros((0, 4)))
    sampler = CrowdSampler(read_unlabelled(str(folder)), [found], ViewSettings(mosaic_share=0.5))
    crowd = sampler.draw(np.random.default_rng(seed), 112)
    x, y = crowd.heads[:, :2].astype(int).clip(0, 111).T
    assert (crowd.pixels[y, x].mean(1) > 90).all()


def test_patch_targets_hold_the_heads_in_the_crop_and_mask_the_unsure():
    known = np.ones((80, 80), bool)
    known[:, 50:] = False
    crowd = Crowd(np.zeros((80, 80, 3), np.uint8), np.float32([[25, 45, 2], [5, 5, 2]]), known)
    density, mask = patch_targets(crowd, (20, 20, 60, 60), 4)
    assert (density.sum().item(), divmod(density.argmax().item(), 4)) == (pytest.approx(1), (2, 0))
    assert mask.all(0).tolist() == [True, True, True, False]
