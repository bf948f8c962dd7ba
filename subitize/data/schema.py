"""The one schema that every reader yields, and a typed view of one of its rows."""

import io
from collections import defaultdict
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from datasets import Dataset, Features, Image, List, Value
from numpy.typing import ArrayLike
from PIL.Image import Image as PILImage

from subitize.counting.photo import open_photo

type Floats = np.ndarray  # of float32 or float64

FEATURES = Features(
    {
        "image": Image(decode=False),
        "source": Value("string"),
        "objects": List(
            {
                "label": Value("string"),
                "count": Value("int64"),
                "points": List(List(Value("float32"))),
                "boxes": List(List(Value("float32"))),
            }
        ),
        "uncounted": List(Value("string")),
    }
)


class ImageCell(TypedDict):
    path: str | None
    bytes: bytes | None


class ObjectsCell(TypedDict):
    label: str
    count: int
    points: list[list[float]]
    boxes: list[list[float]]


class Labels(TypedDict):
    source: str
    objects: list[ObjectsCell]
    uncounted: list[str]


class Row(Labels):
    """One row of `FEATURES`, as `datasets` gives it."""

    image: ImageCell


@dataclass(frozen=True)
class Objects:
    """All objects of one kind in a photo, in the upright photo's pixels."""

    label: str
    count: int
    points: Floats  # (count, 2) as x, y; empty where only the count is known
    boxes: Floats  # (M, 4) as x1, y1, x2, y2: one for each point, or a few examples, or none

    @property
    def located(self) -> bool:
        return len(self.points) == self.count


def floats(values: ArrayLike) -> Floats:
    return np.asarray(values, np.float32)


def objects_of(row: Row) -> list[Objects]:
    return [
        Objects(
            entry["label"],
            entry["count"],
            np.array(entry["points"] or [], np.float32).reshape(-1, 2),
            np.array(entry["boxes"] or [], np.float32).reshape(-1, 4),
        )
        for entry in row["objects"]
    ]


def photo_of(row: Row) -> PILImage:
    """The row's photo, opened as a user's would be."""
    image = row["image"]
    if not image["bytes"]:
        return open_photo(str(image["path"]))
    file = io.BytesIO(image["bytes"])
    file.name = image["path"] or f"A photo of {row['source']}"
    return open_photo(file)


def labels_by_source(dataset: Dataset) -> dict[str, set[str]]:
    vocabulary: dict[str, set[str]] = defaultdict(set)
    for source, objects in zip(dataset["source"], dataset["objects"], strict=True):
        vocabulary[source].update(each["label"] for each in objects)
    return vocabulary
