"""Reads a CSV of points or of counts, as this product, DotDotGoose or a spreadsheet saves it."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from modeling_quanet.prompts_quanet import category_of
from subitize.counting.photo import upright_size, viewing_turn

from .names import PhotoIndex, text_of
from .rows import Json, Labelled, checked_label, photo_row
from .spreadsheets import unquoted
from .turns import upright

COLUMNS = {
    "image": ("image", "photo", "file", "filename", "imagename"),
    "label": ("label", "class", "prompt", "category"),
    "x": ("x",),
    "y": ("y",),
    "count": ("count",),
    "checked": ("checked",),
}
UNNAMED = "objects"  # the label of a table with no label column
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
SLACK = 0.15  # of a side: how far outside the photo a dot on a cut object may lie


type Record = tuple[int, dict[str, str]]  # a row's line, and its cells by column


@dataclass(frozen=True)
class Table:
    path: Path
    records: list[Record]
    commas: bool  # whether they separate the cells
    surveyed: bool  # DotDotGoose wrote it


def read_table(table: Table, index: PhotoIndex) -> Iterator[Labelled]:
    path, size_of, turn_of = table.path, cache(upright_size), cache(viewing_turn)
    found: dict[Path, dict[str, Json]] = defaultdict(dict)
    spellings: dict[str, str] = {}  # the first label for each prompt
    for line, cells in table.records:
        try:
            photo = index.find(unquoted(cells["image"]), path)
            if len(index.pages.get(photo, ())) > 1:
                raise ValueError(
                    f"{photo.name} has several pages; name one, as in {photo.name}#page=1"
                )
            label, kinds = unquoted(cells.get("label", UNNAMED)), found[photo]
            if not label and not any(cells.get(k, "").strip("0") for k in ("x", "y", "count")):
                continue  # a photo of nothing
            label = spellings.setdefault(category_of(label := checked_label(label)), label)
            if "x" in cells:
                objects = kinds.setdefault(label, {"label": label, "points": []})
                if cells["x"] or cells["y"]:
                    turn = turn_of(photo) if table.surveyed else 1
                    objects["points"].append(point_of(cells, size_of(photo), turn))
            elif label in kinds:
                raise ValueError(f'{photo.name} already has a count of "{label}"')
            else:
                kinds[label] = {"label": label, "count": count_of(cells["count"], table.commas)}
        except (OSError, ValueError) as error:
            raise ValueError(f"{path}, line {line}: {error}.") from error
    for photo in filter(found.__contains__, index.photos):
        row = photo_row(
            photo, {"objects": list(found[photo].values())}, index.folder.name, str(path)
        )
        yield Labelled(row, "train", path, yields="x" not in table.records[0][1])


def table_in(path: Path) -> Table | None:
    """The filled rows under the header, or None if no row is a header that we know."""
    text = text_of(path)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            if (header := next((row for row in reader if columns_in(row)), None)) is None:
                continue
            columns, records = columns_in(header), []
            surveyed = plain(header[0]) == "surveyid"
            for row in filter(lambda row: any(map(str.strip, row)) and row != header, reader):
                if any(map(str.strip, row[len(header) :])):
                    raise ValueError(
                        f"{path}, line {reader.line_num}: more cells than the header has. "
                        "A comma within a number or a name needs quotes."
                    )
                cells = {k: row[i].strip() if i < len(row) else "" for k, i in columns.items()}
                if surveyed and "label" not in columns and "x" in columns:
                    # Its counts: a column for each class, then the photo's place on the map.
                    classes = zip(header[2 : columns["x"]], row[2:], strict=False)
                    counts = [{"label": label, "count": count} for label, count in classes]
                    records += [(reader.line_num, {"image": cells["image"]} | c) for c in counts]
                else:
                    records.append((reader.line_num, cells))
        except csv.Error as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}.") from error
        return Table(path, records, delimiter == ",", surveyed)
    return None


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def columns_in(row: list[str]) -> dict[str, int]:
    """Where the needed columns are, if this row is a header."""
    names = list(map(plain, row))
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


def point_of(cells: dict[str, str], size: tuple[int, int], turn: int) -> list[float]:
    point = upright([number_of(cells[axis], axis) for axis in "xy"], size, turn).tolist()
    if any(not -SLACK <= at / side <= 1 + SLACK for at, side in zip(point, size, strict=True)):
        raise ValueError(
            f"the point {point[0]:g}, {point[1]:g} is outside the photo, which is "
            f"{size[0]} x {size[1]} pixels when upright"
        )
    return point
