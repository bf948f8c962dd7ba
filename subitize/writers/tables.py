"""Counts and points as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from subitize.data.spreadsheets import as_text

from .base import Writer, points_of

if TYPE_CHECKING:
    from subitize.counting.result import CountResult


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

    def _write(self, name: str, result: CountResult) -> None:
        self.write_rows(count_rows(name, result))


class PointsWriter(CsvWriter):
    """A row for each object. A photo with none gets one row with no x and y."""

    columns = ("image", "label", "x", "y")

    def _write(self, name: str, result: CountResult) -> None:
        self.write_rows(point_rows(name, result))


def count_rows(name: str, result: CountResult) -> list[list[object]]:
    return [[name, result.prompt, round(result.count, 3)]]


def point_rows(name: str, result: CountResult) -> list[list[object]]:
    places: Sequence[Sequence[float | None]] = points_of(result) or [[None, None]]
    return [[name, result.prompt, *xy] for xy in places]
