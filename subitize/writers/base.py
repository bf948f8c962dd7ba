"""What all writers share."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

from subitize.data.folders import PHOTO_SUFFIXES, VIDEO_SUFFIXES, exists, identity
from subitize.data.spreadsheets import as_utf8

if TYPE_CHECKING:
    from subitize.counting.result import CountResult

NO_POINTS = 'This model does not locate individuals, so it has no points. Use the "quanet" model.'


def require_new(path: Path | None, overwrite: bool, options: str = "--overwrite") -> None:
    if path and path.suffix.lower() in PHOTO_SUFFIXES | VIDEO_SUFFIXES:
        raise ValueError(f"{path} is a photo's name. Give the name of a table to write.")
    if path and path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass {options}.")


class Writer:
    """`add(name, result)` for each result, inside a `with` block.

    A file that exists is changed only once there is a result to put in it.
    """

    is_folder = False

    def __init__(
        self, path: str | PathLike[str], overwrite: bool = False, resume: bool = False
    ) -> None:
        self.path = Path(path)
        require_new(self.path, overwrite or resume)
        if self.path.is_dir() and not self.is_folder:
            raise IsADirectoryError(f"{self.path} is a folder. Give the name of a file to write.")
        self.resumed = resume and self.path.exists() and self.path.stat().st_size > 0
        self.done: set[tuple[str, str]] = set()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._open()

    def has(self, name: str, prompt: str) -> bool:
        """Whether the file held this result when it was opened."""
        return bool(self.done) and (identity(as_utf8(name)), folded(prompt)) in self.done

    def check(self, name: str) -> None:
        """Raise ValueError if this file cannot hold a result of that photo or clip."""

    def add(self, name: str | PathLike[str], result: CountResult) -> None:
        if not self.has(str(name), result.prompt):
            self._write(str(name), result)

    def fail(self, name: str, cause: str) -> None:
        """Note that a photo could not be counted, if this kind of file lists those."""

    def _note(self, name: str, prompt: str) -> None:
        self.done.add((identity(as_utf8(self._located(name))), folded(prompt)))

    def _located(self, name: str) -> str:
        """An earlier run may have started in the file's own folder."""
        beside = self.path.parent / name
        return str(beside) if not exists(name) and exists(beside) else name

    def _open(self) -> None:
        raise NotImplementedError

    def _write(self, name: str, result: CountResult) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def folded(prompt: str) -> str:
    return " ".join(as_utf8(prompt).casefold().split())


def objects_of(result: CountResult) -> list[list[float]]:
    """Rows of x, y, x1, y1, x2, y2 and score, rounded for writing."""
    if result.points is None or result.boxes is None or result.scores is None:
        raise ValueError(NO_POINTS)
    rows = zip(result.points.tolist(), result.boxes.tolist(), result.scores.tolist(), strict=True)
    return [[*(round(v, 1) for v in xy + box), round(score, 3)] for xy, box, score in rows]


def replace_whole(path: Path, parts: Iterable[str]) -> None:
    """Write a file so that it is never seen, or left, half done."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(parts)
    partial.replace(path)
