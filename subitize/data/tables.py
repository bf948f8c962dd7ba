"""Reads a CSV of points or of counts, as this product, DotDotGoose or a spreadsheet saves it."""

import csv
import io
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from modeling_quanet.prompts_quanet import category_of
from subitize.counting.photo import upright_size

from .names import PhotoIndex
from .rows import Row, checked_label, photo_row
from .spreadsheets import unquoted

COLUMNS = {
    "image": ("image", "photo", "file", "filename", "imagename"),
    "label": ("label", "class", "prompt", "category"),
    "x": ("x",),
    "y": ("y",),
    "count": ("count",),
}
UNNAMED = "objects"  # the label of a table with no label column
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
SLACK = 0.15  # of a side: how far outside the photo a dot on a cut object may lie


def read_table(path: Path, folder: Path) -> Iterator[Row]:
    index, size_of = PhotoIndex(folder), cache(upright_size)
    found: dict[Path, dict[str, Row]] = defaultdict(dict)
    spellings: dict[str, str] = {}  # the first label for each prompt
    for line, cells, commas in records(path):
        try:
            photo = index.find(unquoted(cells["image"]), path)
            label, kinds = unquoted(cells.get("label", UNNAMED)), found[photo]
            if not label and not any(cells.get(k, "").strip("0") for k in ("x", "y", "count")):
                continue  # a photo of nothing
            label = spellings.setdefault(category_of(label := checked_label(label)), label)
            if "x" in cells:
                objects = kinds.setdefault(label, {"label": label, "points": []})
                if cells["x"] or cells["y"]:
                    objects["points"].append(point_of(cells, size_of(photo)))
            elif label in kinds:
                raise ValueError(f'{photo.name} already has a count of "{label}"')
            else:
                kinds[label] = {"label": label, "count": count_of(cells["count"], commas)}
        except (OSError, ValueError) as error:
            raise ValueError(f"{path}, line {line}: {error}.") from error
    if unlisted := [photo for photo in index.photos if photo not in found]:
        print(
            f"Leaving out {len(unlisted)} photos that {path.name} does not list, such as "
            f"{unlisted[0].name}. For a photo with no objects, add a row with only its name.",
            file=sys.stderr,
        )
    for photo, kinds in sorted(found.items()):
        yield photo_row(photo, {"objects": list(kinds.values())}, folder.name, str(path))


def records(path: Path) -> Iterator[tuple[int, dict[str, str], bool]]:
    """Each filled row under the header: its line, its cells, and whether commas separate them."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            header = next((row for row in reader if columns_in(row)), None)
            if header is None:
                continue
            columns = columns_in(header)
            for row in filter(lambda row: any(map(str.strip, row)) and row != header, reader):
                if any(map(str.strip, row[len(header) :])):
                    raise ValueError(
                        f"{path}, line {reader.line_num}: more cells than the header has. "
                        "A comma within a number or a name needs quotes."
                    )
                cells = {k: row[i].strip() if i < len(row) else "" for k, i in columns.items()}
                yield reader.line_num, cells, delimiter == ","
        except csv.Error as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}.") from error
        return
    raise ValueError(f"{path} has no header with image, label, x, y or with image, label, count.")


def columns_in(row: list[str]) -> dict[str, int]:
    """Where the needed columns are, if this row is a header."""
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
    columns = {
        column: names.index(name)
        for column, spellings in COLUMNS.items()
        for name in reversed(spellings)
        if name in names
    }
    values = columns.keys() & {"x", "y"} or columns.keys() & {"count"}
    return columns if "image" in columns and values in ({"x", "y"}, {"count"}) else {}


def number_of(cell: str, name: str) -> float:
    if not NUMBER.fullmatch(cell):
        raise ValueError(f'{name} must be a number, not "{cell}"')
    return float(cell.replace(",", "."))


def count_of(cell: str, commas: bool) -> int:
    if GROUPED.fullmatch(cell) and not (commas and "." in cell):
        raise ValueError(f'the count "{cell}" could be thousands or a fraction; write it whole')
    if (count := number_of(cell, "the count")) < 0:
        raise ValueError(f"the count {cell} is negative")
    return round(count)


def point_of(cells: dict[str, str], size: tuple[int, int]) -> list[float]:
    point = [number_of(cells[axis], axis) for axis in "xy"]
    if any(not -SLACK <= at / side <= 1 + SLACK for at, side in zip(point, size, strict=True)):
        raise ValueError(
            f"the point {point[0]:g}, {point[1]:g} is outside the photo, which is "
            f"{size[0]} x {size[1]} pixels when upright"
        )
    return point
