"""Reads DotDotGoose's project files, and turns its points upright."""

from collections.abc import Iterator
from pathlib import Path

from subitize.counting.photo import upright_size, viewing_turn

from .names import PhotoIndex
from .rows import Json, Labelled, photo_row


def upright_point(x: float, y: float, size: tuple[int, int], turn: int) -> list[float]:
    """DotDotGoose shows a photo as it is stored. `turn` is its EXIF orientation."""
    if turn > 4:
        x, y = y, x
    return [size[0] - x if turn in (2, 3, 6, 7) else x, size[1] - y if turn in (3, 4, 7, 8) else y]


def read_project(path: Path, document: Json, index: PhotoIndex) -> Iterator[Labelled]:
    for name, classes in document["points"].items():
        try:
            photo = index.find(name, path)
            view = upright_size(photo), viewing_turn(photo)
            objects = [
                {"label": label, "points": [upright_point(p["x"], p["y"], *view) for p in points]}
                for label, points in classes.items()
            ]
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path}: {error}.") from error
        row = photo_row(photo, {"objects": objects}, index.folder.name, f"{path}, {name}")
        yield Labelled(row, "train", path, yields=True)
