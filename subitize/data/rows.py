"""Checks labels from any file, and makes them a row of the schema."""

import math
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .folders import exists
from .schema import Labels, ObjectsCell, Row

type Json = dict[str, Any]  # as a file gives it, before it is checked


@dataclass(frozen=True)
class Labelled:
    """A photo's labels, and the file that gave them."""

    row: Row
    split: str
    file: Path
    yields: bool = False  # to another file that has the same counts, since it only repeats them


def photo_row(photo: Path, entry: Json, source: str, where: str) -> Row:
    if not exists(photo):
        raise FileNotFoundError(f"{where}: the photo {photo} does not exist.")
    return {"image": {"path": str(photo), "bytes": None}, **checked(entry, source, where)}


def checked(entry: Json, source: str, where: str) -> Labels:
    """The schema's label columns, with what can be derived filled in."""
    try:
        objects = [checked_objects(objects) for objects in entry["objects"]]
        uncounted = [checked_label(label) for label in entry.get("uncounted") or []]
        if len({each["label"] for each in objects}) < len(objects):
            raise ValueError("a label is listed twice")
    except KeyError as error:
        raise ValueError(f"{where}: {error} is missing.") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{where}: {error}.") from error
    return {
        "source": entry.get("source") or source,
        "objects": objects,
        "uncounted": uncounted,
    }


def checked_objects(objects: Json) -> ObjectsCell:
    label, count = checked_label(objects["label"]), objects.get("count")
    if all(objects.get(name) is None for name in ("count", "points", "boxes")):
        raise ValueError(f'"{label}" has no count, points or boxes')
    boxes = [[float(value) for value in box] for box in objects.get("boxes") or []]
    points = [[float(value) for value in point] for point in objects.get("points") or []]
    if any(not finite(box, 4) or box[0] > box[2] or box[1] > box[3] for box in boxes):
        raise ValueError(f'a box of "{label}" is not x1, y1, x2, y2')
    if any(not finite(point, 2) for point in points):
        raise ValueError(f'a point of "{label}" is not x, y')
    if not points and count in (None, len(boxes)):
        points = [[(x1 + x2) / 2, (y1 + y2) / 2] for x1, y1, x2, y2 in boxes]
    count = len(points) if count is None else count
    if not isinstance(count, int | float) or count < 0 or count % 1:
        raise ValueError(f'"{label}" needs a whole count of 0 or more, not {count!r}')
    if points and count != len(points):
        raise ValueError(f'"{label}" has a count of {count} but {len(points)} points')
    return {"label": label, "count": int(count), "points": points, "boxes": boxes}


def checked_label(label: object) -> str:
    """One spelling for a label, or "Egg" would be asked as absent from a photo of "egg"."""
    if not isinstance(label, str) or not label.strip():
        raise ValueError(f"a label must be text, not {label!r}")
    return " ".join(unicodedata.normalize("NFKC", label).lower().split())


def finite(values: list[float], length: int) -> bool:
    return len(values) == length and all(map(math.isfinite, values))
