"""Reads the points of ImageJ and napari, whose files do not name their photo."""

import csv
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from roifile import ROI_TYPE, ImagejRoi, roiread

from .names import text_of
from .sheets import Shape, Sheet

UNNAMED = "point"
NAPARI_HEADER = "index,axis-0,axis-1"


def holds_rois(path: Path) -> bool:
    if path.suffix.lower() == ".roi" or not zipfile.is_zipfile(path):
        return path.suffix.lower() == ".roi"
    with zipfile.ZipFile(path) as archive:
        return all(name.endswith(".roi") for name in archive.namelist())


def imagej(path: Path) -> Iterator[Sheet]:
    """Only points are objects. A multi-point's counters, if it has several, are kinds."""
    rois, shapes = roiread(path), []
    for roi in [rois] if isinstance(rois, ImagejRoi) else rois:
        if roi.roitype != ROI_TYPE.POINT:
            continue
        points = np.asarray(roi.coordinates())
        none = np.zeros(len(points), int)
        counters = none if roi.counters is None else roi.counters
        pages = none if roi.counter_positions is None else roi.counter_positions
        label = str(roi.properties.get("label", UNNAMED))
        for point, counter, page in zip(points, counters, pages, strict=True):
            name = f"{label} {counter}" if len(set(counters)) > 1 else label
            shapes.append(Shape.around(name, point, int(page or roi.position or roi.z_position)))
    yield Sheet(None, shapes, as_stored=True)


def is_napari(path: Path) -> bool:
    with path.open("rb") as file:
        return NAPARI_HEADER.encode() in file.readline()


def napari(path: Path) -> Iterator[Sheet]:
    """The last two axes are y and x, of pixels' centres. One before them is the page, from 0."""
    shapes = []
    for row in csv.DictReader(text_of(path).splitlines()):
        *planes, y, x = (float(value) for key, value in row.items() if key.startswith("axis-"))
        page = round(planes[-1]) + 1 if len(planes) == 1 else None
        label = row.get("label") or row.get("class") or UNNAMED
        shapes.append(Shape.around(label, (x + 0.5, y + 0.5), page))
    yield Sheet(None, shapes, as_stored=True)
