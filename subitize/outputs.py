"""The command line's files: finding photos, and writing results without harming anything."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

PHOTO_SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".heif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".png",
    ".tif",
    ".tiff",
    ".webp",
}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def find_photos(paths: Sequence[str], skip: Path | None = None) -> list[str]:
    """Files as given, and the photos under each folder, less hidden ones and a subfolder `skip`."""
    photos = []
    for path in paths:
        folder = Path(path)
        if not folder.is_dir():
            photos.append(path)
            continue
        skipped = skip.resolve() if skip and folder.resolve() in skip.resolve().parents else None
        found = [
            str(file)
            for file in sorted(folder.rglob("*"))
            if file.suffix.lower() in PHOTO_SUFFIXES
            and not file.is_dir()
            and not any(part.startswith(".") for part in file.relative_to(folder).parts)
            and not (skipped and file.resolve().is_relative_to(skipped))
        ]
        if not found:
            raise FileNotFoundError(f"There are no photos in {path}.")
        photos += found
    return photos


def require_new(table: Path | None, overwrite: bool) -> None:
    if table and table.suffix.lower() in PHOTO_SUFFIXES:
        raise ValueError(f"{table} is a photo's name. Give --csv the name of a table to write.")
    if table and table.exists() and not overwrite:
        raise FileExistsError(f"{table} exists. Choose another name, or pass --overwrite.")


@contextmanager
def csv_rows(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """A function that writes one row at once, with text that a spreadsheet will not evaluate."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)

        def write(row: Iterable[object]) -> None:
            writer.writerow(
                f"'{cell}"
                if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
                else cell
                for cell in row
            )
            file.flush()

        write(columns)
        yield write


def overlay_path(folder: Path, photo: str, prompt: str) -> Path:
    """A name in `folder` that no file has yet, such as apples.jpg.red-apples.jpg."""
    name, words = (
        re.sub(r"[^\w.]+", "-", text).encode()[:100].decode(errors="ignore").strip("-.")
        for text in (Path(photo).name, prompt)
    )
    names = (folder / f"{name}.{words}{f'.{n}' if n > 1 else ''}.jpg" for n in count(1))
    return next(path for path in names if not path.exists())
