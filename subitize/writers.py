"""Writes results as they come: counts and points as CSV, COCO JSON, and pictures.

A writer never replaces a file unasked, and with `resume` adds only what its file lacks.
"""

import csv
import io
import json
import re
import tempfile
from collections.abc import Iterable, Sequence
from itertools import count
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .folders import PHOTO_SUFFIXES

if TYPE_CHECKING:
    from .counting.result_counting import CountResult

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
NO_POINTS = 'This model does not locate individuals, so it has no points. Use the "quanet" model.'


def require_new(path: Path | None, overwrite: bool, options: str = "--overwrite") -> None:
    if path and path.suffix.lower() in PHOTO_SUFFIXES:
        raise ValueError(f"{path} is a photo's name. Give the name of a table to write.")
    if path and path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass {options}.")


def as_text(cell: str) -> str:
    """Text that a spreadsheet will not evaluate, and that UTF-8 can hold."""
    cell = cell.encode(errors="backslashreplace").decode()
    return f"'{cell}" if cell.lstrip(" ").startswith(FORMULA_STARTS) else cell


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    """Text is quoted where any spreadsheet might split it, as one set to semicolons would."""
    text = io.StringIO()
    for row in rows:
        cells = [as_text(cell) if isinstance(cell, str) else cell for cell in row]
        risky = any(";" in cell or "\t" in cell for cell in cells if isinstance(cell, str))
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC if risky else csv.QUOTE_MINIMAL).writerow(
            cells
        )
    return text.getvalue().encode()


class Writer:
    """`add(name, result)` for each result, inside a `with` block."""

    def __init__(
        self, path: str | PathLike[str], overwrite: bool = False, resume: bool = False
    ) -> None:
        self.path = Path(path)
        require_new(self.path, overwrite or resume)
        self.resumed = resume and self.path.exists() and self.path.stat().st_size > 0
        self.done: set[tuple[str, str]] = set()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._open()

    def has(self, name: str, prompt: str) -> bool:
        return (as_text(name), as_text(prompt)) in self.done

    def add(self, name: str | PathLike[str], result: "CountResult") -> None:
        if not self.has(str(name), result.prompt):
            self._write(str(name), result)

    def _open(self) -> None:
        raise NotImplementedError

    def _write(self, name: str, result: "CountResult") -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class CsvWriter(Writer):
    """A table whose first two columns name the photo and the prompt."""

    columns: Sequence[str]

    def _open(self) -> None:
        kept = self._whole_rows() if self.resumed else 0
        self.file = self.path.open("ab")
        if self.path.is_file():  # and not a pipe
            self.file.truncate(kept)
        if not kept:
            self.write_rows([self.columns])

    def _whole_rows(self) -> int:
        """Note what the file holds, and return its length less a result that was cut short."""
        with self.path.open("rb") as file:
            reader = csv.reader(
                line.decode("utf-8-sig", "replace") for line in iter(file.readline, b"")
            )
            if next(reader) != list(self.columns):
                raise ValueError(
                    f"{self.path} cannot be continued: its header is not {','.join(self.columns)}."
                )
            last, start, end = ("", ""), file.tell(), file.tell()
            for row in reader:
                if len(row) > 2 and (row[0], row[1]) != last:
                    last, start = (row[0], row[1]), end
                    self.done.add(last)
                end = file.tell()
            file.seek(-1, io.SEEK_END)
            if file.read() == b"\n":
                return end
        self.done.discard(last)
        return start if self.done else 0

    def write_rows(self, rows: Iterable[Iterable[object]]) -> None:
        self.file.write(csv_bytes(rows))
        self.file.flush()

    def close(self) -> None:
        self.file.close()


class CountsWriter(CsvWriter):
    columns = ("image", "prompt", "count")

    def _write(self, name: str, result: "CountResult") -> None:
        self.write_rows(count_rows(name, result))


class PointsWriter(CsvWriter):
    """A row for each object. A photo with none gets one row with no x and y."""

    columns = ("image", "label", "x", "y")

    def _write(self, name: str, result: "CountResult") -> None:
        self.write_rows(point_rows(name, result))


class CocoWriter(Writer):
    """Each object is one keypoint and a box of no size. The file is replaced whole, on closing."""

    def _open(self) -> None:
        self.spool = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        self.images: dict[str, dict[str, Any]] = {}
        self.categories: dict[str, int] = {}
        self.written = 0
        try:
            earlier = json.loads(self.path.read_bytes()) if self.resumed else {}
            self.images = {image["file_name"]: image for image in earlier.get("images", [])}
            self.categories = {each["name"]: each["id"] for each in earlier.get("categories", [])}
            self.done = {
                (as_text(k), as_text(p)) for k, i in self.images.items() for p in i["counts"]
            }
        except (ValueError, KeyError, AttributeError) as error:
            raise ValueError(
                f"{self.path} cannot be continued: subitize did not write it."
            ) from error
        for annotation in earlier.get("annotations", []):
            self._annotate(annotation)

    def _annotate(self, annotation: dict[str, Any]) -> None:
        self.written += 1
        self.spool.write("," * (self.written > 1) + json.dumps(annotation | {"id": self.written}))

    def _write(self, name: str, result: "CountResult") -> None:
        points, (width, height) = points_of(result), result.image.size
        new = {"id": len(self.images) + 1, "file_name": name, "width": width, "height": height}
        image = self.images.setdefault(name, new | {"counts": {}})
        category = self.categories.setdefault(result.prompt, len(self.categories) + 1)
        shared = {"image_id": image["id"], "category_id": category, "area": 0, "iscrowd": 0}
        for x, y in points:
            self._annotate(
                shared | {"bbox": [x, y, 0, 0], "keypoints": [x, y, 2], "num_keypoints": 1}
            )
        image["counts"][result.prompt] = round(result.count, 3)

    def close(self) -> None:
        categories = [
            {"id": i, "name": k, "keypoints": ["centre"], "skeleton": []}
            for k, i in self.categories.items()
        ]
        head = {"info": {}, "images": list(self.images.values()), "categories": categories}
        partial = self.path.with_name(f".{self.path.name}.partial")
        with self.spool, partial.open("w", encoding="utf-8") as file:
            file.write(json.dumps(head)[:-1] + ', "annotations": [')
            self.spool.seek(0)
            file.writelines(iter(lambda: self.spool.read(2**20), ""))
            file.write("]}\n")
        partial.replace(self.path)


def count_rows(name: str, result: "CountResult") -> list[list[object]]:
    return [[name, result.prompt, round(result.count, 3)]]


def point_rows(name: str, result: "CountResult") -> list[list[object]]:
    places: list[Any] = points_of(result) or [[None, None]]
    return [[name, result.prompt, *xy] for xy in places]


def points_of(result: "CountResult") -> list[list[float]]:
    if result.points is None:
        raise ValueError(NO_POINTS)
    return result.points.astype(float).round(1).tolist()


def save_overlay(folder: str | PathLike[str], name: str, result: "CountResult") -> Path:
    """Save the picture under a name that no file has yet, such as apples.jpg.red-apples.jpg."""
    stem, words = (
        re.sub(r"[^\w.]+", "-", text).encode()[:100].decode(errors="ignore").strip("-.")
        for text in (Path(name).name, result.prompt)
    )
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = (Path(folder, f"{stem}.{words}{f'.{n}' if n > 1 else ''}.jpg") for n in count(1))
    path = next(path for path in paths if not path.exists())
    result.overlay().save(path, quality=90)
    return path
