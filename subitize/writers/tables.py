"""Counts and points as CSV."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import TYPE_CHECKING

from subitize.counting.pages import file_and_time

from .base import Writer, objects_of
from .earlier import Earlier, Key, earlier_table
from .forms import Form, csv_bytes

if TYPE_CHECKING:
    from subitize.counting.result import CountResult


class CsvWriter(Writer):
    """A table whose first two columns name the photo and the prompt."""

    columns: Sequence[str]

    def __init__(
        self,
        path: str | PathLike[str],
        overwrite: bool = False,
        resume: bool = False,
        extra: Sequence[str] = (),
    ) -> None:
        self.columns = (*self.columns, *extra)
        super().__init__(path, overwrite, resume)

    def _open(self) -> None:
        header, new = csv_bytes([self.columns]), not self.path.exists()
        self.earlier, self.lead = Earlier(Form(), b"", []), header
        if self.resumed and not header.startswith(self.path.read_bytes()):
            self.earlier, self.lead = earlier_table(self.path, self.columns), b""
        for name, prompt in self.earlier.results:
            self._note(name, prompt)
        self.file = self.path.open("ab", buffering=0)
        self.length: int | None = None  # of the file, once it has been added to
        if new:
            self.write_rows([])

    def write_rows(self, rows: Iterable[Iterable[object]], key: Key | None = None) -> None:
        """Add all of these rows, or none if the disk is full."""
        data = csv_bytes(rows, self.earlier.form)
        if self.length is None:
            data = self._begin(data, key)
        try:
            while data:
                data = data[self.file.write(data) :]
        except OSError:
            self._cut_back()
            raise
        self.length = self.path.stat().st_size

    def _begin(self, data: bytes, key: Key | None) -> bytes:
        """Cut the file back to what stays of it, and return what must follow that."""
        whole, doubtful = self.earlier.whole, self.earlier.doubtful
        if self.earlier.doubted and not (data.startswith(doubtful) or doubtful.startswith(data)):
            whole += doubtful  # it is the user's own
            self._note(*self.earlier.doubted)
            data = b"" if key and self.has(*key) else data
        self.length = len(whole)
        self._cut_back()
        open_ended = whole[-1:] not in (b"", b"\n", b"\r")
        return self.lead + self.earlier.form.newline.encode() * open_ended + data

    def _cut_back(self) -> None:
        if self.path.is_file():  # and not a pipe
            self.file.truncate(self.length)

    def _write(self, name: str, result: CountResult) -> None:
        self.write_rows(self.rows_of(name, result), (name, result.prompt))

    def rows_of(self, name: str, result: CountResult) -> list[list[object]]:
        if result.zones and "count" in self.columns and "zone" not in self.columns:
            raise ValueError('This result has zones. Make its table with extra=["zone"].')
        return [
            [each.get(column) for column in self.columns] for each in self.records(name, result)
        ]

    @staticmethod
    def records(name: str, result: CountResult) -> list[dict[str, object]]:
        raise NotImplementedError

    def close(self) -> None:
        self.file.close()


class CountsWriter(CsvWriter):
    """A row for each result, or for each of its zones. `extra` may be time, zone and checked."""

    columns = ("image", "prompt", "count", "low", "high", "doubt")

    @staticmethod
    def records(name: str, result: CountResult) -> list[dict[str, object]]:
        shared = {"image": name, "prompt": result.prompt, "time": file_and_time(name)[1]}
        return [
            shared
            | {"count": round(each.count, 3), "low": each.range[0], "high": each.range[1]}
            | {"doubt": each.doubt, "zone": zone, "checked": "yes" if each.checked else "no"}
            for zone, each in result.by_zone()
        ]


class PointsWriter(CsvWriter):
    """A row for each object. A photo with none gets one row with no x and y."""

    columns = ("image", "label", "x", "y")

    @staticmethod
    def records(name: str, result: CountResult) -> list[dict[str, object]]:
        shared = {
            "image": name,
            "label": result.prompt,
            "checked": "yes" if result.checked else "no",
        }
        return [shared | {"x": x, "y": y} for x, y, *_ in objects_of(result)] or [{**shared}]
