"""The official layouts of published benchmarks. Listing their photos opens no label."""

import json
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from scipy.io import loadmat

from .rows import Json

FSC147_ANNOTATIONS = "annotation_FSC147_384.json"
# ShanghaiTech has no validation split, so these of its training images stand in for one.
SHANGHAITECH_HELD_OUT = {"a": range(101, 131), "b": range(36, 51)}


class Entry(NamedTuple):
    photo: Path
    source: str
    label_file: Path
    objects: Callable[[Path], Json]  # reads this photo's objects from the label file


def entries(folder: Path, split: str) -> Iterator[Entry] | None:
    """One split of the folder, or None if it is no benchmark."""
    if (folder / FSC147_ANNOTATIONS).exists():
        return fsc147(folder, split)
    halves = [*folder.glob("*/train_data/images"), *folder.glob("*/test_data/images")]
    halves += [*folder.glob("train_data/images"), *folder.glob("test_data/images")]
    if parts := sorted({half.parent.parent for half in halves}):
        return (entry for part in parts for entry in shanghaitech(part, split))
    if any(folder.glob("T*/img_*_ann.mat")):
        return ucf(folder / split.title(), "ucf_qnrf")
    if any(folder.glob("*_ann.mat")):
        return ucf(folder, "ucf_cc_50") if split == "test" else iter([])
    for root in (folder / "data", folder):
        if (root / "ImageSets").is_dir() and any(root.glob("Annotations/*.txt")):
            return car_park(root, split)
    return None


def fsc147(folder: Path, split: str) -> Iterator[Entry]:
    @cache
    def everything() -> tuple[Json, dict[str, str]]:
        lines = (folder / "ImageClasses_FSC147.txt").read_text("utf-8-sig").splitlines()
        labels = dict(line.split(maxsplit=1) for line in lines if line.strip())
        return json.loads((folder / FSC147_ANNOTATIONS).read_bytes()), labels

    def objects(name: str, _: Path) -> Json:
        annotations, labels = everything()
        if name not in annotations or name not in labels:
            raise ValueError(f"{name} is in the {split} split but has no points or class")
        corners = annotations[name].get("box_examples_coordinates", [])
        boxes = [[*min(box), *max(box)] for box in corners]
        return {"label": labels[name], "points": annotations[name]["points"], "boxes": boxes}

    splits = json.loads((folder / "Train_Test_Val_FSC_147.json").read_bytes())
    for name in splits.get("val" if split == "validation" else split, []):
        photo = folder / "images_384_VarV2" / name
        yield Entry(photo, "fsc147", folder / FSC147_ANNOTATIONS, partial(objects, name))


def shanghaitech(part: Path, split: str) -> Iterator[Entry]:
    def objects(path: Path) -> Json:
        return {"label": "people", "points": loadmat(path)["image_info"][0, 0][0, 0][0].tolist()}

    letter = "b" if "part_b" in part.name.lower() else "a"
    folder = part / ("test_data" if split == "test" else "train_data")
    labels = next(folder.glob("ground?truth"), folder / "ground_truth")
    photos = {int(path.stem[4:]): path for path in folder.glob("images/IMG_*[0-9].jpg")}
    for number, photo in sorted(photos.items()):
        if split == "test" or (number in SHANGHAITECH_HELD_OUT[letter]) == (split == "validation"):
            yield Entry(photo, f"shanghaitech_{letter}", labels / f"GT_{photo.stem}.mat", objects)


def ucf(folder: Path, source: str) -> Iterator[Entry]:
    def objects(path: Path) -> Json:
        return {"label": "people", "points": loadmat(path)["annPoints"].tolist()}

    for photo in sorted(folder.glob("[!.]*.jpg")):
        yield Entry(photo, source, photo.with_name(f"{photo.stem}_ann.mat"), objects)


def car_park(root: Path, split: str) -> Iterator[Entry]:
    """CARPK, whose photos are PNG files, or PUCPR+, whose photos are JPEG files."""

    def objects(path: Path) -> Json:
        lines = path.read_text("utf-8-sig").splitlines()
        return {"label": "cars", "boxes": [line.split()[:4] for line in lines if line.strip()]}

    listing = root / "ImageSets" / f"{split}.txt"
    for name in listing.read_text("utf-8-sig").split() if listing.exists() else []:
        photo, source = root / "Images" / f"{name}.png", "carpk"
        if not photo.exists():
            photo, source = photo.with_suffix(".jpg"), "pucpr"
        yield Entry(photo, source, root / "Annotations" / f"{name}.txt", objects)
