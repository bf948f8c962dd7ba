"""The shipped weights, on real counts."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import discs, jittered_grid
from PIL import Image, ImageDraw, ImageFilter
from safetensors.torch import load_file, save_file
from skimage import data as sample_photos
from torchvision.ops import box_iou
from transformers import AutoTokenizer, SiglipModel

import subitize
from subitize.data.readers import read
from subitize.evaluation import Asking, count_cases, summarize
from subitize.models.families import QUANet
from subitize.models.loading import SHIPPED, TRAINED_FILE

PARTS = pytest.mark.xfail(strict=True, reason="these weights count a large thing's parts")


def test_counts_and_locates_real_coins(counter, coins):
    result = counter(coins, prompt="coins")
    assert result.count == 24
    assert result.density.sum() == pytest.approx(result.count)
    height, width = result.density.shape
    assert width / height == pytest.approx(coins.width / coins.height, rel=0.01)
    assert result.points.shape == (round(result.count), 2)
    rows = np.histogram(result.points[:, 1], [0, 90, 160, 230, 303])[0]
    assert rows == pytest.approx([6] * 4, abs=1)
    assert result.overlay().size == (1024, 808)


def test_each_dot_and_box_lies_on_a_ball_of_its_own(counter):
    centres = jittered_grid(6, 4, (448, 336))
    result = counter(discs(centres, radius=22), "balls")
    distances = np.linalg.norm(result.points[:, None] - centres, axis=2)
    assert sorted(distances.argmin(1)) == list(range(24))
    assert distances.min(1).max() < 8
    truth = torch.tensor(np.hstack([centres - 22, centres + 22]))
    assert box_iou(truth, torch.tensor(result.boxes)).amax(1).min() > 0.5
    assert (result.scores > 0.5).all()


@pytest.mark.parametrize(
    ("photo", "prompt"),
    [
        (sample_photos.chelsea, "cats"),
        pytest.param(sample_photos.coffee, "cups", marks=PARTS),
        pytest.param(lambda: sample_photos.stereo_motorcycle()[0], "motorcycles", marks=PARTS),
    ],
)
def test_one_large_thing_counts_one(counter, photo, prompt):
    assert counter(photo(), prompt).count == 1


@pytest.mark.xfail(strict=True, reason="these weights miss the large ones")
def test_small_and_large_balls_are_each_counted_once(counter):
    photo = discs(jittered_grid(1, 2, (300, 600)), (800, 600), radius=110)
    discs(jittered_grid(8, 10, (480, 600)) + np.array([320, 0]), radius=12, image=photo)
    assert counter(photo, "balls").count == 82


def test_six_hundred_coins(counter, coins):
    assert counter(np.tile(coins, (5, 5)), "coins").count == pytest.approx(600, rel=0.05)


def test_a_path_an_image_an_array_and_the_bare_model_agree(counter, coins, coins_file):
    counts = [
        r.count
        for r in counter([coins, coins_file, str(coins_file), np.array(coins)], prompt="coins")
    ]
    output = counter.model(**counter.processor(images=coins, text="coins", return_tensors="pt"))
    assert len(set(counts)) == 1
    assert output.count.item() == pytest.approx(counts[0], rel=0.05)
    assert (output.scores > 0.5).sum() == counts[0]


def test_absent_things_count_as_zero(counter, coins):
    assert (
        max(r.count for r in counter(coins, prompt=["horses", "bananas", "people", "cars"])) < 0.5
    )
    cat, bottles = counter(sample_photos.chelsea(), prompt=["cats", "bottles"])
    assert bottles.count < 0.5 < cat.count


@pytest.mark.parametrize("colour", ["black", "white", "grey"])
def test_a_blank_photo_holds_nothing(counter, colour):
    results = counter(
        Image.new("RGB", (400, 300), colour), prompt=["people", "dots", "objects", "eggs"]
    )
    assert max(result.count for result in results) < 0.5


def test_a_name_is_taken_at_its_word_in_a_thermal_picture(counter):
    rng = np.random.default_rng(0)
    ground = Image.fromarray(rng.normal(80, 5, (6, 8)).astype(np.uint8)).resize((640, 512))
    for centre in jittered_grid(4, 3, (400, 300)) + rng.normal(110, 15, (12, 2)):
        ImageDraw.Draw(ground).ellipse([*(centre - (4, 8)), *(centre + np.array([4, 8]))], fill=170)
    assert counter(ground.filter(ImageFilter.GaussianBlur(1.5)), "sheep").count == 12


def test_the_size_of_the_file_does_not_change_the_count(counter, coins):
    small, large = counter([coins, coins.resize((4000, 3156))], prompt="coins")
    assert large.count == pytest.approx(small.count, rel=0.03)
    assert large.points[:, 0].max() > 3400


def test_zooms_in_on_small_dense_objects(counter):
    photo = discs(jittered_grid(50, 36, (2000, 1440)), (2000, 1440), radius=13)
    assert counter(photo, prompt="red balls").count == pytest.approx(1800, rel=0.1)


def test_a_fine_pattern_on_a_large_shape_is_not_taken_for_a_blur(counter):
    photo = Image.new("RGB", (400, 400), "white")
    draw = ImageDraw.Draw(photo)
    draw.rounded_rectangle((30, 30, 370, 370), 20, fill=(30, 30, 70))
    for centre in jittered_grid(24, 24, (320, 320)) + 40:
        draw.circle(tuple(centre), 1.5, fill="white")
    assert counter(photo, prompt="polka dots").count == pytest.approx(576, rel=0.2)


def test_a_panorama_counts_objects_on_seams_once(counter):
    photo = discs(jittered_grid(30, 4, (2100, 300)), (2100, 300), radius=22)
    assert counter(photo, prompt="red balls").count == pytest.approx(120, rel=0.08)


@pytest.mark.parametrize("size", [(1, 1), (3, 5000), (5000, 3)])
def test_any_shape_gets_an_answer(counter, size):
    result = counter(Image.new("RGB", size, "white"), prompt="apples")
    assert result.count < 0.5
    assert result.points.shape == (0, 2)


def test_several_prompts_share_one_encoding(counter, coins):
    passes = []
    with counter.counting_model().vision.register_forward_hook(lambda *_: passes.append(1)):
        results = counter(coins, prompt=["coins", "horses", "Coins."])
    assert len(passes) == 1
    assert results[0].count == results[2].count


@pytest.mark.parametrize(
    ("prompt", "cause"), [(" ", "empty"), (None, "empty"), ("red " * 80, "too long")]
)
def test_bad_prompts_are_refused(counter, coins, prompt, cause):
    with pytest.raises(ValueError, match=cause):
        counter(coins, prompt=prompt)


@torch.no_grad()
def test_siglip_gives_the_embeddings_that_transformers_own_model_does(counter):
    folder = QUANet.folders(counter.model.config)[1]
    names = ["crème brûlées", "m&m's", "硬币"]
    ids = AutoTokenizer.from_pretrained(folder)(
        [f"a photo of {name}" for name in names],
        padding="max_length",
        max_length=64,
        padding_side="right",
        return_tensors="pt",
    ).input_ids
    photo = np.array(Image.fromarray(sample_photos.astronaut()).resize((224, 224)))
    pixels = torch.tensor(photo).permute(2, 0, 1)[None] / 127.5 - 1
    theirs = SiglipModel.from_pretrained(folder)(input_ids=ids, pixel_values=pixels)
    text, _ = counter.model.text(**counter.processor.prompts(names))
    torch.testing.assert_close(text[:, 0], theirs.text_embeds, atol=1e-4, rtol=0)
    features = counter.model.clip_image(counter.processor.normalize(photo)[None], 196)
    torch.testing.assert_close(features[:, 768:, 0, 0], theirs.image_embeds, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["quanet", "declip"])
def test_weights_are_small_and_half_precision(name):
    path = SHIPPED / name / TRAINED_FILE
    assert path.stat().st_size < 35e6
    assert {tensor.dtype for tensor in load_file(path).values()} == {torch.float16}


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("decoder.gate.weight", None, "Missing"),
        ("vision.backbone.encoder.layer.11.mlp.fc1.weight", None, "Missing"),
        ("decoder.gate.weight", torch.zeros(3, 3), "Mismatched"),
        ("decoder.extra", torch.zeros(1), "Unexpected"),
    ],
)
def test_a_tensor_that_does_not_fit_is_an_error(tmp_path, name, value, cause):
    shutil.copytree(SHIPPED / "quanet", tmp_path, dirs_exist_ok=True)
    tensors = {**load_file(SHIPPED / "quanet" / TRAINED_FILE), name: value}
    save_file({k: v for k, v in tensors.items() if v is not None}, tmp_path / TRAINED_FILE)
    with pytest.raises(ValueError, match=f"{cause}.*{name}"):
        subitize.load(tmp_path)


def test_with_no_network_and_no_cache_the_message_says_what_to_download(tmp_path, coins_file):
    command = [sys.executable, "-m", "subitize", "count", coins_file, "--prompt", "coins"]
    offline = {**os.environ, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    process = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert process.returncode == 1
    assert "hf download facebook/dinov2-small" in process.stderr
    assert "Traceback" not in process.stderr


def test_accuracy_on_fsc147_validation_photos(counter, benchmarks):
    photos = read(str(benchmarks / "FSC147"), "validation")
    rows = range(0, len(photos), len(photos) // 40)
    metrics = summarize(list(count_cases(counter, photos, rows, Asking(absent_prompts=5))))
    assert metrics["mae"] < 0.5 * metrics["constant_mae"]
    assert metrics["median_relative_error"] < 0.2
    assert metrics["nmn"] < 0.15
