"""Reads COCO JSON: boxes, polygons, masks and keypoints."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from pycocotools import mask

from .rows import Json, checked_label
from .schema import Floats, floats
from .sheets import Shape, Sheet


def coco(document: Json) -> Iterator[Sheet]:
    names = {each["id"]: checked_label(each["name"]) for each in document["categories"]}
    annotations = defaultdict(list)
    for annotation in document["annotations"]:
        annotations[annotation["image_id"]].append(annotation)
    if strays := annotations.keys() - {image["id"] for image in document["images"]}:
        raise ValueError(f"an annotation names the unknown image {strays.pop()!r}")
    for image in document["images"]:
        own = [(names[each["category_id"]], each) for each in annotations[image["id"]]]
        crowds = {label for label, each in own if is_crowd(each)}
        shapes = [Shape(label, *place_of(each)) for label, each in own if label not in crowds]
        size = image.get("width"), image.get("height")
        yield Sheet(image["file_name"], shapes, size if all(size) else None, False, sorted(crowds))


def is_crowd(annotation: Json) -> bool:
    """CVAT, which alone writes `attributes`, sets `iscrowd` on the mask of any single object."""
    return bool(annotation.get("iscrowd")) and "attributes" not in annotation


def place_of(annotation: Json) -> tuple[Floats, Floats]:
    """The corners (2, 2) of an object's box, and its point (2,)."""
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
    return corners, marked[0] if len(keypoints) == len(marked) == 1 else corners.mean(0)
