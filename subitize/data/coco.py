"""Reads COCO JSON: boxes, polygons, masks and keypoints."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pycocotools import mask

from subitize.counting.photo import upright_size

from .names import PhotoIndex, split_of
from .rows import Json, Labelled, checked_label, photo_row
from .schema import Floats, floats


def is_coco(document: object) -> bool:
    return isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()


def read_coco(path: Path, document: Json, index: PhotoIndex) -> Iterator[Labelled]:
    try:
        names = {each["id"]: checked_label(each["name"]) for each in document["categories"]}
        annotations = defaultdict(list)
        for annotation in document["annotations"]:
            annotations[annotation["image_id"]].append(annotation)
        if strays := annotations.keys() - {image["id"] for image in document["images"]}:
            raise ValueError(f"an annotation names the unknown image {strays.pop()!r}")
        photos = [(index.find(each["file_name"], path), each) for each in document["images"]]
        entries = [(p, entry_of(p, i, annotations[i["id"]], names)) for p, i in photos]
    except KeyError as error:
        raise ValueError(f"{path}: {error} is missing.") from error
    except (ValueError, TypeError, OSError) as error:
        raise ValueError(f"{path}: {error}.") from error
    for photo, entry in entries:
        row = photo_row(photo, entry, index.folder.name, f"{path}, {photo.name}")
        yield Labelled(row, split_of(path, index.folder), path)


def entry_of(photo: Path, image: Json, annotations: list[Json], names: dict[int, str]) -> Json:
    size = upright_size(photo)
    stated = image.get("width") or size[0], image.get("height") or size[1]
    scale = np.divide(size, stated)
    if abs(scale[0] / scale[1] - 1) > 0.02:
        raise ValueError(
            f"{photo.name} was labelled at {stated[0]} x {stated[1]} pixels but is "
            f"{size[0]} x {size[1]} when upright, so it was turned or cropped"
        )
    kinds: dict[str, Json] = defaultdict(lambda: {"points": [], "boxes": []})
    crowds = {names[each["category_id"]] for each in annotations if is_crowd(each)}
    for annotation in annotations:
        if (label := names[annotation["category_id"]]) not in crowds:
            point, corners = place_of(annotation)
            kinds[label]["points"].append((point * scale).tolist())
            if (corners[1] > corners[0]).all():  # a dot is written as a box of no size
                kinds[label]["boxes"].append((corners * scale).ravel().tolist())
    objects = [{"label": label, **kind} for label, kind in kinds.items()]
    return {"objects": objects, "uncounted": sorted(crowds)}


def is_crowd(annotation: Json) -> bool:
    """CVAT, which alone writes `attributes`, sets `iscrowd` on the mask of any single object."""
    return bool(annotation.get("iscrowd")) and "attributes" not in annotation


def place_of(annotation: Json) -> tuple[Floats, Floats]:
    """An object's point (2,), and the corners (2, 2) of its box."""
    keypoints = floats(annotation.get("keypoints") or []).reshape(-1, 3)
    marked, outline = keypoints[keypoints[:, 2] > 0, :2], annotation.get("segmentation")
    box = annotation.get("bbox")
    if not (box and any(box)) and outline and isinstance(outline, dict):
        encoded = isinstance(outline["counts"], str)
        box = mask.toBbox(outline if encoded else mask.frPyObjects(outline, *outline["size"]))
    if box is not None and any(box):
        corners = floats(box).reshape(2, 2).cumsum(0)
    elif len(places := floats(np.concatenate(outline or [marked])).reshape(-1, 2)):
        corners = np.array([places.min(0), places.max(0)])
    else:
        raise ValueError(f"annotation {annotation.get('id')} has no box, outline or keypoint")
    return marked[0] if len(keypoints) == len(marked) == 1 else corners.mean(0), corners
