"""Reads what labelling tools export: COCO JSON and YOLO folders."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from subitize.counting.photo import upright_size

from .folders import photos_in
from .names import PhotoIndex, split_of
from .rows import Row, checked_label, photo_row


def coco_files(folder: Path) -> dict[Path, Row]:
    """The COCO documents in a folder and its subfolders."""
    documents = {}
    for path in sorted([*folder.glob("[!.]*.json"), *folder.glob("[!.]*/[!.]*.json")]):
        if b'"annotations"' in (text := path.read_bytes()):
            try:
                documents[path] = json.loads(text)
            except ValueError as error:
                raise ValueError(f"{path} is not valid JSON: {error}.") from error
    return {p: d for p, d in documents.items() if isinstance(d, dict) and "categories" in d}


def read_coco(folder: Path, documents: dict[Path, Row], split: str) -> Iterator[Row]:
    index = PhotoIndex(folder)
    for path, document in documents.items():
        if split_of(path, folder) != split:
            continue
        try:
            names = {each["id"]: checked_label(each["name"]) for each in document["categories"]}
            annotations = defaultdict(list)
            for annotation in document["annotations"]:
                annotations[annotation["image_id"]].append(annotation)
            if strays := annotations.keys() - {image["id"] for image in document["images"]}:
                raise ValueError(f"an annotation names the unknown image {strays.pop()!r}")
            photos = [(index.find(each["file_name"], path), each) for each in document["images"]]
            entries = [(p, coco_entry(p, i, annotations[i["id"]], names)) for p, i in photos]
        except KeyError as error:
            raise ValueError(f"{path}: {error} is missing.") from error
        except (ValueError, TypeError, OSError) as error:
            raise ValueError(f"{path}: {error}.") from error
        for photo, entry in entries:
            yield photo_row(photo, entry, folder.name, f"{path}, {photo.name}")


def coco_entry(photo: Path, image: Row, annotations: list[Row], names: dict[Any, str]) -> Row:
    size = upright_size(photo)
    stated = image.get("width") or size[0], image.get("height") or size[1]
    scale = np.divide(size, stated)
    if abs(scale[0] / scale[1] - 1) > 0.02:
        raise ValueError(
            f"{photo.name} was labelled at {stated[0]} x {stated[1]} pixels but is "
            f"{size[0]} x {size[1]} when upright, so it was turned or cropped"
        )
    kinds: dict[str, Row] = defaultdict(lambda: {"points": [], "boxes": []})
    for annotation in annotations:
        corner, extent = np.reshape(annotation["bbox"], (2, 2)).astype(float) * scale
        objects = kinds[names[annotation["category_id"]]]
        objects["points"].append((corner + extent / 2).tolist())
        if extent.all():  # a dot is written as a box of no size
            objects["boxes"].append([*corner, *(corner + extent)])
    crowds = sorted({names[each["category_id"]] for each in annotations if each.get("iscrowd")})
    counted = [{"label": label, **kind} for label, kind in kinds.items() if label not in crowds]
    return {"objects": counted, "uncounted": crowds}


def yolo_names(folder: Path) -> dict[int, str] | None:
    """The class names, if this is a YOLO folder."""
    for path in sorted(folder.glob("*.y*ml")):
        try:
            document = yaml.load(path.read_bytes(), yaml.BaseLoader)  # so "no" stays a name
        except yaml.YAMLError as error:
            raise ValueError(f"{path} is not valid YAML: {error}") from error
        if isinstance(document, dict) and (names := document.get("names")):
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(number): name for number, name in pairs}
    for path in (folder / "classes.txt", folder / "labels" / "classes.txt", folder / "obj.names"):
        if path.exists():
            return dict(enumerate(path.read_text("utf-8-sig").strip().splitlines()))
    return None


def read_yolo(folder: Path, names: dict[int, str], split: str) -> Iterator[Row]:
    """The YAML file's paths are ignored: they are mostly those of another computer."""
    for photo in photos_in(folder):
        if split_of(photo.parent, folder) != split:
            continue
        parts = ("labels" if part == "images" else part for part in photo.relative_to(folder).parts)
        path = folder.joinpath(*parts).with_suffix(".txt")
        lines = (
            path.read_text("utf-8-sig").splitlines() if path.exists() else []
        )  # YOLO's "nothing"
        boxes, size = defaultdict(list), upright_size(photo) * 2
        for number, line in enumerate(lines, start=1):
            try:
                if cells := line.split():
                    if int(cells[0]) not in names:
                        raise ValueError(f"there is no class {cells[0]}")
                    boxes[checked_label(names[int(cells[0])])].append(yolo_box(cells[1:]) * size)
            except ValueError as error:
                raise ValueError(f"{path}, line {number}: {error}.") from error
        objects = [{"label": label, "boxes": each} for label, each in boxes.items()]
        yield photo_row(photo, {"objects": objects}, folder.name, str(path))


def yolo_box(cells: list[str]) -> np.ndarray:
    """Corners from 0 to 1, of a centre and size (perhaps with a confidence) or of a polygon."""
    values = np.array(cells, float)
    if len(values) < 4 or (len(values) > 5 and len(values) % 2) or not (abs(values) < 1.5).all():
        raise ValueError("expected a class, then a box or a polygon with values from 0 to 1")
    if len(values) > 5:
        return np.r_[values.reshape(-1, 2).min(0), values.reshape(-1, 2).max(0)]
    return np.r_[values[:2] - values[2:4] / 2, values[:2] + values[2:4] / 2]
