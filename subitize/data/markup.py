"""Reads the XML of CVAT, Pascal VOC and ImageJ's Cell Counter."""

import re
import sys
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from .names import SPLIT_WORDS
from .schema import Floats
from .sheets import Shape, Sheet, turned_box

BOX = "xmin", "ymin", "xmax", "ymax"


def cvat(root: Element) -> Iterator[Sheet]:
    """Each shape is one object."""
    if root.find("track") is not None:
        raise ValueError('this is "CVAT for video"; export it as "CVAT for images"')
    if any(";" in each.attrib["points"] for each in root.iterfind("image/points")):
        print(
            "A CVAT shape of several points is read as one object. To count each point, draw it "
            "as a shape of its own: set the number of points to 1.",
            file=sys.stderr,
        )
    for image in root.iterfind("image"):
        shapes = [Shape.around(e.attrib["label"], places_of(e)) for e in image if e.tag != "tag"]
        width, height = numbers(image, "width", "height")
        subset = image.get("subset", "")
        split = SPLIT_WORDS.get(subset.lower(), "train") if subset else None
        yield Sheet(
            f"{subset}/{image.attrib['name']}".lstrip("/"), shapes, (width, height), split=split
        )


def numbers(element: Element, *names: str) -> Floats:
    return np.array([element.attrib[name] for name in names], float)


def places_of(shape: Element) -> Floats:
    match shape.tag:
        case "box":
            box = numbers(shape, "xtl", "ytl", "xbr", "ybr")
        case "ellipse":
            centre, radii = numbers(shape, "cx", "cy"), numbers(shape, "rx", "ry")
            box = np.r_[centre - radii, centre + radii]
        case "mask":
            return numbers(shape, "left", "top", "width", "height").reshape(2, 2).cumsum(0)
        case "cuboid":
            return numbers(shape, *(a + b for b in ("tl1", "br1", "tl2", "br2") for a in "xy"))
        case "skeleton":
            shown = [each for each in shape.iterfind("points") if each.get("outside") != "1"]
            return np.concatenate([places_of(each) for each in shown])
        case _:
            return np.array(re.split("[,;]", shape.attrib["points"]), float)
    return turned_box(box, float(shape.get("rotation", 0)), (box[:2] + box[2:]) / 2)


def pascal_voc(root: Element) -> Iterator[Sheet]:
    shapes = [
        Shape.around(text(each, "name"), [float(text(each, f"bndbox/{edge}")) for edge in BOX])
        for each in root.iterfind("object")
    ]
    width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
    yield Sheet(root.findtext("filename"), shapes, (width, height) if width and height else None)


def cell_counter(root: Element) -> Iterator[Sheet]:
    """A type is known by its number, unless it was given a name."""
    shapes = []
    for kind in root.iterfind("Marker_Data/Marker_Type"):
        label = re.sub(r"^Type (?=\d+$)", "", kind.findtext("Name") or text(kind, "Type"))
        for marker in kind.iterfind("Marker"):
            x, y, z = (float(text(marker, f"Marker{axis}")) for axis in "XYZ")
            shapes.append(Shape.around(label, (x, y), page=int(z)))
    yield Sheet(root.findtext("Image_Properties/Image_Filename"), shapes, as_stored=True)


def text(element: Element, path: str) -> str:
    if not (found := (element.findtext(path) or "").strip()):
        raise KeyError(path)
    return found


READERS = {"annotations": cvat, "annotation": pascal_voc, "CellCounter_Marker_File": cell_counter}
