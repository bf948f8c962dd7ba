"""Reads YOLO folders of boxes, polygons or poses."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml

from subitize.counting.photo import upright_size

from .folders import PHOTO_SUFFIXES
from .names import SPLIT_WORDS, PhotoIndex, split_of, text_of
from .rows import Json, Labelled, checked_label, photo_row
from .schema import Floats

NAME_LISTS = "classes.txt", "obj.names"


def yolo_settings(index: PhotoIndex) -> Json | None:
    """The class names and any other settings, if this is a YOLO folder."""
    for path in index.others:
        if path.parent == index.folder and path.suffix in (".yaml", ".yml"):
            try:
                document = yaml.load(path.read_bytes(), yaml.BaseLoader)  # so "no" stays a name
            except yaml.YAMLError as error:
                raise ValueError(f"{path} is not valid YAML: {error}") from error
            if isinstance(document, dict) and document.get("names"):
                return document
    lists = [path for path in index.others if path.name in NAME_LISTS]
    return {"names": text_of(lists[0]).strip().splitlines()} if lists else None


def read_yolo(settings: Json, index: PhotoIndex) -> Iterator[Labelled]:
    names = settings["names"]
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    names = {int(number): name for number, name in pairs}
    splits = splits_of(settings, index)
    files = {photo: label_file(photo, index.folder) for photo in splits}
    # To YOLO a photo with no label file is empty. If most have none, labelling is unfinished.
    if len(missing := [photo for photo, file in files.items() if not file]) > len(files) / 2:
        print(
            f"Leaving out {len(missing)} of {len(files)} photos, which have no label file, such as "
            f"{missing[0].name}. For a photo with no objects, add an empty one.",
            file=sys.stderr,
        )
        files = {photo: file for photo, file in files.items() if file}
    for photo, path in files.items():
        boxes, size = defaultdict(list), upright_size(photo) * 2
        for number, line in enumerate(text_of(path).splitlines() if path else [], start=1):
            try:
                if cells := line.split():
                    if int(cells[0]) not in names:
                        raise ValueError(f"there is no class {cells[0]}")
                    corners = corners_of(cells[1:], "kpt_shape" in settings)
                    boxes[checked_label(names[int(cells[0])])].append(corners * size)
            except ValueError as error:
                raise ValueError(f"{path}, line {number}: {error}.") from error
        objects = [{"label": label, "boxes": each} for label, each in boxes.items()]
        row = photo_row(photo, {"objects": objects}, index.folder.name, str(path or photo))
        yield Labelled(row, splits[photo], path or photo.with_suffix(".txt"))


def split_lists(index: PhotoIndex) -> list[Path]:
    """Text files that list photos, such as train.txt."""
    texts = (p for p in index.others if p.suffix == ".txt" and p.parent == index.folder)
    firsts = {path: path.read_bytes().strip().split(b"\n")[0].strip() for path in texts}
    return [
        p
        for p, line in firsts.items()
        if Path(line.decode("latin-1")).suffix.lower() in PHOTO_SUFFIXES
    ]


def splits_of(settings: Json, index: PhotoIndex) -> dict[Path, str]:
    """Each photo's split: by the list that holds it, or else by its folder.

    A path in the settings counts only if it is in this folder. Most are another computer's.
    """
    named = {
        index.folder / str(value): SPLIT_WORDS.get(key.lower(), "train")
        for key, value in sorted(settings.items(), key=lambda pair: pair[0].lower() == "train")
        if key.lower() in (*SPLIT_WORDS, "train") and value
    }
    listed: dict[Path, str] = {}
    for path in split_lists(index):
        split = named.get(path, split_of(path, index.folder))
        for name in filter(None, map(str.strip, text_of(path).splitlines())):
            try:
                photo = index.find(name, path)
            except ValueError as error:
                raise ValueError(f"{path}: {error}.") from error
            if (
                listed.get(photo, "train") == "train"
            ):  # so that a held-out photo is never trained on
                listed[photo] = split
    by_folder = {
        photo: next((named[p] for p in photo.parents if p in named), None)
        or split_of(photo.parent, index.folder)
        for photo in index.photos
    }
    complete = set(listed.values())
    return {p: listed.get(p, s) for p, s in by_folder.items() if p in listed or s not in complete}


def label_file(photo: Path, folder: Path) -> Path | None:
    parts = photo.relative_to(folder).parts
    mirrored = folder.joinpath(*("labels" if part.lower() == "images" else part for part in parts))
    places = (
        p.with_suffix(".txt") for p in (mirrored, photo, photo.parent / "labels" / photo.name)
    )
    return next((path for path in places if path.exists()), None)


def corners_of(cells: list[str], pose: bool) -> Floats:
    """Corners from 0 to 1, of a polygon or of a centre and size.

    A confidence or a pose's keypoints may follow the size.
    """
    values = np.array(cells, float)
    triples = len(values) > 6 and len(values) % 3 == 1  # of x, y and a visibility of 0, 1 or 2
    if pose or (triples and np.isin(values[6::3], (0, 1, 2)).all()):
        values = values[:4]
    if len(values) < 4 or (len(values) > 5 and len(values) % 2) or not (abs(values) < 1.5).all():
        raise ValueError("expected a class, then a box or a polygon with values from 0 to 1")
    if len(values) > 5:
        return np.r_[values.reshape(-1, 2).min(0), values.reshape(-1, 2).max(0)]
    return np.r_[values[:2] - values[2:4] / 2, values[:2] + values[2:4] / 2]
