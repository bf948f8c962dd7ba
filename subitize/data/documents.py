"""Reads the JSON of DotDotGoose, LabelMe and Label Studio."""

import re
from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from .rows import Json
from .sheets import Shape, Sheet, turned_box

IGNORED = "__ignore__", "_background_"  # LabelMe's own labels, for what is no object
UPLOAD = re.compile(r"(?<=/upload/)(\d+/)?[0-9a-f]{8}-")  # what Label Studio puts before a name


def dotdotgoose(document: Json) -> Iterator[Sheet]:
    for name, classes in document["points"].items():
        shapes = [Shape.around(k, (p["x"], p["y"])) for k, each in classes.items() for p in each]
        yield Sheet(name, shapes, as_stored=True, split="train")


def labelme(document: Json) -> Iterator[Sheet]:
    """Shapes with one label and one group are one object."""
    groups = defaultdict(list)
    for number, shape in enumerate(document["shapes"]):
        places, group = np.array(shape["points"], float), shape.get("group_id")
        if shape.get("shape_type") == "circle":  # its centre, and a point on it
            places = places[0] + np.linalg.norm(places[1] - places[0]) * np.array([[-1], [1]])
        if shape["label"] not in IGNORED:
            groups[shape["label"], group, number if group is None else None].append(places)
    shapes = [Shape.around(label, np.vstack(each)) for (label, *_), each in groups.items()]
    size = document.get("imageWidth"), document.get("imageHeight")
    yield Sheet(document["imagePath"], shapes, size if all(size) else None)  # type: ignore[arg-type]


def label_studio(tasks: list[Json]) -> Iterator[Sheet]:
    """Each task's first annotation. Predictions are read only from a file that has none at all."""
    key = "annotations" if any(task.get("annotations") for task in tasks) else "predictions"
    for task in tasks:
        if done := [each for each in task.get(key, ()) if not each.get("was_cancelled")]:
            regions = [each for each in done[0]["result"] if "original_width" in each]
            size = regions and (regions[0]["original_width"], regions[0]["original_height"])
            yield Sheet(photo_name(task["data"]), list(shapes_of(regions)), size or None)


def photo_name(data: Json) -> str:
    address = data.get("image") or next(each for each in data.values() if isinstance(each, str))
    parts = urlsplit(address)
    return parse_qs(parts.query).get("d", [UPLOAD.sub("", unquote(parts.path))])[0]


def shapes_of(regions: list[Json]) -> Iterator[Shape]:
    """A region may come as several results with one id. One that is part of another is left out."""
    merged: dict[object, Json] = defaultdict(dict)
    for number, each in enumerate(regions):
        if not each.get("parentID"):
            merged[each.get("id", number)] |= each | each["value"]
    for each in merged.values():
        if "rle" in each:
            raise ValueError("brush masks are not read; export boxes, polygons or keypoints")
        names = next((v for k, v in each.items() if k.endswith("labels") and v), ["objects"])
        scale = np.array([each["original_width"], each["original_height"]]) / 100
        if "points" in each:
            yield Shape.around(names[0], each["points"] * scale)
            continue
        at = scale * [each["x"], each["y"]]
        if "radiusX" in each:
            radii = scale * [each["radiusX"], each["radiusY"]]
            box = np.r_[at - radii, at + radii]
        else:  # a keypoint has a width, but no height
            box = np.r_[
                at, at + [each["width"], each["height"]] * scale if "height" in each else at
            ]
        yield Shape.around(names[0], turned_box(box, each.get("rotation") or 0, at))
