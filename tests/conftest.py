import csv
import io
import json
import os
import subprocess
import sys
import tarfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import open_clip
import pytest
import torch
from hypothesis import settings
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from skimage import data as sample_photos
from transformers import BertConfig, BertModel, BertTokenizer, Dinov2Config, Dinov2Model

import subitize
from subitize import cli
from subitize.counting.result import CountResult

if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
    # More threads than cores would spend most of their time waiting for each other.
    torch.set_num_threads(threads := max(1, os.process_cpu_count() // workers))
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), str(threads))
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
TINY_VISION = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 56,
}
TINY_CLIP = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 32, "layers": 3, "width": 64, "patch_size": 16},
    "text_cfg": {"width": 16, "heads": 2, "layers": 3},
}
TINY_SIGLIP = {
    "text_config": {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
        "vocab_size": 256_000,
        "bos_token_id": None,
        "eos_token_id": None,
    },
    "vision_config": {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
        "image_size": 32,
    },
}
TINY_HEAD = {
    "feature_blocks": [1, 2],
    "tuned_blocks": 1,
    "hidden_size": 32,
    "cnn_channels": [16, 16],
}


def discs(centres, size=(448, 336), radius=14, channel=0, image=None):
    """Shaded balls on a pale table: red, or with `channel` green or blue."""
    image = image or Image.new("RGB", size, (232, 228, 218))
    draw = ImageDraw.Draw(image)
    for x, y in centres:
        for step in np.linspace(0, 0.9, 8):
            shift, colour = 0.3 * radius * step, [int(20 + 150 * step**2)] * 3
            colour[channel] = int(150 + 110 * step)
            draw.circle((x - shift, y - shift), radius * (1 - step), fill=tuple(colour))
    return image


def wall_of_people(columns, rows):
    """A real head and shoulders (NASA, public domain), tiled."""
    person = Image.fromarray(sample_photos.astronaut()).crop((80, 0, 380, 400)).resize((48, 64))
    return np.tile(np.array(person), (rows, columns, 1))


def jittered_grid(columns, rows, size, seed=0):
    x, y = np.meshgrid(np.arange(columns) + 0.5, np.arange(rows) + 0.5)
    cells = np.column_stack([x.ravel(), y.ravel()])
    cells += np.random.default_rng(seed).uniform(-0.12, 0.12, cells.shape)
    return cells * size / (columns, rows)


def result_of(boxes, prompt="eggs", image=None, doubt=None):
    """A result with these boxes, as if a model had found them."""
    boxes = np.float32(boxes).reshape(-1, 4)
    assessment = len(boxes) - 1, len(boxes) + 2, doubt, {}
    found = np.zeros((8, 8), np.float32), boxes, np.full(len(boxes), 0.75, np.float32), assessment
    return CountResult.of(prompt, image or Image.new("RGB", (20, 20)), found, True)


def write_clip(path, frames, times, rotation=0, codec="libx264"):
    """A clip whose frames start at these seconds."""
    with av.open(str(path), "w", options={"movflags": "faststart"}) as clip:
        stream = clip.add_stream(codec, 25, {"x265-params": "log-level=none", "bf": "0"})
        (stream.cctx.width, stream.cctx.height), stream.time_base = (
            frames[0].size,
            Fraction(1, 1000),
        )
        stream.cctx.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for image, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
            clip.mux(stream.encode(frame))
        clip.mux(stream.encode())
    return path


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


@pytest.fixture
def run(counter, monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, and gives its exit status, output and errors."""
    real = subitize.load
    monkeypatch.setattr(
        subitize, "load", lambda m, *a, **k: counter if m == "quanet" else real(m, *a, **k)
    )
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["subitize", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def counter():
    return subitize.load(device="cpu")


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Unpacks a folder as it was at a commit."""

    def released(commit, folder):
        archive = subprocess.run(
            ["git", "archive", f"{commit}:{folder}"], cwd=ROOT, capture_output=True
        )
        if archive.returncode:
            pytest.skip("needs the project's git history")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(target := tmp_path_factory.mktemp(commit))
        return target

    return released


@pytest.fixture(scope="session")
def declip():
    return subitize.load("declip", device="cpu")


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """DE-CLIP settings for a random CLIP whose tiles have 2 x 2 patches."""
    folder = tmp_path_factory.mktemp("clip")
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**TINY_CLIP).state_dict(), folder / "open_clip_model.safetensors")
    return {
        "clip_backbone": str(folder),
        "clip_config": TINY_CLIP,
        "prompt_depth": 2,
        "fusion_size": 16,
    }


@pytest.fixture(scope="session")
def coins():
    """A real photo of 24 coins (Brooklyn Museum, no known copyright restrictions)."""
    return Image.fromarray(sample_photos.coins())


@pytest.fixture(scope="session")
def coins_file(coins, tmp_path_factory):
    path = tmp_path_factory.mktemp("photos") / "coins.png"
    coins.save(path)
    return path


@pytest.fixture(scope="session")
def benchmarks():
    folder = Path(os.environ.get("SUBITIZE_DATA", ROOT / "data"))
    if not (folder / "FSC147").is_dir():
        pytest.skip("needs labelled photos: set SUBITIZE_DATA to a folder that holds FSC147/")
    return folder


@pytest.fixture(scope="session")
def tiny_backbones(tmp_path_factory):
    """Model settings for a random DINOv2 and BERT of a few thousand weights."""
    folder = tmp_path_factory.mktemp("backbones")
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(**TINY_VISION)).save_pretrained(folder / "vision")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words += ["a", "photo", "of", "ball", "##s", "objects"]
    words += [f"{prefix}{digit}" for prefix in ("", "##") for digit in range(10)]
    tokenizer = BertTokenizer(vocab={word: i for i, word in enumerate(words)}, model_max_length=32)
    tokenizer.save_pretrained(folder / "text")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    bert = BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=2, **sizes))
    bert.save_pretrained(folder / "text")
    backbones = {"vision_backbone": str(folder / "vision"), "text_backbone": str(folder / "text")}
    return {**backbones, "text_encoder": "bert", "text_blocks": 1, **TINY_HEAD}


@pytest.fixture(scope="session")
def ball_folder(tmp_path_factory):
    """An imagefolder of drawn balls: six photos to train on and three to validate on."""
    folder = tmp_path_factory.mktemp("balls")
    for split, grids in {
        "train": [(2, 1), (2, 2), (3, 2), (3, 3), (4, 2), (4, 3)],
        "validation": [(3, 1), (2, 3), (4, 3)],
    }.items():
        (folder / split).mkdir()
        rows = []
        for index, grid in enumerate(grids):
            points = jittered_grid(*grid, (168, 126), seed=index).tolist()
            discs(points, (168, 126), 12).save(folder / split / f"{index}.png")
            boxes = [[x - 12, y - 12, x + 12, y + 12] for x, y in points]
            objects = [{"label": "ball", "count": len(points), "points": points, "boxes": boxes}]
            rows.append(json.dumps({"file_name": f"{index}.png", "objects": objects}))
        (folder / split / "metadata.jsonl").write_text("\n".join(rows))
    return folder
