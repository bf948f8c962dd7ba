"""One photo's labels as a tool gives them, and how they become a row of the schema."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from subitize.counting.pages import file_and_page, page_name
from subitize.counting.photo import upright_size, viewing_turn

from .names import NoPhotoError, PhotoIndex, split_of
from .rows import Json, Labelled, checked_label, photo_row
from .schema import Floats
from .turns import upright

NAMED_PHOTOS = 10


class Shape(NamedTuple):
    """One object."""

    label: str
    corners: Floats  # (2, 2) of its box, which for a point has no size
    point: Floats | None = None  # if not the box's centre
    page: int | None = None  # from 1

    @classmethod
    def around(cls, label: str, places: ArrayLike, page: int | None = None) -> Self:
        xy = np.asarray(places, float).reshape(-1, 2)
        return cls(label, np.array([xy.min(0), xy.max(0)]), page=page)


@dataclass(frozen=True)
class Sheet:
    name: str | None  # of the photo. With none, it is the one that the file is named after
    shapes: Sequence[Shape]
    size: tuple[float, float] | None = None  # at which it was labelled
    as_stored: bool = False  # the tool ignores a photo's EXIF orientation
    uncounted: Sequence[str] = ()
    split: str | None = None


class MissingPhotosError(ValueError):
    def __init__(
        self, folder: Path, lacking: list[tuple[Path, Sheet]], found: Sequence[Labelled] = ()
    ) -> None:
        self.lacking, self.found, lines = lacking, found, []
        for path, sheet in lacking[:NAMED_PHOTOS]:
            counts = Counter(shape.label for shape in sheet.shapes)
            objects = ", ".join(f"{number} {label}" for label, number in counts.items())
            name = f'"{sheet.name}"' if sheet.name else f'one named like "{path.stem}"'
            lines.append(f"\n  {name}, for which {path.name} has {objects or 'no objects'}")
        more = f"\n  and {len(lacking) - len(lines):,} more" * (len(lacking) > len(lines))
        listed = "".join(lines) + more
        super().__init__(f"The labels were read, but photos are missing from {folder}:{listed}")


def placed(
    path: Path, sheets: Iterable[Sheet], index: PhotoIndex, yields: bool = False
) -> list[Labelled]:
    """Find each sheet's photo, and put its objects in the upright photo's pixels."""
    lacking, found = [], []
    for sheet in sheets:
        try:
            pages = index.pages_of(sheet.name, path)
        except NoPhotoError:
            lacking.append((path, sheet))
            continue
        by_photo: dict[Path, list[Shape]] = defaultdict(
            list, {pages[0]: []} if len(pages) == 1 else {}
        )
        for shape in sheet.shapes:
            page = Path(page_name(file_and_page(pages[0])[0], shape.page or 1))
            if len(pages) > 1 and not (shape.page and page in pages):
                raise ValueError(f"a mark is on none of the {len(pages)} pages of {pages[0].name}")
            by_photo[page if len(pages) > 1 else pages[0]].append(shape)
        for photo, shapes in by_photo.items():
            entry = {"objects": objects_in(photo, shapes, sheet), "uncounted": sheet.uncounted}
            row = photo_row(photo, entry, index.folder.name, photo.name)
            found.append(Labelled(row, split_in(path, sheet, index.folder), path, yields))
    if lacking:
        raise MissingPhotosError(index.folder, lacking, found)
    return found


def split_in(path: Path, sheet: Sheet, folder: Path) -> str:
    return sheet.split or split_of(path, folder)


def objects_in(photo: Path, shapes: list[Shape], sheet: Sheet) -> list[Json]:
    size, turn = upright_size(photo), viewing_turn(photo) if sheet.as_stored else 1
    scale = np.divide(size, sheet.size or size)
    if abs(scale[0] / scale[1] - 1) > 0.02:
        width, height = sheet.size or size
        raise ValueError(
            f"{photo.name} was labelled at {width:g} x {height:g} pixels but is "
            f"{size[0]} x {size[1]} when upright, so it was turned or cropped"
        )
    kinds: dict[str, Json] = defaultdict(lambda: {"points": [], "boxes": []})
    for label, corners, point, _ in shapes:
        kind, point = kinds[checked_label(label)], corners.mean(0) if point is None else point
        kind["points"].append(upright(point * scale, size, turn).tolist())
        if (corners[1] > corners[0]).all():
            kind["boxes"].append(np.sort(upright(corners * scale, size, turn), 0).ravel().tolist())
    return [{"label": label, **kind} for label, kind in kinds.items()]


def turned_box(corners: ArrayLike, degrees: float, pivot: ArrayLike) -> Floats:
    """The four corners of a box x1, y1, x2, y2 that is turned clockwise."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    places = np.asarray(corners, float)[[[0, 1], [2, 1], [2, 3], [0, 3]]]
    return (places - pivot) @ [[cos, sin], [-sin, cos]] + pivot
